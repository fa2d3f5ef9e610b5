"""The row feed/balance: how much longer the slowest rank of a step takes than the mean rank."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import workloads
from harness import Command, Table, agree, records, stats, stopwatch, tool
from torch.nn.functional import scaled_dot_product_attention

MAX_TOKENS, RANKS, BATCHES_PER_STEP = 32768, 8, 4
TOKENS = 2**27  # four of best-fit's buffers
HEAD_DIM = 16
TIMED_LENGTHS = np.unique(np.geomspace(1, MAX_TOKENS, 61).round().astype(int))
ROUNDS = 5
STEPS_RUN = 2


def pack(balance: str, rank: int) -> Command:
    blend = workloads.blend(workloads.links(workloads.megatron_shard(), 1), TOKENS)
    flags = ["--max-tokens", MAX_TOKENS, "--strategy", "best-fit", "--balance", balance]
    step = ["--dp-size", RANKS, "--dp-rank", rank, "--batches-per-step", BATCHES_PER_STEP]
    return tool("pack-collate", "--blend", blend, *flags, *step, "--drop-last")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """One head does not divide evenly among threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def attention_seconds(length: int) -> float:
    """Runs causal attention over one sequence, with one head."""
    q, k, v = torch.randn(3, 1, 1, length, HEAD_DIM)
    return stopwatch(functools.partial(scaled_dot_product_attention, q, k, v, is_causal=True))


def lengths_by_step(command: Command) -> list[Any]:
    batches = [batch["cu_seq_lens_q"].diff().numpy() for batch in records(command)]
    starts = range(0, len(batches), BATCHES_PER_STEP)
    return [np.concatenate(batches[start : start + BATCHES_PER_STEP]) for start in starts]


def step_seconds(ranks: list[list[Any]], seconds: Callable[[Any], Any], steps: int) -> Any:
    """[ranks, steps]: the sum over the sequences of each rank's first steps."""
    return np.array([[sum(map(seconds, step)) for step in rank[:steps]] for rank in ranks])


def slowest_over_mean(seconds: Any) -> str:
    slowest, mean = seconds.max(axis=0).mean(), seconds.mean()
    return f"{slowest * 1000:.0f} / {mean * 1000:.0f} ms = {slowest / mean:.2f}"


@one_thread()
def balance() -> Table:
    timed = [min(attention_seconds(length) for _ in range(ROUNDS)) for length in TIMED_LENGTHS]

    def interpolated(length: int) -> Any:
        return np.exp(np.interp(np.log(length), np.log(TIMED_LENGTHS), np.log(timed)))

    lines = [["--balance", "imbalance", "attention, all steps", f"attention, {STEPS_RUN} steps"]]
    totals = []
    for mode in "none", "ranks", "steps":
        ranks = [lengths_by_step(pack(mode, rank)) for rank in range(RANKS)]
        all_steps = step_seconds(ranks, interpolated, len(ranks[0]))
        first_steps = step_seconds(ranks, attention_seconds, STEPS_RUN)
        imbalance = f"{stats(pack(mode, 0))['imbalance']:.3f}"
        lines.append([mode, imbalance, *map(slowest_over_mean, [all_steps, first_steps])])
        totals.append(all_steps.sum())
    agree(bool(np.allclose(totals, totals[0])), "balancing changed the sum of the work")
    sizes = f"{RANKS} ranks, each with {BATCHES_PER_STEP} best-fit batches of {MAX_TOKENS} tokens"
    return Table(
        f"{len(ranks[0])} steps of {sizes}; lengths lognormal(6.5, 1.5)",
        lines,
        [
            "imbalance counts the linear layers too, which cost every full batch the same",
            f"attention: a step's slowest rank over its mean rank; causal SDPA, one head of {HEAD_DIM}",
            f"all steps: interpolated from the times of {len(TIMED_LENGTHS)} lengths",
            f"{STEPS_RUN} steps: every sequence of the first steps is run, once",
        ],
    )
