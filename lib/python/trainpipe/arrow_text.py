"""Rows of text as JSON lines."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from .arrow_rows import LISTS, is_text, type_of
from .documents import DocumentError

# A row's values by column, or the reason why it cannot be read.
Row = dict[str, Any] | str


class Text:
    """Writes a JSON line for each row.

    With report_faults, a bad row becomes a JSON string that gives the reason, and is no error:
    tok-encode, which reads that, decides whether to go on.
    """

    def __init__(self, field: str, keep: list[str], out: IO[bytes], report_faults: bool) -> None:
        self.field, self.keep, self.out, self.report_faults = field, keep, out, report_faults
        self.encode = json.JSONEncoder(
            ensure_ascii=False, separators=(",", ":"), default=str
        ).encode

    def columns(self, schema: pa.Schema) -> list[str]:
        types = {self.field: type_of(schema, self.field, "; --field names the one with the text")}
        types |= {name: type_of(schema, name) for name in self.keep}
        if not is_text(types[self.field]) and types[self.field] != pa.null():
            raise ValueError(f"{self.field} holds {types[self.field]}, not text; see --field")
        self.refuse_kept_bytes(types)
        return list(types)

    def refuse_kept_bytes(self, types: dict[str, pa.DataType]) -> None:
        for name in self.keep:
            if pa.types.is_binary(types[name]) or pa.types.is_large_binary(types[name]):
                raise ValueError(f"{name} holds bytes, which JSON has no form for")

    def checked(self, row: dict[str, Any]) -> Row:
        return f"{self.field} is null" if row[self.field] is None else row

    def write(self, batch: pa.RecordBatch) -> None:
        try:
            rows = batch.to_pylist()
        except UnicodeDecodeError:
            rows = one_by_one(batch)
        self.write_rows(rows)

    def write_rows(self, rows: Iterable[Row]) -> None:
        for place, given in enumerate(rows):
            row = self.checked(given) if isinstance(given, dict) else given
            if isinstance(row, str) and not self.report_faults:
                raise DocumentError(place, row)
            self.out.write(f"{self.encode(row)}\n".encode())
        self.out.flush()

    def finish(self) -> None:
        """JSON lines have no end mark."""


class Columns(Text):
    """Writes those of the wanted columns that a file has, which may hold lists and structs."""

    def __init__(
        self, wanted: list[str], keep: list[str], out: IO[bytes], report_faults: bool
    ) -> None:
        super().__init__(wanted[0], keep, out, report_faults)
        self.wanted = wanted
        self.types: dict[str, pa.DataType] = {}

    def columns(self, schema: pa.Schema) -> list[str]:
        present = [name for name in self.wanted if name in schema.names] or self.wanted[:1]
        self.types = {name: type_of(schema, name) for name in (*present, *self.keep)}
        self.refuse_kept_bytes(self.types)
        return list(self.types)

    def checked(self, row: dict[str, Any]) -> Row:
        return {name: as_json(value, self.types[name]) for name, value in row.items()}


def as_json(value: Any, kind: pa.DataType) -> Any:
    """The value as it was before Arrow stored it.

    Arrow gives every struct of a column the keys of all, with nulls; those are left out.
    """
    if value is None:
        return None
    if isinstance(kind, pa.StructType):
        members = zip(kind, value.values(), strict=False)
        return {key.name: as_json(item, key.type) for key, item in members if item is not None}
    if isinstance(kind, pa.MapType):
        return {str(key): as_json(item, kind.item_type) for key, item in value}
    if isinstance(kind, LISTS):
        return [as_json(item, kind.value_type) for item in value]
    if getattr(kind, "extension_name", None) == "arrow.json":
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def one_by_one(batch: pa.RecordBatch) -> Iterator[Row]:
    for place in range(len(batch)):
        try:
            yield from batch.slice(place, 1).to_pylist()
        except UnicodeDecodeError:
            yield "the text is not UTF-8"
