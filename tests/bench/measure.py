"""Times a row's job beside its peers and its limit, and watches its memory."""

import re
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from harness import BIN, Command, Job, Rival, processes, started

ROUNDS = 9
GROWTH_SECONDS = 15.0
# What a level needs beyond the one before, as /proc/cpuinfo names it.
LEVELS = {"avx2": "avx2", "avx512": "avx512bw", "neon": "asimd"}


@dataclass(frozen=True)
class Memory:
    """Peaks in bytes. `resident` includes pages of mapped files; `anonymous` is allocated."""

    resident: int
    anonymous: int


def rates(rivals: list[Rival], seconds: float = Job.seconds) -> dict[str, float]:
    """The best rate of each. They take turns, so that a slow spell of the machine hits all alike.

    One that has used up its seconds drops out.
    """
    times: dict[str, list[float]] = {rival.name: [] for rival in rivals}
    for _ in range(ROUNDS):
        for rival in rivals:
            if sum(times[rival.name]) < seconds:
                times[rival.name].append(rival.seconds())
    return {rival.name: rival.amount / min(times[rival.name]) for rival in rivals}


def is_ours(command: Command) -> bool:
    return Path(command[0]).parent == BIN


def levels() -> list[str]:
    """The vector levels that this CPU runs, the best one last."""
    flags = Path("/proc/cpuinfo").read_text().split()
    return ["scalar", *(level for level, flag in LEVELS.items() if flag in flags)]


def at_level(job: Job, level: str) -> Rival:
    """oneDNN has a cap of its own, and no plain level."""
    cap = ["env", f"TRAINPIPE_ISA={level}", "ONEDNN_MAX_CPU_ISA=AVX2"]
    pipeline = [cap + command if is_ours(command) else command for command in job.pipeline]
    return processes(level, job.amount, *pipeline)


def memory(pipeline: list[Command]) -> Memory:
    """Watches our tool through /proc: at first some thousand times a second, then ever less often.

    The ru_maxrss of wait4 would not do: a child inherits that of this large process.
    """
    resident = anonymous = 0
    start = time.perf_counter()
    with started(*pipeline) as ids:
        status = Path(f"/proc/{ids[list(map(is_ours, pipeline)).index(True)]}/status")
        # A process that has ended, and is not yet waited for, lists no sizes.
        while kib := dict(re.findall(r"(VmHWM|RssAnon):\s*(\d+)", status.read_text())):
            resident = max(resident, int(kib["VmHWM"]))
            anonymous = max(anonymous, int(kib["RssAnon"]))
            time.sleep(0.0002 + (time.perf_counter() - start) / 200)
    return Memory(resident * 1024, anonymous * 1024)


def growth(pipeline: list[Command], tenfold: list[Command]) -> tuple[float, Memory]:
    """How many times as long ten times the input takes, and its memory. That is the median of up to
    five long runs, each against the short ones just before and after it."""
    short = processes("short", 1, *pipeline).seconds
    ratios: list[float] = []
    start, before = time.perf_counter(), short()
    while True:
        long = time.perf_counter()
        peak = memory(tenfold)
        long, after = time.perf_counter() - long, short()
        ratios.append(2 * long / (before + after))
        before = after
        if len(ratios) == 5 or time.perf_counter() - start > GROWTH_SECONDS:
            return statistics.median(ratios), peak
