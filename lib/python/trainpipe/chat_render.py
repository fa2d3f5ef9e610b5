"""chat-render(1): applies a chat template for tok-encode. That page has the protocol."""

import json
import os
import re
import resource
import signal
import struct
import sys
import warnings
from typing import IO, TYPE_CHECKING

from . import __version__

if TYPE_CHECKING:
    from .chat_documents import Document, Renderer

USAGE = "chat-render applies chat templates for tok-encode --chat, which starts it."
OLDEST_SAFE_JINJA = [3, 1, 6]  # templates can leave the sandbox of earlier ones
MAGIC = b"trp-chat"
BASE_MEMORY, MEMORY_PER_BYTE = 1 << 30, 64  # and for each byte of a request
INHERITED_LIMITS = resource.getrlimit(resource.RLIMIT_DATA)


def numbers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}I", *values)


def string(data: bytes) -> bytes:
    return numbers(len(data)) + data + bytes(-len(data) % 4)


def explanation(error: object) -> bytes:
    """One printable line, though a template or a record may have had a part in it."""
    if isinstance(error, MemoryError):
        error = "the chat template takes too much memory"
    return string("".join(c if c.isprintable() else " " for c in str(error)).encode())


def byte_offsets(text: str, offsets: list[int]) -> list[int]:
    if text.isascii():
        return offsets
    converted, previous, size = [], 0, 0
    for offset in offsets:
        size += len(text[previous:offset].encode())
        converted.append(size)
        previous = offset
    return converted


def packed(document: "Document") -> bytes:
    text, loss, literal_ends, spells_special, choice_chars = document
    return string(text.encode()) + numbers(
        len(loss),
        *byte_offsets(text, loss),
        len(literal_ends),
        *byte_offsets(text, literal_ends),
        spells_special,
        choice_chars,
    )


def answer(renderer: "Renderer", record: bytes) -> bytes:
    try:
        documents = renderer.documents(json.loads(record.decode()))
        return numbers(len(documents)) + b"".join(map(packed, documents))
    except UnicodeError:
        return numbers(0) + explanation("the text is not UTF-8; iconv converts other encodings")
    except (ValueError, RecursionError, MemoryError) as error:
        return numbers(0) + explanation(error)


def load(settings: bytes) -> "Renderer":
    try:
        import jinja2

        if list(map(int, re.findall(r"\d+", jinja2.__version__))) < OLDEST_SAFE_JINJA:
            raise ImportError(f"the sandbox of Jinja2 {jinja2.__version__} is not safe")
    except ImportError as error:
        install = f"{sys.executable} -m pip install --upgrade jinja2"
        raise ValueError(f"{error}; chat templates need: {install}") from None
    from .chat_documents import Renderer, Settings

    return Renderer(Settings(**json.loads(os.fsdecode(settings))))


def time_limit() -> float:
    setting = os.environ.get("TRAINPIPE_TEMPLATE_SECONDS") or "10"
    if not re.fullmatch(r"\d{1,8}(\.\d+)?", setting) or not float(setting):
        raise ValueError(f"TRAINPIPE_TEMPLATE_SECONDS is {setting}, not a positive number")
    return float(setting)


def limit_memory(request_size: int) -> None:
    """Each thread of the tool has a helper, so a generous fixed limit would add up to all memory."""
    soft, hard = INHERITED_LIMITS
    most = BASE_MEMORY + MEMORY_PER_BYTE * request_size
    resource.setrlimit(resource.RLIMIT_DATA, (soft if 0 <= soft < most else most, hard))


def receive(source: IO[bytes]) -> bytes:
    """The next request, with the memory to answer it; empty at the end."""
    size = int.from_bytes(source.read(8), sys.byteorder)
    limit_memory(size)
    return source.read(size)


def send(out: IO[bytes], reply: bytes) -> None:
    out.write(MAGIC + len(reply).to_bytes(8, sys.byteorder))
    out.write(reply)
    out.flush()


def serve(source: IO[bytes], out: IO[bytes]) -> None:
    """The timer's signal has no handler, so it ends even one long operation of a template."""
    said: list[object] = []
    warnings.showwarning = lambda message, *_, **__: said.append(message)
    warnings.simplefilter("default", UserWarning)
    settings = receive(source)
    try:
        seconds = time_limit()
        signal.setitimer(signal.ITIMER_PROF, seconds + 2)  # the imports take some too
        renderer = load(settings)
    except (ValueError, OSError, RecursionError, SyntaxError, MemoryError) as error:
        send(out, explanation(error))
        return
    send(out, string(b""))
    while request := receive(source):
        answers = []
        for record in request.split(b"\0")[:-1]:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            answers.append(answer(renderer, record))
        send(out, b"".join([numbers(len(said)), *map(explanation, said), *answers]))
        said.clear()


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        print("chat-render", __version__)
    elif sys.argv[1:] == ["--help"]:
        print(USAGE)
    elif sys.argv[1:] == ["--serve"]:
        for number in signal.SIGPIPE, signal.SIGINT, signal.SIGPROF:
            signal.signal(number, signal.SIG_DFL)
        serve(sys.stdin.buffer, sys.stdout.buffer)
    else:
        print(USAGE, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
