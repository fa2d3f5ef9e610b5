"""Rows that are already packed, divided into their documents as trainpipe-stream(5) describes."""

import warnings

import numpy as np

from .arrays import Array, Tensors
from .documents import DocumentError, document_of, is_per_document, offsets_of, validate

MARKS = ("seq_lengths", "position_ids")


def unpack(rows: Tensors, seq_lengths: tuple[Array, Array] | None = None) -> Tensors:
    """The documents of the rows. seq_lengths is that column's values, and its offsets by row."""
    mask = rows.get("attention_mask")
    numbered = mask is not None and bool((mask > 1).any())
    if not (seq_lengths or numbered or "position_ids" in rows):
        return rows
    if mask is not None and numbered:
        check_numbers(mask, rows["offsets"])
        rows = rows | {"attention_mask": mask != 0}
    docs = validate(rows)
    offsets = docs["offsets"]

    # The tokens at which each mark begins a document, counted without padding.
    starts: Tensors = {}
    if seq_lengths:
        starts["seq_lengths"] = starts_of_lengths(*seq_lengths, rows, offsets)
    if "position_ids" in docs:
        starts["position_ids"] = np.flatnonzero(docs["position_ids"] == 0)
    if mask is not None and numbered:
        starts["attention_mask"] = np.flatnonzero(np.diff(mask[mask != 0])) + 1
    starts = {name: np.setdiff1d(at, offsets) for name, at in starts.items()}
    inner = np.unique(np.concatenate(list(starts.values())))
    check_agreement(starts, inner, offsets)
    docs["offsets"] = np.sort(np.concatenate([offsets, inner]))

    if "position_ids" in docs:
        falls = np.flatnonzero(docs["position_ids"][1:] < docs["position_ids"][:-1]) + 1
        if not np.isin(falls, docs["offsets"]).all():
            warnings.warn(
                "position_ids fall within a row, but only a 0 begins a document; "
                "seq_lengths can mark the boundaries",
                stacklevel=1,
            )
    counts = 1 + count_by_row(inner, offsets)
    for name, values in docs.items():
        if name != "bytes" and is_per_document(name, values):
            docs[name] = np.repeat(values, counts)
    if "bytes" in docs:
        sizes = np.zeros(counts.sum(), np.int64)
        sizes[offsets_of(counts)[:-1]] = docs["bytes"]
        docs["bytes"] = sizes
    return docs


def count_by_row(tokens: Array, offsets: Array) -> Array:
    return np.diff(np.searchsorted(tokens, offsets))


def are_counts(values: Array) -> Array:
    counts: Array = (values >= 0) & (values <= np.int32(2**31 - 1))
    return counts & (values == np.floor(values)) if values.dtype.kind == "f" else counts


def check_numbers(mask: Array, offsets: Array) -> None:
    bad = ~are_counts(mask)
    real = np.flatnonzero(mask)
    falls = np.flatnonzero(mask[real[1:]] < mask[real[:-1]])
    before, after = real[falls], real[falls + 1]
    same_row = np.searchsorted(offsets, before, "right") == np.searchsorted(offsets, after, "right")
    bad[after[same_row]] = True
    if bad.any():
        at = int(bad.argmax())
        raise DocumentError(
            document_of(offsets, at),
            f"attention_mask holds {mask[at]}, but must be 0 or 1, "
            "or number the documents of a packed row in rising order",
        )


def starts_of_lengths(lengths: Array, lists: Array, rows: Tensors, offsets: Array) -> Array:
    """Row r has lengths[lists[r] : lists[r + 1]]; offsets are those of the rows less padding."""
    if not (good := are_counts(lengths)).all():
        at = int(good.argmin())
        raise DocumentError(
            document_of(lists, at), f"seq_lengths holds {lengths[at]}, which is not a length"
        )
    running = offsets_of(lengths)
    sums, tokens = np.diff(running[lists]), np.diff(offsets)
    if (wrong := (sums != tokens) & (sums != np.diff(rows["offsets"]))).any():
        at = int(wrong.argmax())
        raise DocumentError(at, f"seq_lengths adds up to {sums[at]} for {tokens[at]} tokens")
    row = np.repeat(np.arange(len(sums)), np.diff(lists))
    within = running[:-1] - running[lists[row]]
    starts: Array = offsets[row] + within
    if (padded := (sums != tokens)[row]).any():  # these lengths count the padding
        cells = (rows["offsets"][row] + within)[padded]
        starts[padded] = offsets_of(rows["attention_mask"] != 0)[cells]
    return starts


def check_agreement(starts: Tensors, inner: Array, offsets: Array) -> None:
    """Each mark that divides a row must have all of the row's boundaries."""
    counts = np.array([count_by_row(at, offsets) for at in starts.values()])
    wrong = ((counts > 0) & (counts < count_by_row(inner, offsets))).any(axis=0)
    if wrong.any():
        row = int(wrong.argmax())
        names = ", ".join(name for name, n in zip(starts, counts[:, row], strict=True) if n)
        raise DocumentError(row, f"these disagree on where the row's documents begin: {names}")
