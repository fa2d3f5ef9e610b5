"""The tools as processes: with open pipes, closed ones and terminals."""

import json
import os
import pty
import select
import signal
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import stream
from harness import PATIENCE, run, same


def prompt(path: str, command: str) -> None:
    """While its input stays open, the tool passes on all but the end frame of its output."""
    data = Path(path).read_bytes()
    want = run(command, data)
    if "--json" not in command:
        want = want[: want.rindex(stream.OPENING) - 8]
    assert want
    squeezer = zlib.compressobj(wbits=31)
    for sent in data, squeezer.compress(data) + squeezer.flush(zlib.Z_SYNC_FLUSH):
        with Popen(command.split(), stdin=PIPE, stdout=PIPE, bufsize=0) as tool:
            assert tool.stdin and tool.stdout
            tool.stdin.write(sent)
            got = b""
            while len(got) < len(want) and select.select([tool.stdout], [], [], PATIENCE)[0]:
                got += (more := tool.stdout.read(len(want) - len(got)))
                assert more, f"{command} has ended"
            tool.kill()
        same(got, want, command)


def closed_pipe(path: str, command: str) -> None:
    for ignored in False, True:  # Python ignores SIGPIPE, and can leave it so in a child
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run(
            [*command.split(), path],
            stdout=writer,
            stderr=PIPE,
            restore_signals=not ignored,
            timeout=PATIENCE,
            check=False,
        )
        same((done.returncode, done.stderr), (-signal.SIGPIPE, b""), command)


def drain(terminal: int) -> bytes:
    text = b""
    with suppress(OSError):  # how Linux says that the other side has closed
        while more := os.read(terminal, 4096):
            text += more
    return text


def terminal_output() -> None:
    terminal, side = pty.openpty()
    subprocess.run(["tensor-cat"], input=b"[5,6]\n", stdout=side, timeout=PATIENCE, check=True)
    os.close(side)
    same(json.loads(drain(terminal))["input_ids"], [5, 6], "on a terminal")


def progress() -> None:
    """Three tools are fed alike, until the one that should has shown its progress twice."""
    (loud, loud_side), (quiet, quiet_side) = pty.openpty(), pty.openpty()
    command = ["pack-collate", "--max-tokens", "8"]
    tools = [
        Popen(command + more, stdin=PIPE, stdout=DEVNULL, stderr=stderr, bufsize=0)
        for more, stderr in [([], PIPE), (["--quiet"], quiet_side), ([], loud_side)]
    ]
    os.close(loud_side)
    os.close(quiet_side)
    shown = b""
    for _ in range(PATIENCE * 20):
        for tool in tools:
            assert tool.stdin
            tool.stdin.write(b"[1,2,3]\n" * 100)
        if select.select([loud], [], [], 0.05)[0]:
            shown += os.read(loud, 4096)
        if shown.count(b"\rpack-collate: ") >= 2:
            break
    piped, _, _ = [tool.communicate(timeout=PATIENCE)[1] for tool in tools]
    shown += drain(loud)
    same([tool.returncode for tool in tools], [0, 0, 0], "status")
    assert b"\rpack-collate: " in shown and shown.endswith(b"\r\033[K"), shown
    same((piped, drain(quiet)), (b"", b""), "in a pipe, and with --quiet")
