"""Small compressed files that unpack to far more than the tool is allowed to hold."""

import json
import os
import zlib
from functools import cache
from pathlib import Path

from harness import attempt, run, same

ENDLESS = 17_000  # MiB: more than any limit
SQUEEZERS = "gzip", "zstd"


@cache
def packed(squeezer: str, data: bytes) -> bytes:
    return zlib.compress(data, wbits=31) if squeezer == "gzip" else run("zstd", data)


def explode(
    command: str,
    start: bytes,
    unit: bytes,
    message: str,
    squeezer: str = "zstd",
    size: int = ENDLESS,
    memory: int = 200,
) -> None:
    """start, then size MiB of units, in memory MiB. With no message, the tool must succeed."""
    filler = packed(squeezer, unit * (2**20 // len(unit)))
    Path("bomb").write_bytes(packed(squeezer, start) + filler * size)
    cap = "" if os.environ.get("TRAINPIPE_SANITIZED") else f"--as={memory << 20}"
    done = attempt(f"prlimit --cpu=30 {cap} {command} --threads 2 -o out bomb")
    where = f"{command} on {start!r} and {unit!r} in {squeezer}: {done.stderr.decode()}"
    same((done.returncode, os.path.exists("out")), (1, False) if message else (0, True), where)
    assert message in done.stderr.decode(), where
    Path("out").unlink(missing_ok=True)


def header(size: int, text: bytes) -> bytes:
    return size.to_bytes(8, "little") + text


def announcing(size: int) -> bytes:
    text = json.dumps({"x": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
    return header(len(text), text.encode())


def blank_lines() -> None:
    explode("tensor-cat --json", b"[1]\n", b" " * 255 + b"\n", "", size=250)
    os.environ["TRAINPIPE_MAX_RECORD"] = "300000"
    for squeezer in SQUEEZERS:
        for start in b"\n", b'{"text":"a"}\n', b">a\nMK\n", b"@a\nMK\n+\n", b"title\n":
            explode("tok-encode --tokenizer esm2", start, b"\n", "limit of 300000", squeezer, 999)
        explode("val-eval --merge", b"\n", b" \r\n", "limit of 300000", squeezer, 999)


def long_records() -> None:
    os.environ["TRAINPIPE_MAX_RECORD"] = "3000000"
    for squeezer in SQUEEZERS:
        for command, start, unit in [
            ("pack-collate --max-tokens 8", b"[1", b",1"),
            ("doc-mix", b"[1", b" "),
            ("tok-encode --tokenizer bytes", b'{"text":"', b"a"),
            ("tok-encode --tokenizer bytes", b">a\n", b"ACGTACG\n"),
            ("tensor-cat --raw-dtype uint16 --eos-id 0", b"\1\0", b"\1\0"),
            ("cp-shard --cp-size 2", announcing(3_000_000), b"\0"),
        ]:
            explode(command, start, unit, "limit of 3000000", squeezer, 999)


def default_limits() -> None:
    explode("tensor-cat", b"[1", b" ", f"limit of {2**30}", memory=2048)
    for squeezer in SQUEEZERS:
        explode("tensor-cat", announcing(2**34), b"\0", f"limit of {2**34}", squeezer)
        explode("tensor-cat", announcing(2**34 - 999), b"\0", "out of memory", squeezer, memory=64)


def headers() -> None:
    explode("tensor-cat", header(10**8, b"{}"), b" ", "frame 1: ", size=96, memory=400)
    explode("tensor-cat", header(10**8 + 1, b"{}"), b" ", "100 MB")
    for command, start, unit in [
        ("tensor-cat", header(2**20, b'{"a":'), b"["),
        ("tensor-cat", b'{"input_ids":[1],"a":', b"["),
        ("tok-encode --tokenizer bytes", b'{"text":"a","a":', b'{"a":'),
    ]:
        explode(command, start, unit, "limit of 64", size=2)
