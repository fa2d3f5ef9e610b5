"""Pipelines of commands, whose failures become exceptions and whose processes do not linger."""

import contextlib
import io
import os
import shlex
import signal
import subprocess
import weakref
from collections.abc import Generator, Iterator, Sequence
from typing import IO, Any

from .frame import CutShortError, Record
from .stream import Writer, read_named

Command = str | Sequence[Sequence[object]]
File = IO[Any] | int | None
SECONDS_TO_CLEAN_UP = 2
# Reads process groups from a pipe, which ends when Python does, however that dies. Then it does
# what stop() would have done. A stage's own pipe tells it nothing while it skips steps or sorts.
WATCHDOG = f"""
groups=
while read -r group; do groups="-$group $groups"; done
kill -s TERM -- $groups
sleep {SECONDS_TO_CLEAN_UP}
kill -s KILL -- $groups
"""


class PipelineError(RuntimeError):
    """A stage could not start, or failed. Its own message is on standard error."""


def stages_of(command: Command) -> list[list[str]]:
    """The words of each stage. A string is quoted as for a shell, but nothing is expanded."""
    if isinstance(command, str):
        command = split_at_bars(command)
    if not command or any(isinstance(stage, str) or not stage for stage in command):
        raise ValueError("a pipeline is a string, or a list of stages that are lists of words")
    return [[str(word) for word in stage] for stage in command]


def split_at_bars(command: str) -> list[list[str]]:
    """Splits at each unquoted "|". shlex strips quotes, so the source text is checked for them."""
    text = io.StringIO(command)
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    stages: list[list[str]] = [[]]
    start = 0
    for word in words:
        if command[start : text.tell()].strip() == "|":
            stages.append([])
        else:
            stages[-1].append(word)
        start = text.tell()
    return stages


def read_from(command: Command, stdin: File = subprocess.DEVNULL) -> Generator[Record, None, None]:
    """The records that a pipeline writes. Closing or dropping the generator stops it."""
    with contextlib.closing(Pipeline(command, stdin, subprocess.PIPE)) as pipeline:
        try:
            yield from read_named(pipeline.pipe, f"output of {pipeline.names[-1]}")
        except CutShortError:
            pipeline.wait()
            raise
        pipeline.wait()


@contextlib.contextmanager
def write_to(command: Command, stdout: File = None) -> Iterator[Writer]:
    """A writer into a pipeline, which the block's end waits for, and an exception stops."""
    with contextlib.closing(Pipeline(command, subprocess.PIPE, stdout)) as pipeline:
        try:
            with Writer(pipeline.pipe) as writer:
                yield writer
        except BrokenPipeError:
            pipeline.wait()
            raise
        pipeline.wait()


class Pipeline:
    """Running stages, with a pipe to the first or from the last.

    Each stage leads a process group, so that its own children can be stopped with it.
    """

    pipe: IO[bytes]

    def __init__(self, command: Command, stdin: File, stdout: File) -> None:
        stages = stages_of(command)
        self.names = [os.path.basename(words[0]) for words in stages]
        self.processes: list[subprocess.Popen[bytes]] = []
        # Not PR_SET_PDEATHSIG: that spares a stage's children, and fires when a thread ends.
        self.watchdog = subprocess.Popen(
            ["/bin/sh", "-c", WATCHDOG, "trainpipe-watchdog"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self.watchdog.stdin
        self.stop = weakref.finalize(self, stop, self.processes, self.watchdog)
        for place, words in enumerate(stages, 1):
            before = self.processes[-1].stdout if self.processes else None
            try:
                process = subprocess.Popen(
                    words,
                    bufsize=0,
                    stdin=before or stdin,
                    stdout=stdout if place == len(stages) else subprocess.PIPE,
                    env={"TRAINPIPE_PROGRESS": "0", **os.environ},  # the terminal is the caller's
                    start_new_session=True,
                )
            except OSError as error:
                self.stop()
                raise PipelineError(f"cannot start {words[0]}: {error.strerror}") from None
            self.processes.append(process)
            self.watchdog.stdin.write(b"%d\n" % process.pid)
            if before:
                before.close()
        pipe = self.processes[0].stdin or self.processes[-1].stdout
        assert pipe
        self.pipe = pipe
        RUNNING.add(self)

    def wait(self) -> None:
        """Closes the pipe and waits for all stages, or for one failure, which it raises."""
        self.pipe.close()
        # SIGPIPE only shows that a later stage had read enough, or failed.
        harmless = {0, -signal.SIGPIPE}
        if all(process.wait() in harmless for process in reversed(self.processes)):
            return
        stopped = [process for process in self.processes if process.poll() is None]
        self.stop()
        failures = []
        for name, process in zip(self.names, self.processes, strict=True):
            status = process.returncode
            if status > 0:
                failures.append(f"{name} exited with status {status}")
            elif status not in harmless and not (process in stopped and status == -signal.SIGTERM):
                failures.append(f"{name} died of signal {-status}")
        raise PipelineError(", then ".join(failures))

    def close(self) -> None:
        self.stop()


def stop(processes: list[subprocess.Popen[bytes]], watchdog: subprocess.Popen[bytes]) -> None:
    # From the last, or a stage could see its input end and complain of that.
    for number in (signal.SIGTERM, signal.SIGKILL):
        for process in reversed(processes):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_CLEAN_UP)
    watchdog.kill()
    watchdog.wait()
    for process in (*processes, watchdog):
        for pipe in filter(None, (process.stdin, process.stdout)):
            pipe.close()


def disown() -> None:
    """A forked child, such as a DataLoader's worker, must not stop a pipeline or hold it open."""
    for pipeline in RUNNING:
        pipeline.stop.detach()
        for pipe in filter(None, (pipeline.pipe, pipeline.watchdog.stdin)):
            pipe.close()


RUNNING: weakref.WeakSet[Pipeline] = weakref.WeakSet()
os.register_at_fork(after_in_child=disown)
