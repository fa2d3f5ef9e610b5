"""What seqlen-sched and cp-shard must keep true, on seeded random batches."""

import json
import math
import os
import subprocess
import time
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

import stream
from check_pack import some
from harness import PATIENCE, Record, flags, from_lines, run, same, to_lines
from pack import NO_LOSS, Packer

PAD = 1  # every other id is 10 or more and occurs once
PER_TOKEN = ("input_ids", "labels", "shift_labels", "position_ids", "attention_mask", "extra")
Columns = dict[str, list[Any]]


def random_batches(rng: Random, layout: str) -> tuple[Record, list[Record]]:
    o: Record = {"layout": layout, "max_tokens": 72, "max_length": 24, "pad_id": PAD}
    o |= some(rng, 0.4, pad_to_multiple_of=rng.choice([4, 8]), pad_sequences_to=rng.randint(2, 4))
    o |= some(rng, 0.5, keep="extra", attention_mask=True, doc_ids=True, seq_idx=True)
    mlm = {"objective": "mlm", "mlm_probability": 0.6, "mask_id": 0}
    mlm |= {"mask_replace_prob": 0, "random_replace_prob": 0}
    o |= rng.choice([{}, {"shift_labels": True}, mlm])
    docs = []
    for d in range(rng.randint(1, 30)):
        ids = [10 + 100 * d + t for t in range(rng.randint(1, 30))]
        docs.append({"input_ids": ids, "extra": [-id for id in ids]})
    batches = Packer(o).pack(docs)
    assert batches
    for batch in batches:
        batch["meta"]["mine"] = {"a": [1, None]}
    return o, batches


def flat(batch: Record, name: str) -> list[Any]:
    return [x for row in batch[name] for x in row]


def bounds(batch: Record) -> list[tuple[int, int]]:
    """Where each sequence starts and ends, with its padding."""
    rows, width = len(batch["input_ids"]), len(batch["input_ids"][0])
    edges = batch.get("cu_seq_lens_q_padded") or batch.get("cu_seq_lens_q")
    edges = edges or range(0, rows * width + 1, width)
    same(edges[-1], rows * width, "the last boundary")
    return list(pairwise(edges))


def sequences(batch: Record, where: str) -> list[Columns]:
    """The sequences less their padding. Asserts that the batch describes itself truly."""
    meta, found, packed = batch["meta"], [], "cu_seq_lens_q" in batch
    columns = {name: flat(batch, name) for name in PER_TOKEN if name in batch}
    ids, labels = columns["input_ids"], columns.get("labels") or columns["shift_labels"]
    spans = bounds(batch)
    for s, (start, end) in enumerate(spans):
        n = sum(id != PAD for id in ids[start:end])
        same(ids[start + n : end], [PAD] * (end - start - n), f"{where}: padding")
        assert set(labels[start + n : end]) <= {NO_LOSS}, f"{where}: loss in padding"
        if n:
            found.append({name: column[start : start + n] for name, column in columns.items()})
        if packed:
            same(
                columns["position_ids"][start:end], list(range(end - start)), f"{where}: positions"
            )
            same((end - start) % meta.get("pad_sequences_to", 1), 0, f"{where}: sequence multiple")
            if n:
                same(batch["cu_seq_lens_q"][s + 1] - batch["cu_seq_lens_q"][s], n, where)
            if "seq_idx" in batch:
                same(batch["seq_idx"][0][start:end], [s] * (end - start), f"{where}: seq_idx")
            if "doc_ids" in batch:
                same(batch["doc_ids"][s], ids[start] // 100 if n else -1, f"{where}: doc_ids")
    if packed:
        filler = sum(end - start for start, end in spans if ids[start] == PAD)
        same(meta.get("filler", 0), filler, f"{where}: filler")
        same(batch["cu_seq_lens_k"], batch["cu_seq_lens_q"], where)
    elif "attention_mask" not in batch:
        same(meta.get("filler", 0), ids.count(PAD), f"{where}: unmarked padding")
    assert set(ids[len(ids) - meta.get("filler", 0) :]) <= {PAD}, f"{where}: filler"
    if "attention_mask" in batch:
        same(columns["attention_mask"], [int(id != PAD) for id in ids], f"{where}: attention_mask")
    for key in ("pad_to_multiple_of", "pad_sequences_to"):
        same(len(batch["input_ids"][0]) % meta.get(key, 1), 0, f"{where}: {key}")
    same(meta["loss_tokens"], sum(label != NO_LOSS for label in labels), f"{where}: loss_tokens")
    same(meta["mine"], {"a": [1, None]}, where)
    for sequence in found:
        sequence.pop("attention_mask", None)
        sequence.pop("position_ids", None)
    return found


def check_stats(before: list[Record], after: list[Record], where: str) -> None:
    """`after` is what was written."""
    came, left = ([id for b in side for id in flat(b, "input_ids")] for side in (before, after))
    tokens_in, tokens_out = len(came) - came.count(PAD), len(left) - left.count(PAD)
    stats = json.loads(Path("stats").read_text())
    lost = stats["tokens_dropped"] + stats["tokens_skipped"] - stats["tokens_repeated"]
    got = [stats["tokens_in"], stats["tokens_out"], lost, stats["padding"]]
    same(got, [tokens_in, tokens_out, tokens_in - tokens_out, left.count(PAD)], f"{where}: stats")


def schedule(layout: str, cases: str = "40") -> None:
    for case in range(int(cases)):
        rng = Random(f"schedule {layout} {case}")
        options, batches = random_batches(rng, layout)
        low, warmup, keep = rng.choice([3, 6, 12]), rng.randint(1, 9), rng.choice([0, 0, 1, 3])
        command = f"seqlen-sched --json --stats stats --min-length {low} --warmup-steps {warmup}"
        command += " --max-length 24" if layout == "padded" else ""
        command += f" --truncate --keep-multiple-of {keep}" if keep else ""
        where = f"case {case}: pack-collate {flags(options)} | {command}"
        results = from_lines(run(command, to_lines(batches)))
        for step, (batch, result) in enumerate(zip(batches, results, strict=True), 1):
            x = low + (24 - low) * min(step, warmup) // warmup
            length = x - x % keep if keep else low * 2 ** int(math.log2(x // low))
            gained = {"step": step, "seq_len": length, "split_factor": 1 if keep else 24 // length}
            same({key: result["meta"][key] for key in gained}, gained, where)
            if step > warmup:
                same(result, batch | {"meta": batch["meta"] | gained}, where)
            want = []
            for whole in sequences(batch, where):
                for at in range(0, 1 if keep else len(whole["input_ids"]), length):
                    piece = {name: column[at : at + length] for name, column in whole.items()}
                    if "shift_labels" in piece:
                        piece["shift_labels"][-1] = NO_LOSS
                    elif "objective" not in options:
                        piece["labels"][0] = NO_LOSS
                    want.append(piece)
            same(sequences(result, where), want, where)
            if layout == "thd":
                same(result["max_length_q"], max(b - a for a, b in bounds(result)), where)
        check_stats(batches, results, where)


def cells_of_rank(batch: Record, mode: str, size: int, rank: int) -> list[int]:
    spans = bounds(batch)
    if mode == "contiguous" and "cu_seq_lens_q" in batch:
        spans = [(0, spans[-1][1])]
    chunks = 2 * size if mode == "zigzag" else size
    cells: list[int] = []
    for start, end in spans:
        assert (end - start) % chunks == 0
        n = (end - start) // chunks
        if mode == "striped":
            cells += range(start + rank, end, size)
            continue
        for chunk in [rank, chunks - 1 - rank] if mode == "zigzag" else [rank]:
            cells += range(start + chunk * n, start + (chunk + 1) * n)
    return cells


def shard(layout: str, cases: str = "36") -> None:
    for case in range(int(cases)):
        rng = Random(f"shard {layout} {case}")
        options, batches = random_batches(rng, layout)
        size, mode = rng.randint(2, 4), ["zigzag", "striped", "contiguous"][case % 3]
        command = f"cp-shard --json --cp-size {size} --mode {mode} --stats stats"
        where = f"case {case}: pack-collate {flags(options)} | {command}"
        shards = from_lines(run(command, to_lines(batches)))
        check_stats(batches, shards, where)
        rank = rng.randrange(size)
        own = from_lines(run(f"{command} --cp-rank {rank}", to_lines(batches)))
        same(own, shards[rank::size], where)
        check_stats(batches, own, f"{where} --cp-rank {rank}")
        for part in shards:
            part["logits"] = [[[id + 0.5, -id] for id in row] for row in part["input_ids"]]
        merged = from_lines(run(f"cp-shard --json --merge --cp-size {size}", to_lines(shards)))
        for k, (batch, whole) in enumerate(zip(batches, merged, strict=True)):
            want = sequences(batch, where)
            for sequence in want:
                if "labels" in sequence and "objective" not in options:
                    sequence["shift_labels"] = [*sequence.pop("labels")[1:], NO_LOSS]
            same(sequences(whole, where), want, where)
            same(flat(whole, "logits"), [[id + 0.5, -id] for id in flat(whole, "input_ids")], where)
            for r, part in enumerate(shards[k * size : (k + 1) * size]):
                cells = cells_of_rank(whole, mode, size, r)
                for name in whole.keys() & {*PER_TOKEN, "seq_idx"}:
                    column = flat(whole, name)
                    same(flat(part, name), [column[c] for c in cells], f"{where}: {name}")
                gained = {"cp_size": size, "cp_rank": r, "cp_mode": mode}
                gained["cp_batch"] = shards[k * size]["meta"]["cp_batch"]
                same(part["meta"], whole["meta"] | gained, where)
                if layout == "thd":
                    longest = max(b - a for a, b in bounds(whole))
                    same(part["max_length_q"], longest + -longest % 64, where)
                    same(part["cu_seq_lens_q"], whole["cu_seq_lens_q"], where)
                    same(part["cu_seq_lens_k_padded"], whole["cu_seq_lens_q_padded"], where)
                    assert "pad_between_seqs" in part, where


def fifos(path: str, order: str) -> None:
    """Readers come in the given order, and each gets data before the next one opens."""
    for rank in order:
        os.mkfifo(f"fifo{order}-{rank}")
    command = ["cp-shard", "--cp-size", str(len(order)), path]
    with subprocess.Popen(["timeout", str(PATIENCE), *command, "-o", f"fifo{order}-{{rank}}"]) as p:
        readers = []
        for rank in order:
            with open(f"got{rank}", "wb") as out:
                reader = ["timeout", str(PATIENCE), "cat", f"fifo{order}-{rank}"]
                readers.append(subprocess.Popen(reader, stdout=out))
            while not os.path.getsize(f"got{rank}") and readers[-1].poll() is None:
                time.sleep(0.01)
        same([reader.wait() for reader in readers] + [p.wait()], [0] * (len(order) + 1), "status")
    for rank in order:
        got = Path(f"got{rank}").read_bytes()
        assert stream.read(got) and got == run(f"{' '.join(command)} --cp-rank {rank}")
