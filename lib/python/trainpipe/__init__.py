"""Read and write trainpipe's tensor streams, and run its filters. See trainpipe-python(3).

The modules dataset, forms and trainer need torch, so they are imported by name.
"""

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
