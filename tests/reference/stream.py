"""A second reader and writer of the tensor stream, which share no code with the tools."""

import json
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

OPENING = b'{"__metadata__":{"trainpipe":"1","crc32":"'
CODES = {
    "BOOL": "?",
    "U8": "B",
    "I8": "b",
    "U16": "H",
    "I16": "h",
    "U32": "I",
    "I32": "i",
    "U64": "Q",
    "I64": "q",
    "F16": "e",
    "F32": "f",
    "F64": "d",
    "BF16": "H",
    "F8_E4M3": "B",
    "F8_E5M2": "B",  # as bit patterns
}


def from_bits(dtype: str, bits: int) -> float:
    """The value of a number in one of the formats that `struct` lacks."""
    if dtype == "BF16":
        return float(struct.unpack("<f", struct.pack("<I", bits << 16))[0])
    if dtype == "F8_E5M2":
        return float(struct.unpack("<e", struct.pack("<H", bits << 8))[0])
    exponent, fraction = bits >> 3 & 15, bits & 7
    size = math.ldexp(8 + fraction, exponent - 10) if exponent else math.ldexp(fraction, -9)
    return math.nan if bits & 127 == 127 else -size if bits & 128 else size


@dataclass
class Tensor:
    dtype: str
    shape: list[int]
    data: bytes

    @staticmethod
    def of(dtype: str, values: Sequence[float], shape: list[int] | None = None) -> "Tensor":
        """BF16 takes values, and rounds them towards zero; the F8 types take bit patterns."""
        if dtype == "BF16":
            values = struct.unpack(f"<{2 * len(values)}H", Tensor.of("F32", values).data)[1::2]
        data = struct.pack(f"<{len(values)}{CODES[dtype]}", *values)
        return Tensor(dtype, [len(values)] if shape is None else shape, data)

    def flat(self) -> list[Any]:
        values = struct.unpack(f"<{math.prod(self.shape)}{CODES[self.dtype]}", self.data)
        if self.dtype.startswith(("BF", "F8")):
            return [from_bits(self.dtype, bits) for bits in values]
        return list(values)


@dataclass
class Frame:
    kind: str
    tensors: dict[str, Tensor]
    meta: dict[str, Any]


def checksum(frame: bytes) -> bytes:
    return b"%08x" % zlib.crc32(frame[:50] + b"00000000" + frame[58:])


def safetensors(
    tensors: dict[str, Tensor], keys: dict[str, str] | None = None, offset: int = 0
) -> bytes:
    """One file, with tensors in the order given and data `offset` past a multiple of 64."""
    header: dict[str, Any] = {"__metadata__": keys} if keys else {}
    data = b""
    for name, tensor in tensors.items():
        span = [len(data), len(data) + len(tensor.data)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
        data += tensor.data
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * ((offset - 8 - len(text)) % 64)
    return struct.pack("<Q", len(text)) + text + data


def write(frames: list[Frame], offset: int = 0, keys: dict[str, str] | None = None) -> bytes:
    """A whole stream. `keys` add to the header of each frame, or replace what is there."""
    stream = b""
    for number, frame in enumerate([*frames, Frame("end", {}, {})]):
        own = {"trainpipe": "1", "crc32": "0" * 8, "frame": str(number), "kind": frame.kind}
        own["meta"] = json.dumps(frame.meta)
        raw = safetensors(frame.tensors, own | (keys or {}), offset)
        stream += raw[:50] + checksum(raw) + raw[58:]
    return stream


def read(stream: bytes) -> list[Frame]:
    """The frames before `end`. Asserts all that the format demands of a writer."""
    frames: list[Frame] = []
    while stream:
        start = end = 8 + int.from_bytes(stream[:8], "little")
        assert stream.startswith(OPENING, 8), stream[:60]
        assert start % 64 == 0, f"data starts at {start}"
        header = json.loads(stream[8:start])
        keys = header.pop("__metadata__")
        assert all(isinstance(value, str) for value in keys.values()), keys
        assert keys["frame"] == str(len(frames)), keys
        tensors = {}
        for name in sorted(header, key=lambda n: (-struct.calcsize(CODES[header[n]["dtype"]]), n)):
            dtype, shape = header[name]["dtype"], header[name]["shape"]
            size = math.prod(shape) * struct.calcsize(CODES[dtype])
            assert header[name]["data_offsets"] == [end - start, end - start + size], header
            tensors[name] = Tensor(dtype, shape, stream[end : end + size])
            end += size
        assert stream[50:58] == checksum(stream[:end]), f"checksum of frame {len(frames)}"
        frames.append(Frame(keys["kind"], tensors, json.loads(keys.get("meta", "{}"))))
        stream = stream[end:]
    assert frames.pop().kind == "end"
    assert all(frame.kind in ("documents", "tensors") for frame in frames)
    return frames
