"""The files of an earlier release. Later ones may add keys to meta, and must change nothing else."""

import hashlib
import math
import os
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import stream
from harness import Record, from_lines, run, same


def stored(folder: str) -> Iterator[tuple[str, str]]:
    """Each stream's name, and the command that wrote it."""
    os.chdir(folder)
    for line in Path("commands").read_text().splitlines():
        name, command = line.split(" ", 1)
        yield name, command


def unpacked(name: str) -> bytes:
    data = Path(name).read_bytes()
    if name.endswith(".gz"):
        return zlib.decompress(data, wbits=31)
    return run("zstd -d", data) if name.endswith(".zst") else data


def same_frames(data: bytes, name: str) -> None:
    for got, want in zip(stream.read(data), stream.read(unpacked(name)), strict=True):
        same((got.kind, got.tensors), (want.kind, want.tensors), name)
        same({key: got.meta.get(key) for key in want.meta}, want.meta, f"{name}: meta")


def same_lines(lines: list[Record], old: list[Record], where: str) -> None:
    for got, want in zip(lines, old, strict=True):
        meta = {key: got.get("meta", {}).get(key) for key in want.get("meta", {})}
        same(got | {"meta": meta}, {"meta": {}} | want, where)


def contents(folder: str) -> None:
    for name, _ in stored(folder):
        same_frames(run(f"tensor-cat {name}"), name)
        lines = Path("contents", name.split(".")[0] + ".jsonl")
        want = from_lines(lines.read_bytes())
        same_lines(from_lines(run(f"tensor-cat --json {name}")), want, name)
        same_lines(from_lines(run(f"tensor-cat --json {lines}")), want, str(lines))


def commands(folder: str) -> None:
    for name, command in stored(folder):
        same_frames(run(command), name)


def reports(folder: str) -> None:
    os.chdir(folder)
    losses = [
        math.log(sum(map(math.exp, logits))) - logits[label]
        for batch in from_lines(Path("scored.jsonl").read_bytes())
        for logits, label in zip(batch["logits"][0], batch["shift_labels"][0])
        if label >= 0
    ]
    for command in "val-eval --merge validation.jsonl", "val-eval --step 7 logits.tps":
        (got,) = from_lines(run(command))
        same(
            [got[key] for key in ("dataset", "step", "tokens", "correct")],
            ["web", 7, 3, 1],
            command,
        )
        assert math.isclose(got["loss"], sum(losses) / 3, rel_tol=1e-6), got
    (got,) = from_lines(run("tev-stat --merge variance.jsonl"))
    same([got["step"], got["tev_mean"]], [7, (0.75 + 1.5) / 2], "tev-stat --merge")


def digest() -> None:
    """Prints the SHA-256 of the tensors and steps of the stream on standard input."""
    total = hashlib.sha256()
    for frame in stream.read(sys.stdin.buffer.read()):
        total.update(f"step {frame.meta.get('step')}\n".encode())
        for name, tensor in sorted(frame.tensors.items()):
            total.update(f"{name} {tensor.dtype} {tensor.shape}\n".encode() + tensor.data)
    print(total.hexdigest())
