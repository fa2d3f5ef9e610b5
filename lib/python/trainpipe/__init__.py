"""Read and write trainpipe's tensor streams, and run its filters. See trainpipe-python(3).

The modules that need torch, such as dataset, forms and trainer, are imported by name.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .arrays import BF16, F8_E4M3, F8_E5M2, to_float32
    from .documents import each_document
    from .frame import Record, StreamError
    from .pipeline import PipelineError, read_from, write_to
    from .stream import Writer, read

__version__ = "0.1.0"
__all__ = [
    "BF16",
    "F8_E4M3",
    "F8_E5M2",
    "PipelineError",
    "Record",
    "StreamError",
    "Writer",
    "each_document",
    "read",
    "read_from",
    "to_float32",
    "write_to",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that chat-render starts without numpy."""
    if name in __all__:
        for module in "arrays", "frame", "documents", "stream", "pipeline":
            members = vars(importlib.import_module(f".{module}", __name__))
            if name in members:
                return members[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
