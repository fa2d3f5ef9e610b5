"""Speed beside the peers.

Our whole process (start-up, input in the page cache, output to /dev/null) is timed against a peer
that is already imported and loaded, in turns. Each time is the best of up to nine. A row fails if
its result disagrees with the peer's; a missed goal is only shown.

environment:
  TRAINPIPE_BIN      the tools (build/bin)
  TRAINPIPE_DATA     real data; rows that need it are skipped without
  TRAINPIPE_SCRATCH  generated workloads, 9 GB, kept between runs (build/bench)
  PEERS_CONDA        the environment of conda.yml (build/venv/conda)
"""

import argparse
import functools
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

import balance
import chat
import choices
import dna_prep
import feeds
import filters
import marginals
import measure
import metrics
import model
import packing
import recipes
import start
import tokenizing
import torch
from harness import CPUS, Disagreement, Job, Skipped, Table, processes

UNITS = {"chats/s": 1, "tok/s": 1, "Mtok/s": 1e6, "MB/s": 1e6, "GB/s": 1e9}


@dataclass(frozen=True)
class Row:
    name: str
    prepare: Callable[[], Job | Table]
    unit: str = ""  # of a job's rate


ROWS = [
    Row("pack", packing.pack, "Mtok/s"),
    Row("best-fit", packing.best_fit, "Mtok/s"),
    Row("mask", packing.mask, "Mtok/s"),
    *(
        Row(f"feed/{case}/{strategy}", functools.partial(job, strategy), "Mtok/s")
        for case, job in [("rank", feeds.rank), ("skip", feeds.skip)]
        for strategy in ["greedy", "fill", "best-fit"]
    ),
    Row("feed/start", start.start),
    Row("feed/balance", balance.balance),
    *(
        Row(f"megatron/{dtype}", functools.partial(feeds.megatron, dtype), "Mtok/s")
        for dtype in ["uint16", "int32"]
    ),
    Row("filters/seqlen-sched", filters.schedule, "GB/s"),
    Row("filters/cp-shard", filters.shard, "GB/s"),
    *(
        Row(f"dna-prep/{shape}/{work}", functools.partial(dna_prep.job, shape, work), "GB/s")
        for shape in dna_prep.INPUTS
        for work in dna_prep.FLAGS
    ),
    Row("model/f32", model.in_f32, "tok/s"),
    Row("model/bf16", model.in_bf16, "tok/s"),
    *(
        Row(f"ranks/{axis}", functools.partial(model.on_two_ranks, f"--{axis}-size"), "tok/s")
        for axis in ["tp", "cp"]
    ),
    Row("choices", choices.choices),
    Row("marginals", marginals.marginals, "tok/s"),
    Row("tev", metrics.tev, "GB/s"),
    Row("score", metrics.score, "GB/s"),
    Row("tokenize", tokenizing.tokenize, "MB/s"),
    Row("tokenize/once", tokenizing.once, "MB/s"),
    *(
        Row(
            f"tokenize/{fasta.__name__}", functools.partial(tokenizing.nucleotides, fasta), "Mtok/s"
        )
        for fasta in [tokenizing.reads, tokenizing.chromosome]
    ),
    Row("recipes", recipes.recipes),
    Row("chat", chat.encode, "chats/s"),
]

COLUMNS = {
    "row": "<20",
    "rate": ">12",
    "limit": ">5",
    "RSS": ">7",
    "anon": ">7",
    "10x: time": ">9",
    "10x: anon": ">9",
    "peer": "<42",
    "peer's rate": ">12",
    "ratio": ">6",
    "target": ">6",
    "meets": "",
}
LEGEND = """\
limit: our share of the rate of a program that only reads and checksums, or multiplies; see limits.c.
RSS: the tool's peak resident memory, which counts the page cache of files that it maps.
anon: the peak of the part that it allocated, sampled during a run.
10x: on ten times the input, how many times as long the run takes, and its anon."""


def show(*cells: str) -> None:
    print("  ".join(map(format, cells, COLUMNS.values())).rstrip(), flush=True)


def figure(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def megabytes(size: int) -> str:
    return f"{math.ceil(size / 1e6)} MB"


def run_row(row: Row, job: Job) -> list[str]:
    """Shows the row, and returns its notes."""
    *lower, top = measure.levels()
    lower = [] if job.cpu_time or job.mpi else lower
    rivals = [processes(top, job.amount, *job.pipeline, cpu_time=job.cpu_time), *job.peers]
    rivals += [processes("limit", job.amount, *job.limit)] if job.limit else []
    rates = measure.rates(rivals + [measure.at_level(job, level) for level in lower], job.seconds)
    ours = rates[top]

    def rate(name: str) -> str:
        return f"{figure(rates[name] / UNITS[row.unit])} {row.unit}"

    cells = [row.name, rate(top), f"{ours / rates['limit']:.0%}" if job.limit else ""]
    cells += [""] * 4
    if not job.mpi:
        peak = measure.memory(job.pipeline)
        cells[-4:-2] = megabytes(peak.resident), megabytes(peak.anonymous)
    if job.tenfold:
        times, peak = measure.growth(job.pipeline, job.tenfold)
        cells[-2:] = f"{times:.1f}x", megabytes(peak.anonymous)
    for peer in job.peers:
        ratio = ours / rates[peer.name]
        goal = (
            [f"{peer.target:.3g}x", "yes" if ratio >= peer.target else "NO"] if peer.target else []
        )
        show(*cells, peer.name, rate(peer.name), f"{figure(ratio)}x", *goal)
        cells = [""] * len(cells)
    by_level = "by level: " + ", ".join(f"{level} {rate(level)}" for level in [top, *lower[::-1]])
    return job.notes + [by_level] * bool(lower)


def show_table(name: str, table: Table) -> None:
    widths = [max(map(len, column)) for column in zip(*table.lines, strict=True)]
    print(f"\n{name}: {table.title}")
    for label, *cells in table.lines:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print(*table.notes, sep="\n")


def chosen_rows() -> list[Row]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = ", ".join(row.name for row in ROWS)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"{known}; or one of the first two parts of a name, such as feed or rank, for all that have it",
    )
    wanted = set(parser.parse_args().rows)
    names = {row: {row.name, *row.name.split("/")[:2]} for row in ROWS}
    if unknown := wanted.difference(*names.values()):
        parser.error(f"no row {min(unknown)}; there are {known}")
    return [row for row in ROWS if not wanted or wanted & names[row]]


def main() -> int:
    rows = chosen_rows()
    os.environ.pop("TRAINPIPE_ISA", None)
    print(
        f"{CPUS} CPUs at {measure.levels()[-1]}; PyTorch uses {torch.get_num_threads()} threads\n"
    )
    show(*COLUMNS)
    notes = []
    tables = {}
    status = 0
    for row in rows:
        try:
            job = row.prepare()
        except Skipped as reason:
            show(row.name, f"SKIPPED: {reason}")
        except Disagreement as reason:
            show(row.name, f"WRONG RESULT: {reason}")
            status = 1
        else:
            if isinstance(job, Table):
                show(row.name, "see below")
                tables[row.name] = job
            else:
                notes += [f"{row.name}: {note}" for note in run_row(row, job)]
    print("", LEGEND, *notes, sep="\n")
    for name, table in tables.items():
        show_table(name, table)
    return status


if __name__ == "__main__":
    sys.exit(main())
