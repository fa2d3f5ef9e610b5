"""tev-stat and val-eval against the textbook formulas in float64."""

import json
import math
import os
from pathlib import Path
from random import Random
from statistics import fmean

import stream
from harness import Record, attempt, from_lines, run, same
from stream import Frame, Tensor

LEVELS = ["scalar", "neon"] if os.uname().machine == "aarch64" else ["scalar", "avx2", "avx512"]


def close(command: str, data: bytes, want: Record) -> None:
    """The one report has these fields, its floats within 1e-5, at every vector level."""
    for level in LEVELS:
        (got,) = from_lines(run(f"env TRAINPIPE_ISA={level} {command}", data))
        for key, value in want.items():
            floats = isinstance(value, float) and got[key] is not None
            if not (floats and math.isclose(got[key], value, rel_tol=1e-5)):
                same(got[key], value, f"{level}: {command}: {key}")


def deviation(values: list[float], less: int = 0) -> float:
    mean = fmean(values)
    return math.sqrt(math.fsum((x - mean) ** 2 for x in values) / (len(values) - less))


def rows_of(tensor: Tensor) -> list[list[float]]:
    values, width = tensor.flat(), tensor.shape[-1]
    return [values[at : at + width] for at in range(0, len(values), width)]


def tev(rows: list[list[float]]) -> Record:
    by_column, by_row = [deviation(list(c)) for c in zip(*rows)], [deviation(row) for row in rows]
    return {
        "tev_mean": fmean(by_column),
        "tev_sd": deviation(by_column, 1),
        "token_tev_mean": fmean(by_row),
        "token_tev_sd": deviation(by_row, 1),
        "rows": len(rows),
        "cols": len(rows[0]),
        "nonfinite": 0,
        "zero_rows": sum(not any(row) for row in rows),
    }


def embedding(dtype: str, rows: int, cols: int, mean: float = 0) -> Tensor:
    """Random, but for its last row of zeros when the mean is 0."""
    rng = Random(rows)
    values = [rng.gauss(mean, 0.02 + i % 7 / 100) for i in range(rows * cols)]
    if dtype.startswith("F8"):
        values = [rng.randrange(0x7C) | rng.choice([0, 128]) for _ in values]
    return Tensor.of(dtype, values if mean else values[:-cols] + [0] * cols, [rows, cols])


def embeddings(dtype: str) -> None:
    for rows, cols, mean in [(3, 2, 0), (67, 33, 0), (5, 1031, 0), (1500, 19, 0), (130, 64, 9)]:
        tensor = embedding(dtype, rows, cols, mean)
        data = stream.safetensors({"wte.weight": tensor}, offset=rows)
        want = tev(rows_of(tensor)) | {"dtype": dtype, "tensor": "wte.weight"}
        close("tev-stat --threads 3", data, want)


def embedding_shards() -> None:
    whole = embedding("F32", 90, 21)
    for rank in range(3):
        part = Tensor("F32", [30, 21], whole.data[rank * 2520 : (rank + 1) * 2520])
        Path(f"tp{rank}").write_bytes(stream.safetensors({"word_embeddings.weight": part}))
    rows = rows_of(whole)
    lowest = sorted(range(50), key=lambda row: deviation(rows[row]))[:4]
    close("tev-stat --tp-size 3 tp0 tp1 tp2", b"", tev(rows))
    command = "tev-stat --tp-size 3 --vocab-size 50 --lowest 4 tp0 tp1 tp2"
    close(command, b"", tev(rows[:50]) | {"lowest": lowest})
    wide = [rows[i] + rows[30 + i] + rows[60 + i] for i in range(30)]
    close("tev-stat --tp-size 3 --gather last-dim tp0 tp1 tp2", b"", tev(wide))


def checkpoint_folders() -> None:
    name, tensor = "model.embed_tokens.weight", embedding("BF16", 40, 16)
    files = {"lm_head.weight": "model-1.safetensors", name: "model-2.safetensors"}
    folder = Path("checkpoint-500")
    folder.mkdir()
    for key, file in files.items():
        weights = {key: tensor if key == name else embedding("BF16", 41, 16)}
        (folder / file).write_bytes(stream.safetensors(weights, {"format": "pt"}))
    want = tev(rows_of(tensor)) | {"step": 500, "tensor": name, "source": str(folder)}
    close(f"tev-stat {folder}", b"", want)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "stale.safetensors").write_bytes(stream.safetensors({name: embedding("F32", 3, 2)}))
    close(f"tev-stat {folder}", b"", want)
    (folder / files[name]).unlink()
    done = attempt(f"tev-stat {folder}")
    assert (done.returncode, done.stdout) == (1, b"") and files[name].encode() in done.stderr


def random_logits(dtype: str, vocabulary: int) -> list[Frame]:
    rng, frames = Random(vocabulary), []
    for rows, width in (2, 9), (1, 2), (3, 5):
        values = [rng.gauss(0, 4) for _ in range(rows * width * vocabulary)]
        logits = Tensor.of(dtype, values, [rows, width, vocabulary])
        labels = [
            rng.choice([-100, row.index(max(row)), rng.randrange(vocabulary)])
            for row in rows_of(logits)
        ]
        tensors = {"logits": logits, "labels": Tensor.of("I64", labels, [rows, width])}
        frames.append(Frame("tensors", tensors, {}))
    return frames


def validation(frames: list[Frame], causal: bool) -> Record:
    batches, correct = [], 0
    for frame in frames:
        labels, losses = frame.tensors["labels"], []
        targets = [t for row in rows_of(labels) for t in ([*row[1:], -100] if causal else row)]
        for row, target in zip(rows_of(frame.tensors["logits"]), map(int, targets), strict=True):
            if target != -100:
                losses.append(math.log(math.fsum(map(math.exp, row))) - row[target])
                correct += row.index(max(row)) == target
        batches.append(losses)
    losses = [loss for batch in batches for loss in batch]
    return {
        "loss": fmean(losses),
        "perplexity": math.exp(fmean(losses)),
        "loss_sum": sum(losses),
        "tokens": len(losses),
        "correct": correct,
        "acc": correct / len(losses),
        "batch_mean_loss": fmean(fmean(batch) for batch in batches if batch),
        "loss_stderr": deviation(losses, 1) / math.sqrt(len(losses)),
        "batches": len(frames),
        "nonfinite": 0,
        "bits_per_byte": None,
    }


def logits(dtype: str) -> None:
    for vocabulary, objective in (2, "mlm"), (33, "causal"), (257, "mlm"), (2051, "causal"):
        frames = random_logits(dtype, vocabulary)
        want = validation(frames, objective == "causal")
        close(f"val-eval --objective {objective}", stream.write(frames, vocabulary), want)


def vocabulary_slices() -> None:
    frames = random_logits("BF16", 100)
    for rank in range(3):
        parts = []
        for frame in frames:
            whole = frame.tensors["logits"]
            padded = [row + [99.0] * 20 for row in rows_of(whole)]
            values = [x for row in padded for x in row[40 * rank : 40 * rank + 40]]
            part = Tensor.of("BF16", values, [*whole.shape[:2], 40])
            parts.append(Frame("tensors", frame.tensors | {"logits": part}, {}))
        Path(f"tp{rank}").write_bytes(stream.write(parts))
    command = "val-eval --objective mlm --tp-size 3 --vocab-size 100 tp0 tp1 tp2"
    close(command, b"", validation(frames, False))


def merged_reports() -> None:
    frames = random_logits("F32", 33)
    reports = [run("val-eval --objective mlm --step 7", stream.write([f])) for f in frames]
    close("val-eval --merge", b"".join(reports), validation(frames, False) | {"step": 7})
