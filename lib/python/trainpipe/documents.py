"""Many documents in one set of tensors: checking them, slicing them, gathering them into frames."""

from collections.abc import Iterable, Iterator

import numpy as np

from . import doc_fields
from .arrays import BF16, Array, Tensors, to_float32
from .frame import Record, StreamError

MASKS = ("loss_mask", "completion_mask", "assistant_masks", "special_tokens_mask", "attention_mask")
PER_TOKEN = ("input_ids", "labels", "token_type_ids", "loss_weights", *MASKS)
PER_DOCUMENT = ("bytes", "doc_id")
NO_LOSS = -100
FULL_FRAME = 65_536
NO_FIELDS = doc_fields.to_line({})


class DocumentError(StreamError):
    """A fault in one document, which has this place among those given."""

    def __init__(self, place: int, cause: str) -> None:
        super().__init__(place, cause)
        self.place, self.cause = place, cause

    def __str__(self) -> str:
        return f"document {self.place}: {self.cause}"


def is_per_document(name: str, values: Array) -> bool:
    return name in PER_DOCUMENT or doc_fields.are_fields(name, values)


def validate(tensors: Tensors) -> Tensors:
    """Checks every value, gives known fields their types, and applies attention_mask."""
    ids, offsets = tensors.get("input_ids"), tensors.get("offsets")
    if ids is None or offsets is None or ids.ndim != 1 or offsets.ndim != 1 or not offsets.size:
        raise StreamError("documents need 1-D input_ids and offsets")
    rising = offsets.dtype.kind in "iu" and (offsets[:-1] <= offsets[1:]).all()
    if not rising or offsets[0] != 0 or offsets[-1] != len(ids):
        raise StreamError("offsets must rise from 0 to the length of input_ids")

    offsets = offsets.astype(np.int64, copy=False)
    docs = {"offsets": offsets}
    for name, values in tensors.items():
        if name in PER_DOCUMENT:
            docs[name] = whole_numbers(name, values, np.arange(len(offsets)))
        elif doc_fields.are_fields(name, values):
            docs[name] = doc_fields.to_dicts(values, len(offsets) - 1)
        elif name == "loss_weights":
            docs[name] = loss_weights(values, offsets)
        elif name in PER_TOKEN:
            docs[name] = whole_numbers(name, values, offsets)
        elif name != "offsets" and values.shape == ids.shape:
            docs[name] = values

    real = docs.pop("attention_mask", None)
    if real is not None and not real.all():
        docs |= {
            name: values[real]
            for name, values in docs.items()
            if name != "offsets" and not is_per_document(name, values)
        }
        docs["offsets"] = offsets_of(real)[offsets]
    return docs


def whole_numbers(name: str, values: Array, offsets: Array) -> Array:
    """A known field in its own type. offsets says which document each value belongs to."""
    dtype = "bool" if name in MASKS else "int64" if name in PER_DOCUMENT else "int32"
    if values.shape != (offsets[-1],) or values.dtype.kind not in "iuf" + "b" * (name in MASKS):
        raise StreamError(f"{name} must be a list of {offsets[-1]} numbers")
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype, copy=False)
    bad = cast < 0
    if name == "labels":
        bad &= cast != NO_LOSS
    if cast is not values:
        bad |= cast != values
    if bad.any():
        at = int(bad.argmax())
        wanted = "0 or 1" if name in MASKS else f"a whole number from 0 to {np.iinfo(dtype).max}"
        wanted += f", or {NO_LOSS}" if name == "labels" else ""
        raise DocumentError(document_of(offsets, at), f"{name} holds {values[at]}, not {wanted}")
    return cast


def loss_weights(values: Array, offsets: Array) -> Array:
    if values.shape != (offsets[-1],) or not (values.dtype.kind in "iufb" or values.dtype == BF16):
        raise StreamError(f"loss_weights must be a list of {offsets[-1]} numbers")
    with np.errstate(over="ignore"):
        weights = to_float32(values)
    if not (finite := np.isfinite(weights)).all():
        at = int(finite.argmin())
        cause = f"loss_weights holds {values[at]}, not a finite number that float32 can hold"
        raise DocumentError(document_of(offsets, at), cause)
    return weights


def offsets_of(lengths: Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def document_of(offsets: Array, token: int) -> int:
    return int(np.searchsorted(offsets, token, "right")) - 1


def cut(docs: Tensors, first: int, last: int) -> Tensors:
    """Views of the fields of documents first to last - 1, without offsets."""
    tokens = slice(docs["offsets"][first], docs["offsets"][last])
    return {
        name: values[first:last] if is_per_document(name, values) else values[tokens]
        for name, values in docs.items()
        if name != "offsets"
    }


def each_document(records: Iterable[Record]) -> Iterator[Record]:
    """A record for each document, in which bytes, doc_id and doc_fields are scalars."""
    for docs, meta, kind in records:
        if kind != "documents":
            raise StreamError("expected documents, but found a batch or other tensors")
        for place in range(len(docs["offsets"]) - 1):
            one = cut(docs, place, place + 1)
            one |= {name: v.reshape(()) for name, v in one.items() if is_per_document(name, v)}
            yield Record(one, meta, kind)


class Collector:
    """Gathers validated documents into the frames that the C tools would make of them."""

    def __init__(self) -> None:
        self.parts: list[Tensors] = []
        self.field_lines: list[bytes] = []  # one for each document
        self.types: dict[str, object] = {}
        self.meta = ""
        self.tokens = self.count = 0

    def add(self, docs: Tensors, meta: str) -> Iterator[tuple[Tensors, str]]:
        """Yields the frames that are complete, and keeps a copy of the rest."""
        lines = [NO_FIELDS] * (len(docs["offsets"]) - 1)
        if doc_fields.NAME in docs and docs[doc_fields.NAME].dtype == object:
            docs = docs.copy()
            lines = [doc_fields.to_line(fields) for fields in docs.pop(doc_fields.NAME)]
        types: dict[str, object] = {name: values.dtype for name, values in docs.items()}
        if (types, meta) != (self.types, self.meta):
            yield from self.flush()
            self.types, self.meta = types, meta
        offsets, first = docs["offsets"], 0
        while first < len(offsets) - 1:
            filling = int(np.searchsorted(offsets, offsets[first] + FULL_FRAME - self.tokens))
            last = min(filling, first + FULL_FRAME - self.count, len(offsets) - 1)
            part = {name: values.copy() for name, values in cut(docs, first, last).items()}
            self.parts.append(part | {"offsets": np.diff(offsets[first : last + 1])})
            self.field_lines += lines[first:last]
            self.tokens += len(part["input_ids"])
            self.count += last - first
            if max(self.tokens, self.count) >= FULL_FRAME:
                yield from self.flush()
            first = last

    def flush(self) -> Iterator[tuple[Tensors, str]]:
        parts, self.parts, self.tokens, self.count = self.parts, [], 0, 0
        lines, self.field_lines = self.field_lines, []
        if parts:
            docs = {name: np.concatenate([part[name] for part in parts]) for name in self.types}
            if lines.count(NO_FIELDS) < len(lines):
                docs[doc_fields.NAME] = doc_fields.to_tensor(lines)
            yield docs | {"offsets": offsets_of(docs["offsets"])}, self.meta
