"""A run that is restarted on other numbers of ranks gives each document of a blend as often as the
blend says: with its own fields, mask and weights, and beside the rest of its group."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import blend as reference
from check_blend import save, steps_of
from harness import Record, flags, run, same, to_lines

LONGEST = 30
STRIDE = 64  # a token's id is 1 + STRIDE * its document's serial + its place there

Item = list[Record]  # the documents of a group, or one that is in none


def random_source(rng: random.Random, serials: Iterator[int], groups: list[int]) -> list[Item]:
    weighted, masked = rng.random() < 0.6, rng.random() < 0.5
    items = []
    for number in range(rng.choice([3, 30, 90])):
        size = rng.choice(groups)
        item = []
        for choice in range(size or 1):
            serial, places = next(serials), range(rng.randint(2, LONGEST))
            document: Record = {"input_ids": [1 + STRIDE * serial + t for t in places]}
            document |= {"name": f'"{serial}"\n\u00e9', "depth": [rng.randrange(9) for _ in places]}
            if weighted:
                document["loss_weights"] = [rng.randint(1, 8) / 4 for _ in places]
            if masked:
                document["completion_mask"] = [rng.randrange(2) for _ in places]
            item.append(document | ({"group": number, "choice": choice} if size else {}))
        items.append(item)
    return items


def random_feed(case: int, rng: random.Random, groups: list[int]) -> list[tuple[str, Item]]:
    """Writes a blend, and returns what the reference says that it gives."""
    serials = itertools.count()
    sources = {name: random_source(rng, serials, groups) for name in "abc"[: rng.randint(1, 3)]}
    blend: Record = {"seed": case, "sources": {}} | rng.choice([{"epochs": 2}, {"tokens": 3000}])
    for name, items in sources.items():
        path = f"{case}{name}.jsonl"
        Path(path).write_bytes(to_lines(itertools.chain(*items)))
        if rng.random() < 0.7:
            run(f"tensor-cat --keep name,depth {path} -o {path}.tps")
            path += ".tps"
        blend["sources"][name] = {"files": [path], "weight": rng.choice([1, 3])}
        blend["sources"][name] |= rng.choice([{}, {"held_out": 0.2}])
    later = {"from_tokens": rng.randint(1, 1500), "weights": {rng.choice([*sources]): 1}}
    blend["phases"] = rng.choice([[], [later]])
    save(blend)
    lengths = {
        name: [sum(len(document["input_ids"]) for document in item) for item in items]
        for name, items in sources.items()
    }
    return [(name, sources[name][item]) for name, item, _ in reference.order(blend, lengths)]


def restarted(command: str, rng: random.Random, sizes: list[tuple[int, int]]) -> list[Record]:
    """The batches of a run that stops twice, each time after a random step."""
    batches: list[Record] = []
    resume = ""
    for is_last in False, False, True:
        steps = steps_of(command + resume, *rng.choice(sizes))
        if not steps:
            break
        steps = steps if is_last else steps[: rng.randint(1, (len(steps) + 1) // 2)]
        batches += [b for step in steps for b in step if not b["meta"].get("repeated")]
        resume = f" --resume {steps[-1][0]['meta']['resume']}"
    return batches


def sequences(batch: Record) -> Iterator[Record]:
    """Each sequence's per-token fields, less padding, and its document fields."""
    bounds, fields = batch.get("cu_seq_lens_q"), batch["meta"]["fields"]
    rows = range(len(batch["input_ids"]))
    spans = (
        [(0, *s) for s in itertools.pairwise(bounds)] if bounds else [(r, 0, None) for r in rows]
    )
    for number, (row, start, end) in enumerate(spans):
        length = sum(map(bool, batch["input_ids"][row][start:end]))
        names = {"input_ids", "labels", "loss_weights", "depth"} & {*batch}
        yield {name: batch[name][row][start : start + length] for name in names} | {
            name: values[number] for name, values in fields.items()
        }


def check_sequence(got: Record, source: str, document: Record, where: str) -> range:
    """Returns the places of the document that the sequence holds."""
    first = (got["input_ids"][0] - 1) % STRIDE
    places = range(first, first + len(got["input_ids"]))
    ones = [1] * LONGEST
    mask, weights = document.get("completion_mask", ones), document.get("loss_weights", ones)
    want = {name: document.get(name) for name in ("name", "group", "choice")} | {"source": source}
    want |= {name: [document[name][t] for t in places] for name in ("input_ids", "depth")}
    want["labels"] = [document["input_ids"][t] if mask[t] and t > first else -100 for t in places]
    want["loss_weights"] = [weights[t] for t in places]
    same({"loss_weights": ones[: len(places)], "group": None, "choice": None} | got, want, where)
    return places


def check_run(case: int) -> None:
    rng = random.Random(case)
    overlong = ["split", "crop", "truncate", "drop"][case % 4]
    strategy = rng.choice(["greedy", "best-fit", *["fill"] * (overlong == "split")])
    options: Record = {"strategy": strategy, "overlong": overlong, "max_tokens": 128, "pad_id": 0}
    options |= {"layout": rng.choice(["thd", "padded"]), "max_length": rng.choice([9, 22])}
    options |= {"balance": rng.choice(["none", "ranks", "steps"]), "keep": "name,depth,source"}
    options |= {"buffer_tokens": rng.choice([400, 2000])} | rng.choice([{}, {"allow_copies": True}])
    feed = random_feed(case, rng, [0] if overlong == "split" else rng.choice([[0], [0, 2, 3]]))
    command, limit = f"pack-collate --blend blend.json {flags(options)}", options["max_length"]
    if overlong == "drop":
        feed = [(s, item) for s, item in feed if all(len(d["input_ids"]) <= limit for d in item)]
    known = {d["input_ids"][0] // STRIDE: (s, d, item) for s, item in feed for d in item}
    sizes = [(1, 4), (2, 2)] if options["balance"] == "steps" else [(1, 1), (2, 2), (3, 1)]

    got: Counter[tuple[str, int]] = Counter()
    for batch in restarted(command, rng, sizes):
        found = [(s, *known[s["input_ids"][0] // STRIDE]) for s in sequences(batch)]
        for at, (sequence, source, document, item) in enumerate(found):
            places = check_sequence(sequence, source, document, f"{case}: {command}")
            got.update((document["name"], t - places[0] * (overlong == "crop")) for t in places)
            first = at - document.get("choice", 0)
            same([f[2] for f in found[first : first + len(item)]], item, f"{case}: a group")
    want = Counter(
        (d["name"], t)
        for _, item in feed
        for d in item
        for t in range(len(d["input_ids"][: None if overlong == "split" else limit]))
    )
    same((want - got, got - want), ({}, {}), f"{case}: {command}: tokens lost, and repeated")


def runs(count: str, first: str = "0") -> None:
    for case in range(int(first), int(first) + int(count)):
        check_run(case)
