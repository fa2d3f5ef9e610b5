"""Document fields: a dict for each document in memory, and a JSON line for each in a frame."""

import json
import re
from typing import Any

import numpy as np

from .arrays import Array
from .frame import StreamError

NAME = "doc_fields"

# The C tools escape these two characters by number.
ESCAPES = {"\\b": "\\u0008", "\\f": "\\u000c"}

encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def are_fields(name: str, values: Array) -> bool:
    """A flat list of numbers under the name is a per-token field like any other."""
    return name == NAME and (values.dtype == object or values.ndim == 2)


def objects(items: list[Any]) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array


def to_dicts(values: Array, count: int) -> Array:
    """The checked fields of count documents, from dicts or from a frame's tensor."""
    if values.dtype == object:
        if values.shape != (count,):
            raise StreamError(f"{NAME} must have a dict for each of the {count} documents")
        return objects([checked(fields, place) for place, fields in enumerate(values)])
    *lines, rest = values.tobytes().split(b"\n")
    if values.dtype != np.uint8 or rest or len(lines) != count:
        raise StreamError(f"{NAME} must be U8, with a line for each document")
    return objects([checked(parsed(line), place) for place, line in enumerate(lines)])


def parsed(line: bytes) -> object:
    try:
        return json.loads(line.decode())
    except (ValueError, RecursionError):
        return None


def checked(fields: object, place: int) -> dict[str, Any]:
    """A copy, with Python's scalars in place of NumPy's."""
    if isinstance(fields, dict) and all(isinstance(k, str) and "\0" not in k for k in fields):
        copy = {k: v.item() if isinstance(v, np.generic) else v for k, v in fields.items()}
        if all(v is None or isinstance(v, str | int | float) for v in copy.values()):
            return copy
    raise StreamError(
        f"document {place}: its fields are not a JSON object of strings, numbers and booleans"
    )


def to_line(fields: dict[str, Any]) -> bytes:
    text = re.sub(r"\\.", lambda escape: ESCAPES.get(escape[0], escape[0]), encode_json(fields))
    return f"{text}\n".encode()


def to_tensor(lines: list[bytes]) -> Array:
    return np.frombuffer(b"".join(lines), np.uint8).reshape(-1, 1)
