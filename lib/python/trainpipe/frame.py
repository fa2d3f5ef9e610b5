"""One frame of trainpipe-stream(5): a safetensors file with a checksum, a number and a kind."""

import json
import os
import zlib
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors

from .arrays import DTYPE_NAMES, DTYPES, Array, Tensors

OPENING = b'{"__metadata__":{"trainpipe":"1","crc32":"'
CRC = slice(50, 58)
MAX_HEADER = 100_000_000
MAX_DEPTH = 64
MAX_DIMENSIONS = 8
READ_SIZE = 1 << 24


class StreamError(ValueError):
    """Data that breaks the rules of trainpipe-stream(5)."""


class CutShortError(StreamError):
    """The input stopped early, as it does when its writer fails."""


class Record(NamedTuple):
    tensors: Tensors
    meta: dict[str, Any]
    kind: str = "tensors"


def meta_text(meta: Mapping[str, Any] | None) -> str:
    return json.dumps(
        dict(sorted((meta or {}).items())),
        ensure_ascii=False,
        allow_nan=False,
        separators=(",", ":"),
        default=lambda value: value.tolist(),  # the scalars and arrays of NumPy and torch
    )


def encode(number: int, kind: str, tensors: Tensors, meta: str | None) -> list[memoryview]:
    """The parts of a frame, which borrow the tensors. The end frame has no meta."""
    metadata = {"trainpipe": "1", "crc32": "0" * 8, "frame": str(number), "kind": kind}
    header: dict[str, Any] = {"__metadata__": metadata | ({"meta": meta} if meta else {})}
    data, size = [], 0
    for name, array in sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0])):
        if name in header:
            raise StreamError(f"a tensor cannot be named {name}")
        if array.dtype not in DTYPE_NAMES:
            raise StreamError(f"{name} has the type {array.dtype}, which a stream cannot hold")
        check_dimensions(name, array.ndim)
        span = [size, size := size + array.nbytes]
        header[name] = {
            "dtype": DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": span,
        }
        data.append(array.reshape(-1).view(np.uint8).data)
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > MAX_HEADER:
        raise StreamError(f"the header would take {len(text)} bytes; the limit is {MAX_HEADER}")
    head = bytearray(len(text).to_bytes(8, "little") + text)
    head[CRC] = checksum(head, *data)
    return [memoryview(head), *data]


def decode(file: IO[bytes]) -> tuple[str | None, Record] | None:
    """The next frame as (number, record), or None at the end. Plain safetensors has no number."""
    start = b"".join(take(file, 9))
    if not start:
        return None
    length = int.from_bytes(start[:8], "little")
    if len(start) == 9 and (not 2 <= length <= MAX_HEADER or start[8:] != b"{"):
        raise StreamError("not a tensor stream; tensor-cat makes one of JSON lines, gzip or zstd")
    head = complete(file, start, max(8 + length, 9))
    metadata, size = parse_header(head[8:])
    limit = int(os.environ.get("TRAINPIPE_MAX_RECORD") or 0)
    limit = limit if 0 < limit < 1 << 30 else max(limit, 16 << 30)
    if len(head) + size > limit and not file.seekable():
        raise StreamError(f"its size is over {limit} bytes; TRAINPIPE_MAX_RECORD raises the limit")
    data = complete(file, head, len(head) + size)

    number, kind = None, "tensors"
    if "trainpipe" in metadata or metadata.keys() >= {"crc32", "frame", "kind"}:
        verify(metadata, data)
        number, kind = metadata["frame"], metadata["kind"]
    return number, Record(load(data), parse_meta(metadata.get("meta", "{}")), kind)


def take(file: IO[bytes], size: int) -> list[bytes]:
    """Up to size bytes. Memory grows as they arrive, whatever a header claims."""
    parts = []
    while size and (part := file.read(min(size, READ_SIZE))):
        parts.append(part)
        size -= len(part)
    return parts


def complete(file: IO[bytes], start: bytes, size: int) -> bytes:
    data = b"".join([start, *take(file, size - len(start))])
    if len(data) < size:
        raise CutShortError(f"cut short after {len(data)} bytes")
    return data


def parse_object(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StreamError(f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise StreamError(f"{what} is not a JSON object")
    return value


def parse_meta(text: str) -> dict[str, Any]:
    meta = parse_object(text, "meta")
    level: list[Any] = [meta]
    for _ in range(MAX_DEPTH):
        inner = (item for box in level for item in (box.values() if type(box) is dict else box))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return {key: value for key, value in meta.items() if value is not None}
    raise StreamError(f"meta is nested more than {MAX_DEPTH} deep")


def parse_header(text: bytes) -> tuple[dict[str, str], int]:
    """The metadata, and the size of the data. The safetensors library checks the rest later."""
    header = parse_object(text, "the header")
    metadata = header.pop("__metadata__", None) or {}
    if not isinstance(metadata, dict) or not all(
        isinstance(value, str) for value in metadata.values()
    ):
        raise StreamError("__metadata__ must hold only strings")
    try:
        size = max([0, *(int(entry["data_offsets"][1]) for entry in header.values())])
    except (LookupError, TypeError, ValueError, OverflowError):
        raise StreamError("a tensor lacks valid data_offsets") from None
    return metadata, size


def checksum(*parts: bytes | bytearray | memoryview) -> bytes:
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return b"%08x" % crc


def verify(metadata: dict[str, str], data: bytes) -> None:
    if metadata.get("trainpipe", "1") != "1":
        raise StreamError(f"unknown version {metadata['trainpipe']!r} of the format")
    if not data.startswith(OPENING, 8):
        raise StreamError("the header does not begin as a frame's must")
    if data[CRC] != checksum(data[: CRC.start], b"0" * 8, memoryview(data)[CRC.stop :]):
        raise StreamError("wrong checksum: the data is damaged")
    if "frame" not in metadata:
        raise StreamError("it has no number")
    if metadata.get("kind") not in ("tensors", "documents", "end"):
        raise StreamError(f"unknown kind {metadata.get('kind')!r}")


def check_dimensions(name: str, count: int) -> None:
    if count > MAX_DIMENSIONS:
        raise StreamError(f"{name} has {count} dimensions; the limit is {MAX_DIMENSIONS}")


def load(data: bytes) -> Tensors:
    try:
        entries = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise StreamError(f"not valid safetensors: {error}") from None
    return {name: to_array(name, entry) for name, entry in sorted(entries)}


def to_array(name: str, entry: dict[str, Any]) -> Array:
    if entry["dtype"] not in DTYPES:
        raise StreamError(f"{name} has the unknown type {entry['dtype']}")
    check_dimensions(name, len(entry["shape"]))
    return np.frombuffer(entry["data"], DTYPES[entry["dtype"]]).reshape(entry["shape"])
