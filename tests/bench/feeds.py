"""The rows of a data-parallel feed: one rank of 64, or a resume at the end, against a full run;
and a full run from Megatron's files against one from a stream.

These are CPU times. A full run builds batches on all cores, and the ranks of a node share them.
"""

import filecmp
import resource
import tempfile
from pathlib import Path

import workloads
from harness import RUNS, SCRATCH, Command, Result, Timing, agree, memory, run, stats, tool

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


def megatron(dtype: str) -> Result:
    from_stream = full_run("greedy")
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        prefix, a, b = (Path(folder, name) for name in ["docs", "a.tps", "b.tps"])
        width = ["--vocab-size", workloads.GPT2_VOCABULARY] if dtype == "uint16" else []
        run(tool("tensor-cat", "--to", "megatron", "-o", prefix, *width, workloads.stream()))
        command = [*from_stream[:-1], str(prefix)]
        one_rank = ["--dp-size", str(RANKS), "--dp-rank", "3"]
        run([*command, *one_rank], output=a)
        run([*from_stream, *one_rank], output=b)
        agree(filecmp.cmp(a, b, shallow=False), "the batches differ")
        tokens = stats(command)["tokens_in"]
        times = [(cpu_seconds(command), cpu_seconds(from_stream)) for _ in range(RUNS)]
        ours, theirs = map(min, zip(*times))
        return Result(
            Timing("pack-collate", tokens, ours),
            [Timing("the same from a tensor stream", tokens, theirs)],
            memory(command),
        )
