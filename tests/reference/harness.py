"""Run one check: harness.py MODULE FUNCTION [ARGUMENT]...

The tools are on PATH, and the working folder is the check's own.
"""

import importlib
import json
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

Record = dict[str, Any]
PATIENCE = 60  # seconds; only turns a hang into a failure


def attempt(command: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    words = command.split()
    return subprocess.run(words, input=stdin, capture_output=True, timeout=PATIENCE, check=False)


def run(command: str, stdin: bytes = b"") -> bytes:
    done = attempt(command, stdin)
    assert done.returncode == 0, f"{command}: exit {done.returncode}: {done.stderr.decode()}"
    return done.stdout


def refuses(command: str, stdin: bytes, message: str) -> None:
    done = attempt(command, stdin)
    said = done.stderr.decode(errors="replace")
    assert done.returncode == 1, f"{command}: exit {done.returncode} on {stdin!r:.900}: {said}"
    assert said.startswith(command.split()[0] + ": ") and message in said, f"{command}: {said}"
    assert said.count("\n") == 1, said


def to_lines(records: Iterable[Any]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def from_lines(text: bytes) -> list[Record]:
    return [json.loads(line) for line in text.splitlines()]


def flags(options: Record) -> str:
    """{"max_tokens": 8, "drop_last": True} is "--max-tokens 8 --drop-last"."""
    return " ".join(
        f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}")
        for name, value in options.items()
    )


def same(got: Any, want: Any, where: str) -> None:
    if isinstance(got, dict) and isinstance(want, dict):
        for key in sorted({*got, *want}):
            same(got.get(key), want.get(key), f"{where}: {key}")
    assert got == want, f"{where}\n got {got!r:.900}\nwant {want!r:.900}"


if __name__ == "__main__":
    if not __debug__:
        sys.exit("the checks are assertions; unset PYTHONOPTIMIZE")
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
