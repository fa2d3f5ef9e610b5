"""The rows of a data-parallel feed: one rank of 64, or a resume at the end, against a full run.

These are CPU times. A full run builds batches on all cores, and the ranks of a node share them.
"""

import resource

import workloads
from harness import RUNS, Command, Result, Timing, agree, memory, run, stats, tool

RANKS = 64


def cpu_seconds(command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def full_run(strategy: str) -> Command:
    return tool("pack-collate", "--max-tokens", 8192, "--strategy", strategy, workloads.stream())


def against(full: Command, flags: list[str], batches: int) -> Result:
    """The full run with those flags should write so many batches."""
    part = [*full, *flags]
    tally = stats(part)
    agree(tally["batches"] == batches, f"{tally['batches']} batches, not {batches}")
    ours, theirs = map(min, zip(*((cpu_seconds(part), cpu_seconds(full)) for _ in range(RUNS))))
    return Result(
        Timing("pack-collate", tally["tokens_in"], ours),
        [Timing("the full run", tally["tokens_in"], theirs)],
        memory(part),
        [f"{' '.join(flags)} takes {ours / theirs:.2f} of the full run's CPU time"],
    )


def rank(strategy: str) -> Result:
    full = full_run(strategy)
    steps = -(-stats(full)["batches"] // RANKS)
    return against(full, ["--dp-size", str(RANKS), "--dp-rank", "3"], steps)


def skip(strategy: str) -> Result:
    full = full_run(strategy)
    return against(full, ["--skip-steps", str(stats(full)["batches"] - 1)], 1)
