"""The order of a blend, as trainpipe-blend(5) defines it, one document at a time."""

import heapq
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

from harness import Record
from pack import splitmix

Lengths = dict[str, list[int]]


def held_out(count: int, share: float) -> list[int]:
    held = math.floor(count * share + 0.5)
    held = max(held, 1) if share and count > 1 else held
    kept, runs = count - held, min(held, 128)
    return [
        (kept * r + splitmix(0, r) % (kept + 1)) // runs + i
        for r in range(runs)
        for i in range(held * r // runs, held * (r + 1) // runs)
    ]


def shuffled(items: list[int], seed: int) -> list[int]:
    for i in range(len(items) - 1, 0, -1):
        j = splitmix(seed, i) * (i + 1) >> 64
        items[i], items[j] = items[j], items[i]
    return items


def sequence(name: str, ids: list[int], seed: int, peers: int) -> Iterator[int]:
    block = next((b for b in (256, 128, 64) if peers * 2 * b * b <= 2**21), 32)
    windows = -(-len(ids) // (2 * block * block))
    count = 2 * block if windows > 1 else 1
    key = splitmix(seed, 4)
    for byte in name.encode():
        key = splitmix(key, byte)
    for turn in itertools.count():
        stripes = []
        for k in range(count):
            stripe = ids[len(ids) * k // count : len(ids) * (k + 1) // count]
            start = splitmix(splitmix(key, 2 * turn), k) % len(stripe) if count > 1 else 0
            stripes.append(stripe[start:] + stripe[:start])
        for w in range(windows):
            blocks = (s[len(s) * w // windows : len(s) * (w + 1) // windows] for s in stripes)
            window = list(itertools.chain.from_iterable(blocks))
            yield from shuffled(window, splitmix(splitmix(key, 2 * turn + 1), w))


def phases_of(blend: Record, sizes: dict[str, int]) -> list[tuple[int, dict[str, int]]]:
    """Where each phase begins, and its shares."""

    def shares(weights: dict[str, float]) -> dict[str, int]:
        total = 0.0
        for name in sorted(weights):
            total += weights[name]
        return {n: max(math.floor(w / total * 2**40 + 0.5), 1) for n, w in weights.items() if w}

    own = {name: source.get("weight") for name, source in blend["sources"].items()}
    by_size = {name: sizes[name] for name in own if own[name] is None and sizes[name]}
    first = shares({n: w for n, w in own.items() if w}) or by_size
    return [(0, first)] + [
        (p["from_tokens"], shares(p["weights"])) for p in blend.get("phases", [])
    ]


def order(blend: Record, lengths: Lengths) -> Iterator[tuple[str, int, int]]:
    """The source, doc_id and phase of each document."""
    ids = {}
    for name, source in blend["sources"].items():
        held = set(held_out(len(lengths[name]), source.get("held_out", 0)))
        ids[name] = [d for d in range(len(lengths[name])) if d not in held]
    phases = phases_of(blend, {name: sum(lengths[name][d] for d in ids[name]) for name in ids})
    end = blend.get("tokens", math.inf)
    epochs = blend.get("epochs", math.inf if "tokens" in blend else 1)
    sequences: dict[str, Iterator[int]] = {}
    upcoming: dict[str, int] = {}
    given, total = dict.fromkeys(ids, 0), 0

    def turn(name: str, drawn: int, share: int) -> tuple[Fraction, bool, str, int]:
        finished = given[name] >= epochs * len(ids[name])
        middle = 2 * drawn + (0 if finished else lengths[name][upcoming[name]])
        return Fraction(middle, share), finished, name, drawn

    for number, (_, shares) in enumerate(phases):
        stop = min(end, phases[number + 1][0] if number + 1 < len(phases) else math.inf)
        if total >= stop:
            continue
        for name in shares.keys() - sequences.keys():
            sequences[name] = sequence(name, ids[name], blend.get("seed", 42), len(shares))
            upcoming[name] = next(sequences[name])
        turns = sorted(turn(name, 0, share) for name, share in shares.items())
        while total < stop:
            _, finished, name, drawn = turns[0]
            if finished:
                return
            yield name, upcoming[name], number
            length = lengths[name][upcoming[name]]
            total += length
            given[name] += 1
            upcoming[name] = next(sequences[name])
            heapq.heapreplace(turns, turn(name, drawn + length, shares[name]))
