"""The rows of Arrow batches, as documents."""

import itertools
import re
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import doc_fields
from .arrays import Array, Tensors
from .documents import PER_DOCUMENT, PER_TOKEN, DocumentError, document_of, offsets_of
from .packed_rows import MARKS, unpack
from .stream import Writer

LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)

# lib/format/line_parse.c has the same rule.
LIKE_MASK_OR_BOUNDARIES = re.compile(
    ".*(mask|cu_seq).*|.*labels|seq_lengths|position_ids|seq_?lens|doc_lens|seq_idx|seq_start_id"
    "|sequence_ids?|document_ids|segment_ids|input_pos|lengths"
)


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return any(test(kind) for test in tests)


def is_number_list(kind: pa.DataType) -> bool:
    return isinstance(kind, LISTS) and is_number(kind.value_type)


def is_scalar(kind: pa.DataType) -> bool:
    """Whether a document field can hold it. Dates and decimals become text."""
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    tests = (is_text, is_number, pa.types.is_temporal, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def type_of(schema: pa.Schema, name: str, advice: str = "") -> pa.DataType:
    if schema.names.count(name) != 1:
        fault = "more than one" if name in schema.names else "no"
        columns = ", ".join(schema.names)
        raise ValueError(f"{fault} column {name}; the columns are {columns}{advice}")
    return schema.field(name).type


def group_columns(schema: pa.Schema) -> list[str]:
    """The fields of groups are read unasked, as in JSON lines."""
    types = dict(zip(schema.names, schema.types, strict=True))
    numbered = "choice" in types and pa.types.is_integer(types["choice"])
    return (
        ["group", "choice"] if numbered and "group" in types and is_scalar(types["group"]) else []
    )


def refuse_null(name: str, column: pa.Array) -> None:
    if column.null_count:
        raise DocumentError(int(nulls(column).argmax()), f"{name} is null")


def nulls(column: pa.Array) -> Array:
    return to_numpy(column.is_null())


def to_numpy(values: pa.Array) -> Array:
    """The numbers of an array without nulls. pyarrow's to_numpy would import pandas."""
    if not len(values):
        return np.empty(0, "int64" if values.type == pa.null() else values.type.to_pandas_dtype())
    if values.type == pa.bool_():
        return to_numpy(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


class Documents:
    """Writes a document for each row, or several for a packed row."""

    def __init__(self, field: str, keep: list[str], out: IO[bytes]) -> None:
        self.field, self.keep, self.writer = field, keep, Writer(out)
        self.doc_field_names: list[str] = []  # the kept columns of scalars in the current file

    def columns(self, schema: pa.Schema) -> list[str]:
        texts = [column.name for column in schema if is_text(column.type)]
        if self.field in texts or (texts and not any(isinstance(t, LISTS) for t in schema.types)):
            raise ValueError(f"holds text ({', '.join(texts)}), not token ids; use tok-encode")
        known = [name for name in PER_TOKEN[1:] if name in schema.names]
        weights = type_of(schema, "loss_weights") if "loss_weights" in known else pa.null()
        if not is_number_list(weights) and weights != pa.null():
            warnings.warn('"loss_weights" is ignored, as it is not lists of numbers', stacklevel=1)
            known.remove("loss_weights")
        known += [c.name for c in schema if c.name in MARKS and is_number_list(c.type)]
        keep = [*self.keep, *group_columns(schema)]
        types = {name: type_of(schema, name) for name in (self.field, *known, *keep)}
        kept = set(keep) - {self.field, "meta", *PER_TOKEN, *PER_DOCUMENT}
        self.doc_field_names = [name for name in kept if is_scalar(types[name])]
        for name, kind in types.items():
            if name in (*PER_DOCUMENT, *self.doc_field_names):
                continue
            if not is_number_list(kind) and kind != pa.null():
                other = ", nor strings, numbers or booleans" if name in kept else ""
                raise ValueError(f"{name} holds {kind}, not lists of numbers{other}")
        for column in schema:
            unread = column.name not in types and isinstance(column.type, LISTS)
            if unread and LIKE_MASK_OR_BOUNDARIES.fullmatch(column.name):
                warnings.warn(
                    f'"{column.name}" is ignored; labels or loss_mask say which tokens take a '
                    "loss, and a flat list seq_lengths or position_ids divides a packed row",
                    stacklevel=1,
                )
        return list(
            dict.fromkeys([*types, *(name for name in PER_DOCUMENT if name in schema.names)])
        )

    def write(self, batch: pa.RecordBatch) -> None:
        refuse_null(self.field, batch[self.field])
        for name in set(PER_DOCUMENT).intersection(batch.schema.names):
            batch = batch.set_column(
                batch.schema.names.index(name), name, counts(name, batch[name])
            )
        fields = fields_of(batch.select(self.doc_field_names)) if self.doc_field_names else None
        batch = batch.drop_columns(self.doc_field_names)
        for first, last in runs(batch):
            rows = batch.slice(first, last - first)
            try:
                self.writer.write_documents(self.tensors(rows, fields and fields[first:last]))
            except DocumentError as error:
                raise DocumentError(first + error.place, error.cause) from None

    def tensors(self, rows: pa.RecordBatch, fields: list[dict[str, Any]] | None) -> Tensors:
        lengths = to_numpy(rows[self.field].value_lengths())
        docs = {"offsets": offsets_of(lengths)}
        if fields:
            docs[doc_fields.NAME] = doc_fields.objects(fields)
        seq_lengths = None
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            if column.null_count:
                continue
            if name in PER_DOCUMENT:
                docs[name] = to_numpy(column)
                continue
            sizes, values = to_numpy(column.value_lengths()), column.flatten()
            if values.null_count:
                place = document_of(offsets_of(sizes), int(nulls(values).argmax()))
                raise DocumentError(place, f"{name} holds a null")
            if name == "seq_lengths" and name not in (self.field, *self.keep):
                seq_lengths = to_numpy(values), offsets_of(sizes)
            elif (uneven := sizes != lengths).any():
                raise DocumentError(int(uneven.argmax()), f"{name} is not as long as {self.field}")
            else:
                docs["input_ids" if name == self.field else name] = to_numpy(values)
        docs = unpack(docs, seq_lengths)
        if "position_ids" not in self.keep:
            docs.pop("position_ids", None)
        return docs

    def finish(self) -> None:
        self.writer.finish()


def fields_of(rows: pa.RecordBatch) -> list[dict[str, Any]]:
    return [
        {name: v if v is None or isinstance(v, int | float) else str(v) for name, v in row.items()}
        for row in rows.to_pylist()
    ]


def counts(name: str, column: pa.Array) -> pa.Array:
    """Nulls in place of all but whole numbers from 0: datasets name documents in many ways."""
    kept = pa.nulls(len(column))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        whole = column.cast(pa.int64(), safe=False)
        exact = pc.equal(whole.cast(column.type, safe=False), column)
        usable = pc.and_(exact, pc.greater_equal(whole, 0))
        kept = pc.if_else(usable, whole, kept)
    if kept.null_count > column.null_count:
        warnings.warn(f"{name} is ignored where it is not a whole number from 0 up", stacklevel=1)
    return kept


def runs(batch: pa.RecordBatch) -> Iterator[tuple[int, int]]:
    """Ranges of rows with the same fields, since a null means that a row lacks the field."""
    edges = {0, len(batch)}
    for column in batch.columns:
        if column.null_count:
            edges.update((np.flatnonzero(np.diff(nulls(column))) + 1).tolist())
    return itertools.pairwise(sorted(edges))
