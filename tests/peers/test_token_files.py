"""Token files that Megatron-Core and NumPy wrote give what the same JSON lines give."""

import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from tools import json_lines, run

# Importing megatron.core names torch.jit.script, which the pinned torch lacks. No test calls it.
with mock.patch.object(torch.jit, "script", lambda f: f, create=True), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder

EOS = 0
COMMANDS = [
    ["tensor-cat"],
    ["doc-mix", "--epochs", 2],
    ["pack-collate", "--max-tokens", 2048, "--strategy", "best-fit"],
]


def corpus(vocab_size):
    rng = np.random.default_rng(vocab_size)
    lengths = rng.integers(0, 900, 400)
    return [[*rng.integers(1, vocab_size, length).tolist(), EOS] for length in lengths]


def agrees(documents, *arguments):
    for command in COMMANDS:
        assert run(*command, *arguments) == run(*command, stdin=json_lines(documents)), command


def build(prefix, dtype, documents, multimodal=False, sequence=10**9):
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype, multimodal)
    for ids in documents:
        for start in range(0, max(len(ids), 1), sequence):
            builder.add_item(torch.tensor(ids[start : start + sequence], dtype=torch.int64))
        builder.end_document()
    builder.finalize(f"{prefix}.idx")


@pytest.mark.parametrize("kind", DType)
@pytest.mark.parametrize("multimodal", [False, True])
def test_megatron(tmp_path, kind, multimodal):
    documents = [[], *corpus(128)]
    build(tmp_path / "a", DType.dtype_from_code(kind.value), documents, multimodal, sequence=200)
    agrees(documents, tmp_path / "a")


def test_merged_megatron(tmp_path):
    first, second = corpus(50257), corpus(1000)
    build(tmp_path / "a", np.uint16, first)
    builder = IndexedDatasetBuilder(f"{tmp_path}/b.bin", np.uint16)
    builder.add_document([], [])  # what preprocess_data.py makes of an empty text
    for ids in second:
        builder.add_document(ids, [len(ids) // 2, len(ids) - len(ids) // 2])
    builder.add_index(f"{tmp_path}/a")
    builder.finalize(f"{tmp_path}/b.idx")
    agrees([[], *second, *first], tmp_path / "b.idx")


@pytest.mark.parametrize("vocab_size", [None, 200, 65499, 65500, 128256])
def test_writing_megatron(tmp_path, vocab_size):
    documents = [*corpus(vocab_size or 99), []]
    build(tmp_path / "theirs", DType.optimal_dtype(vocab_size), documents)
    flags = ["--vocab-size", vocab_size] if vocab_size else []
    run("tensor-cat", "--to=megatron", "-o", tmp_path / "ours", *flags, stdin=json_lines(documents))
    for end in "bin", "idx":
        assert (tmp_path / f"ours.{end}").read_bytes() == (tmp_path / f"theirs.{end}").read_bytes()
    dataset = IndexedDataset(f"{tmp_path}/ours")  # its items last only as long as it does
    assert dataset[7].tolist() == documents[7]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_numpy(tmp_path, dtype):
    documents = corpus(128)
    ids = np.concatenate(documents).astype(dtype)
    np.save(tmp_path / "flat.npy", ids)
    agrees(documents, "--eos-id", EOS, tmp_path / "flat.npy")
    rows = ids[: len(ids) // 100 * 100].reshape(-1, 100)
    for version in (1, 0), (2, 0), (3, 0):
        with open(tmp_path / "rows.npy", "wb") as file:
            np.lib.format.write_array(file, rows, version)
        agrees(rows.tolist(), tmp_path / "rows.npy")


@pytest.mark.parametrize(("dtype", "vocab_size"), [("uint16", 50257), ("uint32", 100278)])
def test_raw(tmp_path, dtype, vocab_size):
    documents = corpus(vocab_size)
    np.concatenate(documents).astype(dtype).tofile(tmp_path / "train.bin")
    flags = ["--raw-dtype", dtype, "--eos-id", EOS]
    agrees(documents, *flags, tmp_path / "train.bin")
    ours = run("tensor-cat", "--to", "raw", *flags, stdin=json_lines(documents))
    assert ours == (tmp_path / "train.bin").read_bytes()
