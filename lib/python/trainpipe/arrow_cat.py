"""arrow-cat(1): Parquet files, Arrow files and saved datasets to records."""

import argparse
import functools
import io
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Any, NoReturn

from . import __version__
from .documents import DocumentError


@functools.cache
def say_once(message: str) -> None:
    print("arrow-cat:", *message.split(), file=sys.stderr, flush=True)


def fail(status: int, message: str) -> NoReturn:
    say_once(message)
    os._exit(status)  # an orderly exit would retry a failed write, and complain again


class Output(io.FileIO):
    """Reports its own failures, so that they are not laid to the input."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            fail(1, f"standard output: {error.strerror}")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        fail(2, f"{message}; see --help")


def parse_arguments() -> argparse.Namespace:
    parser = Parser(
        prog="arrow-cat",
        description="Write the rows of Parquet files, Arrow files and saved datasets as records.",
        epilog="Example: arrow-cat tokenized/train | pack-collate --max-tokens 8192 -o batches.tps",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="a file or a folder (standard input)")
    add("--field", metavar="NAME", help="the column of the ids (input_ids) or the text (text)")
    add("--keep", metavar="A,B", action="append", default=[], help="further columns to write")
    add("--text", action="store_true", help="write text as JSON lines, not ids as a stream")
    add("--version", action="version", version=f"arrow-cat {__version__}")
    options = parser.parse_args()
    options.field = options.field or ("text" if options.text else "input_ids")
    options.keep = [name for names in options.keep for name in names.split(",") if name]
    if not options.text:
        if taken := {"offsets", "input_ids"}.intersection(options.keep) - {options.field}:
            parser.error(f"--keep {min(taken)}: a stream has its own use for that name")
        if sys.stdout.isatty():
            parser.error("a tensor stream is not for a terminal; pipe it to tensor-cat")
    return options


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.showwarning = lambda message, *_, **__: say_once(str(message))
    options = parse_arguments()
    try:
        from pyarrow import ArrowException

        from .arrow_files import batches_of, files_of
        from .arrow_rows import Documents, Text
    except ImportError as error:
        fail(1, f"{error}; install it with: {sys.executable} -m pip install pyarrow")

    out = io.BufferedWriter(Output(sys.stdout.fileno(), "w", closefd=False), 1 << 16)
    rows = (Text if options.text else Documents)(options.field, options.keep, out)
    try:
        for path in options.paths or [Path("-")]:
            place = path
            for place in files_of(path):
                done = 0
                for batch in batches_of(place, rows.columns):
                    rows.write(batch)
                    done += len(batch)
        rows.finish()
    except DocumentError as error:
        fail(1, f"{place}: row {done + error.place}: {error.cause}")
    except (ValueError, OSError, ArrowException) as error:
        fail(1, f"{place}: {getattr(error, 'strerror', None) or error}")


if __name__ == "__main__":
    main()
