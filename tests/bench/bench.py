"""Speed beside the peers.

Our whole process (start-up, input in the page cache, output to /dev/null) is timed against a peer
that is already imported and loaded, in the same run. Each time is the best of up to five. A row
fails if its result disagrees with the peer's; a missed goal is only shown.

environment:
  TRAINPIPE_BIN      the tools (build/bin)
  TRAINPIPE_DATA     real data; rows that need it are skipped without
  TRAINPIPE_SCRATCH  generated workloads, 3 GB, kept between runs (build/bench)
"""

import argparse
import functools
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

import feeds
import filters
import metrics
import model
import packing
import tokenizing
import torch
from harness import Disagreement, Result, Skipped, Timing

UNITS = {"tok/s": 1, "Mtok/s": 1e6, "MB/s": 1e6, "GB/s": 1e9}


@dataclass(frozen=True)
class Row:
    """`first` and `target` are goals for our rate over the first peer's."""

    name: str
    measure: Callable[[], Result]
    unit: str
    first: float
    target: float


ROWS = [
    Row("pack", packing.pack, "Mtok/s", 12, 30),
    Row("best-fit", packing.best_fit, "Mtok/s", 5, 12),
    Row("mask", packing.mask, "Mtok/s", 100, 300),
    *(
        Row(f"feed/{case}/{strategy}", functools.partial(measure, strategy), "Mtok/s", 3, 3)
        for case, measure in [("rank", feeds.rank), ("skip", feeds.skip)]
        for strategy in ["greedy", "fill", "best-fit"]
    ),
    *(
        Row(f"megatron/{dtype}", functools.partial(feeds.megatron, dtype), "Mtok/s", 1, 1)
        for dtype in ["uint16", "int32"]
    ),
    Row("filters/seqlen-sched", filters.schedule, "GB/s", 0.4, 0.8),
    Row("filters/cp-shard", filters.shard, "GB/s", 0.4, 0.8),
    Row("model/f32", model.in_f32, "tok/s", 1.3, 2),
    Row("model/bf16", model.in_bf16, "tok/s", 1.3, 2),
    Row("tev", metrics.tev, "GB/s", 15, 35),
    Row("score", metrics.score, "GB/s", 3, 8),
    Row("tokenize", tokenizing.tokenize, "MB/s", 10, 60),
]

COLUMNS = {
    "row": "<20",
    "time": ">8",
    "rate": ">12",
    "RSS": ">7",
    "anon": ">7",
    "peer": "<40",
    "peer's rate": ">12",
    "ratio": ">6",
    "first": ">5",
    "target": ">6",
    "meets": "",
}
LEGEND = """\
RSS: the tool's peak resident memory, which counts the page cache of files that it maps.
anon: the peak of the part that it allocated, sampled during a run."""


def show(*cells: str) -> None:
    print("  ".join(map(format, cells, COLUMNS.values())).rstrip(), flush=True)


def figure(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def show_result(row: Row, result: Result) -> None:
    def rate(timing: Timing) -> str:
        return f"{figure(timing.rate / UNITS[row.unit])} {row.unit}"

    def against(peer: Timing) -> list[str]:
        return [peer.name, rate(peer), f"{figure(result.ours.rate / peer.rate)}x"]

    ratio = result.ours.rate / result.peers[0].rate
    meets = "target" if ratio >= row.target else "first" if ratio >= row.first else "NEITHER"
    ours = [row.name, f"{result.ours.seconds * 1000:.0f} ms", rate(result.ours)]
    ours += [
        f"{math.ceil(size / 1e6)} MB" for size in (result.memory.resident, result.memory.anonymous)
    ]
    show(*ours, *against(result.peers[0]), f"{row.first:g}x", f"{row.target:g}x", meets)
    for peer in result.peers[1:]:
        show(*[""] * len(ours), *against(peer))


def chosen_rows() -> list[Row]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = ", ".join(row.name for row in ROWS)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"{known}; or feed, megatron, filters or model, for all of those",
    )
    wanted = set(parser.parse_args().rows)
    names = {row: {row.name, *row.name.split("/")[:2]} for row in ROWS}
    if unknown := wanted.difference(*names.values()):
        parser.error(f"no row {min(unknown)}; there are {known}")
    return [row for row in ROWS if not wanted or wanted & names[row]]


def main() -> int:
    rows = chosen_rows()
    print(f"{len(os.sched_getaffinity(0))} CPUs; PyTorch uses {torch.get_num_threads()} threads\n")
    show(*COLUMNS)
    notes = []
    status = 0
    for row in rows:
        try:
            result = row.measure()
        except Skipped as reason:
            show(row.name, f"SKIPPED: {reason}")
        except Disagreement as reason:
            show(row.name, f"WRONG RESULT: {reason}")
            status = 1
        else:
            show_result(row, result)
            notes += [f"{row.name}: {note}" for note in result.notes]
    print("", LEGEND, *notes, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
