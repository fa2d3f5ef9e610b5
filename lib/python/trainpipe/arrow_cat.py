"""arrow-cat(1): Parquet files, Arrow files, saved datasets and tables to records."""

import argparse
import csv
import functools
import io
import os
import select
import signal
import socket
import sys
import warnings
import zlib
from pathlib import Path
from typing import IO, Any, NoReturn

from . import __version__
from .documents import DocumentError

# Set by a tool that starts us. It names a socket; arrow-cat(1) has the protocol.
CONTROL = "TRAINPIPE_CONTROL_FD"


@functools.cache
def control_socket() -> socket.socket | None:
    try:
        return socket.socket(fileno=int(os.environ[CONTROL]))
    except (KeyError, OSError):  # a wrapper such as conda run closes the descriptor
        return None


@functools.cache
def warn_once(message: str) -> None:
    if control := control_socket():
        control.send(os.fsencode(" ".join(message.split())))
    else:
        say_once(message)


@functools.cache
def say_once(message: str) -> None:
    """Messages quote the input, which must not be able to steer the terminal."""
    plain = "".join(c if c.isprintable() else "?" for c in " ".join(message.split()))
    print("arrow-cat:", plain, file=sys.stderr, flush=True)


def fail(status: int, message: str) -> NoReturn:
    say_once(message)
    os._exit(status)  # an orderly exit would retry a failed write, and complain again


class Output(io.FileIO):
    """Reports its own failures, so that they are not reported as the input's."""

    def write(self, data: Any) -> int:
        try:
            while (written := super().write(data)) is None:  # it is non-blocking, and full
                select.select([], [self], [])
        except OSError as error:
            fail(1, f"standard output: {error.strerror}")
        return written


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        fail(2, f"{message}; see --help")


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = Parser(
        prog="arrow-cat",
        description="Write the rows of Parquet, Arrow, saved datasets, CSV and TSV as records.",
        epilog="Example: arrow-cat tokenized/train | pack-collate --max-tokens 8192 -o batches.tps",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="a file or a folder (standard input)")
    add("--field", metavar="NAME", help="the column of the ids (input_ids) or the text (text)")
    add("--keep", metavar="A,B", action="append", default=[], help="further columns to write")
    add("--text", action="store_true", help="write text as JSON lines, not ids as a stream")
    add(
        "--columns",
        metavar="A,B",
        action="append",
        default=[],
        help="with --text: those of these columns that there are, of any type, in place of --field",
    )
    add("--format", choices=["csv", "tsv"], help="read tables, whatever their names; needs --text")
    add("--version", action="version", version=f"arrow-cat {__version__}")
    options = parser.parse_args(words)
    options.field = options.field or ("text" if options.text else "input_ids")
    if options.format and not options.text:
        parser.error("--format needs --text")
    if options.columns and not options.text:
        parser.error("--columns needs --text")
    options.keep, options.columns = (
        [name for names in lists for name in names.split(",") if name]
        for lists in (options.keep, options.columns)
    )
    if not options.text:
        if taken := {"offsets", "input_ids"}.intersection(options.keep) - {options.field}:
            parser.error(f"--keep {min(taken)}: a stream has its own use for that name")
        if sys.stdout.isatty():
            parser.error("a tensor stream is not for a terminal; pipe it to tensor-cat")
    return options


def convert(options: argparse.Namespace, out: IO[bytes]) -> None:
    try:
        from pyarrow import ArrowException

        from .arrow_csv import rows_of, table_format
        from .arrow_files import batches_of, files_of, has_arrow_magic, open_binary
        from .arrow_rows import Documents
        from .arrow_text import Columns, Text
    except ImportError as error:
        fail(1, f"{error}; install it with: {sys.executable} -m pip install pyarrow")

    field, keep = options.field, options.keep
    rows: Text | Documents
    if options.columns:
        rows = Columns(options.columns, keep, out, report_faults=CONTROL in os.environ)
    elif options.text:
        rows = Text(field, keep, out, report_faults=CONTROL in os.environ)
    else:
        rows = Documents(field, keep, out)
    try:
        for path in options.paths or [Path("-")]:
            place = path
            for place in files_of(path):
                done = 0
                kind = options.format or table_format(place)
                if not kind or has_arrow_magic(place):
                    for batch in batches_of(place, rows.columns):
                        rows.write(batch)
                        done += len(batch)
                elif isinstance(rows, Text):
                    with open_binary(place) as file:
                        rows.write_rows(rows_of(file, str(place), kind, field, rows.columns))
                else:
                    fail(1, f"{place}: a table holds text, not token ids; use tok-encode")
        rows.finish()
    except DocumentError as error:
        fail(1, f"{place}: row {done + error.place}: {error.cause}")
    except (ValueError, OSError, EOFError, csv.Error, zlib.error, ArrowException) as error:
        fail(1, f"{place}: {getattr(error, 'strerror', None) or error}")
    out.flush()


def next_arguments() -> list[str]:
    """Tells the tool that its input is written, and waits for the arguments for another."""
    if not (control := control_socket()):
        return []
    control.send(b"\n")
    try:
        return [os.fsdecode(word) for word in control.recv(1 << 18).split(b"\0")[:-1]]
    except ConnectionResetError:  # the tool has died
        return []


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
    control_socket()  # before a file can take the number of a closed one
    options = parse_arguments(sys.argv[1:])
    out = io.BufferedWriter(Output(sys.stdout.fileno(), "w", closefd=False), 1 << 16)
    convert(options, out)
    while words := next_arguments():
        convert(parse_arguments(words), out)


if __name__ == "__main__":
    main()
