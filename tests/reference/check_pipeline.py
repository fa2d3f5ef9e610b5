"""What holds from text to merged shards, on seeded random flags.

Every token has an id of its own, and the next id is the next token of its document or is unused. So
a tensor shows by itself where each of its tokens and labels came from.
"""

import json
import math
import zlib
from collections import Counter
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import NamedTuple

import stream
from check_pack import some
from harness import Record, flags, run, same, to_lines
from pack import NO_LOSS
from stream import Frame

PAD, MASK, FIRST_ID = 0, 1, 2
Step = tuple[str, Record]  # a tool and its options


class Sequence(NamedTuple):
    tokens: list[int]  # as they were before masking
    scored: list[int]  # those of them that are some position's target


def random_documents(rng: Random, large: bool) -> list[list[int]]:
    docs: list[list[int]] = []
    first = FIRST_ID
    for _ in range(450 if large else rng.randint(1, 40)):
        length = rng.randint(not docs, 300 if large else rng.choice([3, 20, 150]))
        docs.append(list(range(first, first + length)))
        first += length + 1
    return docs


def first_step(rng: Random, docs: list[list[int]]) -> tuple[Step, bytes]:
    if rng.random() < 0.5:
        return ("tensor-cat", {}), to_lines(docs)
    vocab = {"?": PAD, "!": MASK} | {f"w{id}": id for doc in docs for id in doc}
    model = {"type": "WordLevel", "unk_token": "?", "vocab": vocab}
    tokenizer = {"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    Path("tokenizer.json").write_text(json.dumps(tokenizer))
    texts = ({"text": " ".join(f"w{id}" for id in doc)} for doc in docs)
    return ("tok-encode", {"tokenizer": "tokenizer.json"}), to_lines(texts)


def random_options(rng: Random, layout: str, scale: int) -> tuple[Record, Record, Record, Record]:
    """Of doc-mix, pack-collate, seqlen-sched and cp-shard."""
    mix = some(rng, 0.4, seed=rng.getrandbits(62), epochs=2, split=rng.randint(scale, 99))
    o: Record = {"layout": layout, "pad_id": PAD}
    o |= some(
        rng, 0.5, pad_to_multiple_of=rng.choice([2, 3, 8]), pad_sequences_to=rng.randint(2, 6)
    )
    multiple = math.lcm(o.get("pad_to_multiple_of", 1), o.get("pad_sequences_to", 1))
    least = scale * rng.randint(1, 7) * (1 if layout == "thd" else multiple)
    longest = o["max_length"] = least * rng.choice([2, 4, 8])
    tokens = {"max_tokens": longest + multiple + rng.randrange(4 * longest)}
    rows = {"batch_size": rng.randint(1, 6)}
    o |= rng.choice([tokens, rows, tokens | rows])
    o["strategy"] = rng.choice(["greedy", "fill"] + ["best-fit"] * (layout != "fixed"))
    o["overlong"] = rng.choice(["split", "split", "truncate", "drop"])
    o |= some(rng, 0.3, attention_mask=True, seq_idx=True, doc_ids=True, no_position_ids=True)
    o |= some(rng, 0.3, dtype="int32", buffer_tokens=scale * rng.randint(1, 500))
    o |= some(rng, 0.3, dp_size=rng.randint(2, 3), batches_per_step=2, drop_last=True)
    if rng.random() < 0.4:
        o |= {"objective": "mlm", "mask_id": MASK, "vocab_size": 99, "mlm_probability": 0.4}
        o["rng"] = rng.choice(["counter", "torch"])
    else:
        o |= some(rng, 0.4, shift_labels=True)
        if layout != "fixed" and o["overlong"] == "split":
            o |= some(rng, 0.4, stride=rng.randint((longest + 2) // 3, longest))
    sched: Record = {"min_length": least, "max_length": longest, "warmup_steps": rng.randint(0, 12)}
    if rng.random() < 0.3:
        sched |= {"truncate": True, "keep_multiple_of": rng.randint(1, least)}
    shard = {"cp_size": rng.randint(1, 4), "mode": rng.choice(["zigzag", "striped", "contiguous"])}
    return mix, o, sched, shard


def command_of(step: Step) -> str:
    return f"{step[0]} --quiet {flags(step[1])}"


def run_plainly(step: Step, data: bytes) -> bytes:
    return run(f"env TRAINPIPE_ISA=scalar {command_of(step)} --threads 1", data)


def cells(frame: Frame) -> tuple[list[int], list[int]]:
    """The token in each cell before masking, and its label."""
    ids = frame.tensors["input_ids"].flat()
    labels = (frame.tensors.get("labels") or frame.tensors["shift_labels"]).flat()
    if frame.meta["objective"] == "mlm":
        ids = [id if label == NO_LOSS else label for id, label in zip(ids, labels)]
    return ids, labels


def sequences(frame: Frame, o: Record) -> list[Sequence]:
    """Asserts that the batch keeps its multiples, and that no label crosses a boundary."""
    ids, labels = cells(frame)
    width = frame.tensors["input_ids"].shape[1]
    listed = frame.tensors.get("cu_seq_lens_q_padded") or frame.tensors.get("cu_seq_lens_q")
    edges = listed.flat() if listed else list(range(0, len(ids) + 1, width))
    same((edges[0], edges[-1]), (0, len(ids)), "boundaries")
    same(width % o.get("pad_to_multiple_of", 1), 0, "--pad-to-multiple-of")
    same(frame.meta["loss_tokens"], len(labels) - labels.count(NO_LOSS), "loss_tokens")
    found = []
    for start, end in pairwise(edges):
        same((end - start) % o.get("pad_sequences_to", 1), 0, "--pad-sequences-to")
        tokens = [id for id in ids[start:end] if id != PAD]
        same(ids[start : start + len(tokens)], tokens, "padding comes last")
        if o["layout"] != "fixed":
            assert all(a + 1 == b for a, b in pairwise(tokens)), f"two documents in {tokens}"
        if "position_ids" in frame.tensors:
            positions = frame.tensors["position_ids"]
            size = len(positions.data) // len(ids)
            want = stream.Tensor.of(positions.dtype, range(end - start)).data
            same(positions.data[start * size : end * size], want, "position_ids")
        allowed = tokens if frame.meta["objective"] == "mlm" else [NO_LOSS, *tokens[1:]]
        allowed = allowed[1:] if "shift_labels" in frame.tensors else allowed
        allowed = allowed + [NO_LOSS] * (end - start - len(allowed))
        own = labels[start:end]
        if "stride" in o or "objective" in o:
            allowed = [NO_LOSS if label == NO_LOSS else id for id, label in zip(allowed, own)]
        same(own, allowed, "labels")
        if tokens:
            found.append(Sequence(tokens, [label for label in own if label != NO_LOSS]))
    return found


def check_stats(frames: list[Frame], batches: int) -> Record:
    stats: Record = json.loads(Path("stats").read_text())
    ids = [id for frame in frames for id in cells(frame)[0]]
    want = {"tokens_out": len(ids) - ids.count(PAD), "padding": ids.count(PAD), "batches": batches}
    same({key: stats[key] for key in want}, want, "--stats")
    fates = sum(stats[f"tokens_{fate}"] for fate in ("out", "dropped", "skipped"))
    same(stats["tokens_in"] + stats["tokens_repeated"], fates, "--stats")
    return stats


def check_mixed(frames: list[Frame], docs: list[list[int]], mix: Record) -> list[list[int]]:
    got = []
    for frame in frames:
        ids = frame.tensors["input_ids"].flat()
        got += [ids[a:b] for a, b in pairwise(frame.tensors["offsets"].flat())]
    n = mix.get("split", 999)
    pieces = [doc[at : at + n] for doc in docs for at in range(0, len(doc) or 1, n)]
    same(sorted(got), sorted(pieces * mix.get("epochs", 1)), "doc-mix")
    return got


def check_packed(mixed: bytes, docs: list[list[int]], o: Record) -> list[bytes]:
    """Returns the stream of each rank."""
    longest, want = int(o["max_length"]), Counter[int]()
    for doc in docs:
        stride = o.get("stride", longest)
        if o["overlong"] == "split":
            for at in range(0, max(len(doc) - longest, 0) + stride, stride):
                want.update(doc[at : at + longest])
        elif o["overlong"] == "truncate" or len(doc) <= longest:
            want.update(doc[:longest])
    feeds, counts, got, scored = [], set(), Counter[int](), Counter[int]()
    for rank in range(o.get("dp_size", 1)):
        feeds.append(run_plainly(("pack-collate", o | {"dp_rank": rank, "stats": "stats"}), mixed))
        frames = stream.read(feeds[-1])
        stats = check_stats(frames, len(frames))
        counts.add(len(frames))
        for frame in frames:
            found, shape = sequences(frame, o), frame.tensors["input_ids"].shape
            assert math.prod(shape) <= o.get("max_tokens", math.inf), shape
            assert 0 < len(found) <= o.get("batch_size", math.inf), len(found)
            for sequence in found:
                assert len(sequence.tokens) <= longest
                got.update([] if frame.meta.get("repeated") else sequence.tokens)
                scored.update([] if frame.meta.get("repeated") else sequence.scored)
    same(len(counts), 1, "ranks with different numbers of batches")
    everything = Counter(id for doc in docs for id in doc)
    assert scored <= everything, "a token takes loss twice"
    assert got <= want if "drop_last" in o else got == want, (got - want, want - got)
    lost = (want - got).total() + (everything - want).total()
    same((stats["tokens_in"], stats["tokens_dropped"]), (everything.total(), lost), "--stats")
    return feeds


def check_scheduled(before: list[Frame], after: list[Frame], o: Record, sched: Record) -> None:
    check_stats(after, len(after))
    for batch, cut in zip(before, after, strict=True):
        n = cut.meta["seq_len"]
        want = [
            whole.tokens[at : at + n]
            for whole in sequences(batch, o)
            for at in range(0, 1 if "truncate" in sched else len(whole.tokens), n)
        ]
        same([piece.tokens for piece in sequences(cut, o)], want, "seqlen-sched")


def check_shards(batches: list[Frame], shards: list[Frame], o: Record, size: int) -> None:
    check_stats(shards, len(batches))
    same(len(shards), size * len(batches), "shards")
    for k, batch in enumerate(batches):
        parts = [cells(shard) for shard in shards[k * size : (k + 1) * size]]
        same(len({len(ids) for ids, _ in parts}), 1, "shards of different sizes")
        whole = sequences(batch, o)
        tokens = sorted(id for ids, _ in parts for id in ids if id != PAD)
        same(tokens, sorted(id for sequence in whole for id in sequence.tokens), "tokens of shards")
        scored = sorted(label for _, labels in parts for label in labels if label != NO_LOSS)
        same(scored, sorted(id for sequence in whole for id in sequence.scored), "labels of shards")


def run_otherwise(rng: Random, step: Step, data: bytes) -> bytes:
    """On any threads and vectors, and with any way in. data may be a stream or JSON lines."""
    squeezer = rng.choice(["", "", "gzip", "zstd"])
    if squeezer:
        data = zlib.compress(data, 1, wbits=31) if squeezer == "gzip" else run("zstd", data)
    command = f"{command_of(step)} --threads {rng.choice([1, 2, 3, 7])}"
    command = f"env TRAINPIPE_ISA={rng.choice(['neon', 'avx2', 'avx512'])} {command}"
    if rng.random() < 0.5:
        return run(command, data)
    Path("in").write_bytes(data)
    return run(f"{command} in")


def values(frame: Frame) -> Record:
    return {name: (t.shape, t.flat()) for name, t in frame.tensors.items()} | {"meta": frame.meta}


def one_round(rng: Random, layout: str, large: bool) -> int:
    docs = random_documents(rng, large)
    source, text = first_step(rng, docs)
    mix, o, sched, shard = random_options(rng, layout, 20 if large else 1)
    rank = rng.randrange(o.get("dp_size", 1))
    steps = [source, ("doc-mix", mix), ("pack-collate", o | {"dp_rank": rank})]
    steps += [("seqlen-sched", sched), ("cp-shard", shard), ("cp-shard", shard | {"merge": True})]
    Path("command").write_text(" | ".join(map(command_of, steps)))

    made = [run_plainly(source, text)]
    made.append(run_plainly(steps[1], made[0]))
    made.append(check_packed(made[1], check_mixed(stream.read(made[1]), docs, mix), o)[rank])
    made.append(run_plainly(("seqlen-sched", sched | {"stats": "stats"}), made[2]))
    batches = stream.read(made[3])
    check_scheduled(stream.read(made[2]), batches, o, sched)
    made.append(run_plainly(("cp-shard", shard | {"stats": "stats"}), made[3]))
    check_shards(batches, stream.read(made[4]), o, shard["cp_size"])
    made.append(run_plainly(steps[5], made[4]))
    merged = stream.read(made[5])
    same([sequences(f, o) for f in merged], [sequences(f, o) for f in batches], "--merge")

    # JSON lines keep values but not types, and cannot be empty.
    data, as_json = text, False
    for (tool, options), want in zip(steps, made):
        to_json = bool(batches) and want is not made[-1] and rng.random() < 0.25
        as_json |= to_json
        data = run_otherwise(rng, (tool, options | {"json": True} if to_json else options), data)
        assert as_json or data == want, f"{tool} wrote other bytes"
    for got, frame in zip(stream.read(data), merged, strict=True):
        same(values(got), values(frame), "by another way")
    return len(batches)


def rounds(layout: str, count: str, first: str = "0") -> None:
    batches = 0
    for number in range(int(first), int(first) + int(count)):
        try:
            batches += one_round(Random(f"{layout} {number}"), layout, large=number % 50 == 7)
        except AssertionError:
            print(f"round {number}: {Path('command').read_text()}")
            raise
    assert batches > int(count)
