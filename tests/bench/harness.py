"""What all rows share: where things are, running the tools, timing, and measuring memory."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TRAINPIPE_BIN") or ROOT / "build/bin").resolve()
SCRATCH = Path(os.environ.get("TRAINPIPE_SCRATCH") or ROOT / "build/bench").resolve()

RUNS = 5
ENOUGH_SECONDS = 6.0

Command = list[str]
T = TypeVar("T")


class Skipped(Exception):
    """A row lacks its input."""


class Disagreement(Exception):
    """Our result is not the peer's, so the timings compare different work."""


@dataclass(frozen=True)
class Timing:
    """`amount` units of work took `seconds`."""

    name: str
    amount: float
    seconds: float

    @property
    def rate(self) -> float:
        return self.amount / self.seconds


@dataclass(frozen=True)
class Memory:
    """Peaks in bytes. `resident` includes pages of mapped files; `anonymous` is allocated."""

    resident: int
    anonymous: int


@dataclass(frozen=True)
class Result:
    """One row's figures. The goals apply to the first peer."""

    ours: Timing
    peers: list[Timing]
    memory: Memory
    notes: list[str] = field(default_factory=list)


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


def best(work: Callable[[], T]) -> tuple[float, T]:
    """The least time of RUNS calls (fewer, but two at least, if they are slow) and a result."""
    times: list[float] = []
    while True:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
        if len(times) == RUNS or (len(times) > 1 and sum(times) > ENOUGH_SECONDS):
            return min(times), result
        del result


def time_pipeline(name: str, amount: float, *pipeline: Command) -> Timing:
    """Times whole processes, start-up included, that write to /dev/null."""
    return Timing(name, amount, best(lambda: run(*pipeline))[0])


def memory(*pipeline: Command, stage: int = 0) -> Memory:
    """Watches one stage of an untimed run through /proc, some thousand times a second.

    The ru_maxrss of wait4 would not do: a child inherits that of this large process.
    """
    resident = anonymous = 0
    with started(*pipeline) as ids:
        status = Path(f"/proc/{ids[stage]}/status")
        # A process that has ended, and is not yet waited for, lists no sizes.
        while kib := dict(re.findall(r"(VmHWM|RssAnon):\s*(\d+)", status.read_text())):
            resident = max(resident, int(kib["VmHWM"]))
            anonymous = max(anonymous, int(kib["RssAnon"]))
            time.sleep(0.0002)
    return Memory(resident * 1024, anonymous * 1024)
