"""What all rows share: where things are, running the tools, and describing what to time."""

import contextlib
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TRAINPIPE_BIN") or ROOT / "build/bin").resolve()
SCRATCH = Path(os.environ.get("TRAINPIPE_SCRATCH") or ROOT / "build/bench").resolve()
CONDA = Path(os.environ.get("PEERS_CONDA") or ROOT / "build/venv/conda").resolve()
CPUS = len(os.sched_getaffinity(0))

Command = list[str]


class Skipped(Exception):
    """A row lacks its input."""


class Disagreement(Exception):
    """Our result is not the peer's, so the timings compare different work."""


@dataclass(frozen=True)
class Rival:
    """Each call of `seconds` does `amount` units of work, and says how long that took."""

    name: str
    amount: float
    seconds: Callable[[], float]
    target: float = 0  # for our rate over its rate; 0 for none


@dataclass(frozen=True)
class Job:
    """What one row times, once it has checked the results."""

    amount: float
    pipeline: list[Command]  # holds one tool of ours
    peers: list[Rival]
    notes: list[str] = field(default_factory=list)
    limit: list[Command] | None = None  # see limits.c
    tenfold: list[Command] | None = None  # the pipeline on ten times the input
    cpu_time: bool = False
    mpi: bool = False  # the tool runs under mpirun, so its memory is not measured
    seconds: float = 30  # each rival is timed again until it has used this long


@dataclass(frozen=True)
class Table:
    """The figures of a row that has no rate. The first line names the columns."""

    title: str
    lines: list[list[str]]
    notes: list[str]


def agree(holds: bool, what: str) -> None:
    if not holds:
        raise Disagreement(what)


def sample(name: str) -> Path:
    """A file of real data."""
    folder = os.environ.get("TRAINPIPE_DATA")
    if not folder:
        raise Skipped(f"set TRAINPIPE_DATA to a folder with {name}")
    return Path(folder, name)


def tool(name: str, *arguments: object) -> Command:
    return [str(BIN / name), *map(str, arguments)]


@contextlib.contextmanager
def started(*pipeline: Command, output: Path | None = None) -> Iterator[list[int]]:
    """Starts commands joined by pipes, gives their process ids, and checks that all succeed."""
    stages: list[subprocess.Popen[bytes]] = []
    with open(output or os.devnull, "wb") as sink, tempfile.TemporaryFile() as messages:
        for number, command in enumerate(pipeline, 1):
            source = stages[-1].stdout if stages else None
            target = sink.fileno() if number == len(pipeline) else subprocess.PIPE
            stages.append(subprocess.Popen(command, stdin=source, stdout=target, stderr=messages))
            if source:
                source.close()
        try:
            yield [stage.pid for stage in stages]
        finally:
            statuses = [stage.wait() for stage in stages]
        if any(statuses):
            messages.seek(0)
            text = " | ".join(map(" ".join, pipeline))
            raise RuntimeError(f"{text}\n{messages.read().decode()}")


def run(*pipeline: Command, output: Path | None = None) -> None:
    with started(*pipeline, output=output):
        pass


def report(command: Command) -> Any:
    """The one JSON line that a command prints."""
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def stats(command: Command) -> Any:
    """What a command writes under --stats."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stats.json")
        run([*command, "--stats", str(path)])
        return json.loads(path.read_text())


def records(command: Command) -> Iterator[dict[str, Any]]:
    """The tensors of each frame that a command writes, as the safetensors library reads them."""
    from safetensors.torch import load

    with subprocess.Popen([*command, "--quiet"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        while prefix := process.stdout.read(8):
            header = process.stdout.read(int.from_bytes(prefix, "little"))
            entries = json.loads(header)
            kind = entries.pop("__metadata__")["kind"]
            size = max((entry["data_offsets"][1] for entry in entries.values()), default=0)
            if kind != "end":
                yield load(prefix + header + process.stdout.read(size))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def stopwatch(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """Freeing the result is not counted."""
    start = clock()
    _result = work()
    return clock() - start


def call(name: str, amount: float, work: Callable[[], object], target: float = 0) -> Rival:
    """A peer in this process."""
    return Rival(name, amount, lambda: stopwatch(work), target)


def processes(
    name: str, amount: float, *pipeline: Command, target: float = 0, cpu_time: bool = False
) -> Rival:
    """Whole processes, start-up included, that write to /dev/null."""
    clock = children_time if cpu_time else time.perf_counter
    return Rival(name, amount, lambda: stopwatch(lambda: run(*pipeline), clock), target)


def children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def limit(*arguments: object) -> Command:
    """See limits.c."""
    return [str(BIN.parent / "tests/bench/limits"), *map(str, arguments)]


def scan_limit(path: Path, command: Command | None = None) -> list[Command]:
    """Reading the file, and checksumming as many bytes as the command writes."""
    written = 0
    if command:
        with subprocess.Popen([*command, "--quiet"], stdout=subprocess.PIPE) as process:
            assert process.stdout
            while block := process.stdout.read(1 << 20):
                written += len(block)
    return [limit("scan", path, written)]
