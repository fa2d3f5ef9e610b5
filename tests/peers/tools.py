"""Running the tools, and reading what they write with the official safetensors library."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TRAINPIPE_BIN") or ROOT / "build/bin").resolve()
GPT2 = "openai-community/gpt2"


class Frame(NamedTuple):
    kind: str
    tensors: dict[str, Any]
    raw: bytes


def run(name: str, *arguments: object, stdin: bytes = b"") -> bytes:
    """The output of a tool, which must succeed."""
    command = [str(BIN / name), *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def report(name: str, *arguments: object, stdin: bytes = b"") -> Any:
    """The one JSON line that a tool prints."""
    return json.loads(run(name, *arguments, stdin=stdin))


def torchrun(ranks: int, *arguments: object) -> str:
    """Runs a script on the CPU. It must succeed, and may import the tests. Returns its stderr."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", *map(str, arguments)]
    path = f"{Path(__file__).parent}:{ROOT}/lib/python"
    env = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    ended = subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    return ended.stderr


def to_lines(values: Iterable[object]) -> bytes:
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def from_lines(text: str | bytes) -> list[Any]:
    return [json.loads(line) for line in text.splitlines()]


def json_lines(documents: list[list[int]]) -> bytes:
    return to_lines({"input_ids": ids} for ids in documents)


def frames(stream: bytes) -> list[Frame]:
    found = []
    start = 0
    while start < len(stream):
        data = start + 8 + int.from_bytes(stream[start : start + 8], "little")
        header = json.loads(stream[start + 8 : data])
        kind = header.pop("__metadata__")["kind"]
        end = data + max((entry["data_offsets"][1] for entry in header.values()), default=0)
        found.append(Frame(kind, load(stream[start:end]), stream[start:end]))
        start = end
    return found


def records(stream: bytes) -> list[dict[str, Any]]:
    """The tensors of each frame but `end`."""
    return [frame.tensors for frame in frames(stream) if frame.kind != "end"]


def greedy(documents: list[list[int]], budget: int) -> list[list[list[int]]]:
    """Groups in input order; a document that does not fit opens the next group."""
    groups: list[list[list[int]]] = []
    room = 0
    for ids in documents:
        if len(ids) > room:
            groups.append([])
            room = budget
        groups[-1].append(ids)
        room -= len(ids)
    return groups
