"""The rows of tev-stat and val-eval. The peers start with their tensors in memory."""

import math
from collections.abc import Callable
from typing import Any

import torch
import workloads
from harness import Job, agree, call, processes, report, scan_limit, tool
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

BF16_ROUNDING = 2**-7


def close(ours: Any, name: str, theirs: Any, tolerance: float) -> None:
    holds = math.isclose(ours[name], float(theirs), rel_tol=tolerance)
    agree(holds, f"{name} is {ours[name]}, not {float(theirs)}")


def tev() -> Job:
    path = workloads.embedding()
    command = tool("tev-stat", path)
    size = path.stat().st_size
    weight = load_file(path)[workloads.EMBEDDING].clone()

    def deviations() -> Any:
        return torch.std(weight, dim=0, correction=0)

    ours = report(command)
    close(ours, "tev_mean", deviations().double().mean(), BF16_ROUNDING)
    exact = torch.cat(
        [part.double().std(dim=0, correction=0) for part in torch.split(weight, 256, 1)]
    )
    close(ours, "tev_mean", exact.mean(), 1e-5)
    close(ours, "tev_sd", exact.std(), 1e-5)

    return Job(
        size,
        [command],
        [
            call("torch.std", size, deviations, 35),
            processes("cat", size, ["cat", str(path)], target=1 / 1.5),
        ],
        ["torch.std does the columns alone; we do the rows too"],
        scan_limit(path),
        [tool("tev-stat", "--tp-size", 10, *[path] * 10)],
    )


def score() -> Job:
    path = workloads.logits()
    command = tool("val-eval", path)
    size = path.stat().st_size
    tensors = load_file(path)
    logits, labels = tensors["logits"].clone(), tensors["shift_labels"]

    def peer(guess: Callable[[], Any]) -> tuple[Any, Any]:
        losses = cross_entropy(logits, labels, reduction="none")
        return losses.double().mean(), (guess() == labels).sum()

    def with_argmax() -> tuple[Any, Any]:
        return peer(lambda: logits.argmax(-1))

    loss, correct = with_argmax()
    ours = report(command)
    close(ours, "correct", correct, 0)
    close(ours, "loss", loss, BF16_ROUNDING)
    parts = zip(torch.split(logits, 256), torch.split(labels, 256), strict=True)
    exact = sum(cross_entropy(rows.double(), ids, reduction="sum") for rows, ids in parts)
    close(ours, "loss_sum", exact, 1e-5)
    return Job(
        size,
        [command],
        [
            call("cross_entropy + argmax", size, with_argmax, 8),
            call("cross_entropy + max().indices", size, lambda: peer(lambda: logits.max(-1)[1])),
        ],
        ["the peer stays in bf16, which spares it a float32 copy; we agree with float64 to 1e-5"],
        scan_limit(path),
        [tool("val-eval", *[path] * 10)],
    )
