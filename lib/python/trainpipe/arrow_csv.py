"""The rows of CSV and TSV tables, in which every cell is text.

The csv module reads them. pyarrow's reader accepts a quote that is never closed, and so a file
that is cut short; it also cannot take a row that is longer than its block.
"""

import csv
import gzip
import io
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from .arrow_text import Row

DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}  # in the order in which they are tried
LONGEST_CELL = 1 << 30
LONGEST_TITLE = 100  # in lines


def table_format(path: Path) -> str | None:
    """csv or tsv, if the name says so."""
    ending = Path(path.stem if path.suffix in (".gz", ".zst") else path).suffix[1:].lower()
    return ending if ending in DELIMITERS else None


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """The lines of a file from its start, with their ends and without byte-order marks."""
    file.seek(0)
    magic = file.read(4)
    file.seek(0)
    data: Any = file
    if magic.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=file)
    elif magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # or a skippable frame
        data = pa.CompressedInputStream(KeepOpen(file), "zstd")
    data = ZeroRunCheck(data)
    yield from io.TextIOWrapper(data, "utf-8-sig", "surrogateescape", newline="")


class KeepOpen(io.BufferedIOBase):
    """Reads a file, and leaves it open."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return self.file.read(-1 if size is None else size)


class ZeroRunCheck(KeepOpen):
    """Fails at a run of zeros, which a crash or a broken download leaves in place of rows."""

    def read1(self, size: int = -1) -> bytes:
        data = self.read(size)
        if b"\0" in data and bytes(8) in data:
            raise ValueError("there is a run of zero bytes among the rows; the file is damaged")
        return data


def names_of(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in cells]


def is_blank(cells: list[str]) -> bool:
    """An empty line, or a spreadsheet's empty row. A lone "" is an empty text."""
    return cells != [""] and not any(cell.strip() for cell in cells)


class Table:
    """A table's header, and how its cells are written."""

    def __init__(self, file: IO[bytes], name: str, kind: str, field: str) -> None:
        self.file, self.name = file, name
        self.header_line, header = 0, ""
        for self.header_line, header in enumerate(lines_of(file), 1):
            # Excel may name its delimiter in a line of its own.
            if header.strip(",;| \t\r\n") and not header.startswith("sep="):
                break
        else:
            raise ValueError("the table has no header")
        splits = {
            delimiter: names_of(next(csv.reader([header], **spacing(header, delimiter))))
            for delimiter in DELIMITERS[kind]
        }
        delimiter = max(splits, key=lambda d: (field in splits[d], len(splits[d]) > 1))
        self.names, self.dialect = splits[delimiter], spacing(header, delimiter)
        self.crlf = header.endswith("\r\n")
        if delimiter == "\t" and field in self.names and self.has_no_quoting():
            self.dialect["quoting"] = csv.QUOTE_NONE
            self.warn("its quotes are read as ordinary characters, since not all enclose a cell")

    def warn(self, message: str) -> None:
        warnings.warn(f"{self.name}: {message}", stacklevel=1)

    def body(self) -> Iterator[str]:
        return itertools.islice(lines_of(self.file), self.header_line, None)

    def advice(self, field: str) -> str:
        """What to do about a header that lacks the field."""
        for name in self.names:
            if name.lower() == field.lower():
                return f"say --field {name}"
        usual = "--field names a column, and --lines reads a list that has no header"
        lines = itertools.islice(self.body(), LONGEST_TITLE)
        for number, line in enumerate(lines, self.header_line + 1):
            if field in (cell.strip('" \r\n') for cell in re.split("[,;\t|]", line)):
                return f"if line {number} is the header, remove the lines above it; else {usual}"
        return usual

    def has_no_quoting(self) -> bool:
        """Whether a TSV file fails to parse with quoting, while each line is a whole row."""
        try:
            for _ in csv.reader(self.body(), strict=True, **self.dialect):
                pass
        except csv.Error:
            tabs = len(self.names) - 1
            lines = filter(str.strip, self.body())
            return all(line.count("\t") == tabs and not is_cut(line) for line in lines)
        return False

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The cells of each row, and the line on which it begins."""
        reader = csv.reader(self.body(), strict=True, **self.dialect)
        line = self.header_line + 1
        try:
            for cells in reader:
                if not is_blank(cells):
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise ValueError(f"line {line}: {error}; see TRAINPIPE_MAX_RECORD") from None
            raise ValueError(
                f"line {line}: a cell that begins with a quote does not end with one; the file "
                "is cut short, or the quotes within its cells are not doubled"
            ) from None

    def rows(self, wanted: list[str]) -> Iterator[Row]:
        places = {name: self.names.index(name) for name in wanted}
        width, first = len(self.names), self.names[0]
        for line, cells in self.records():
            if len(cells) != width:
                yield f"line {line} has {len(cells)} cells, but the header has {width}"
            elif width > 1 and first in cells[0] and self.is_header(cells):
                continue  # tables that cat has joined
            elif all(is_utf8(cells[place]) for place in places.values()):
                row = {name: cells[place] for name, place in places.items()}
                self.check_text(row[wanted[0]])
                yield row
            else:
                yield f"line {line} is not UTF-8; save the table as that, or convert it with iconv"

    def is_header(self, cells: list[str]) -> bool:
        """After a byte-order mark, the first cell keeps its quotes."""
        return [name.strip('"') for name in names_of(cells)] == self.names

    def check_text(self, text: str) -> None:
        if not text:
            self.warn("some cells of the text are empty, and give empty documents")
        if self.crlf and "\r\n" in text:
            self.warn("line breaks within cells are CRLF, and stay so; dos2unix makes them LF")
        tabs = text.count("\t") if self.dialect["delimiter"] == "\t" else 0
        if tabs and tabs == text.count("\n") * (len(self.names) - 1):
            self.warn("a cell in quotes spans lines that look like rows of their own")


def spacing(header: str, delimiter: str) -> dict[str, Any]:
    """Spaces after a delimiter are part of the text, unless the header has them too."""
    spaced = 0 < header.count(delimiter) == header.count(delimiter + " ")
    return {"delimiter": delimiter, "skipinitialspace": spaced}


def is_cut(line: str) -> bool:
    """Whether this is the last line of a file that stops within a quoted cell."""
    cell = line.rpartition("\t")[2]
    return not line.endswith(("\n", "\r")) and cell.startswith('"') and cell.count('"') % 2 == 1


def is_utf8(cell: str) -> bool:
    """Bytes that are not UTF-8 were decoded as surrogates, which cannot be encoded."""
    try:
        cell.encode()
    except UnicodeEncodeError:
        return False
    return True


def rows_of(
    file: IO[bytes], name: str, kind: str, field: str, choose: Callable[[pa.Schema], list[str]]
) -> Iterator[Row]:
    """The rows of a seekable file, with the columns that choose picks."""
    csv.field_size_limit(int(os.environ.get("TRAINPIPE_MAX_RECORD") or LONGEST_CELL))
    table = Table(file, name, kind, field)
    if field not in table.names:
        raise ValueError(
            f"no column {field}; the header, on line {table.header_line}, has "
            f"{', '.join(table.names)[:500]}; {table.advice(field)}"
        )
    names = [name if is_utf8(name) else "?" for name in table.names]
    return table.rows(choose(pa.schema([(name, pa.string()) for name in names])))
