"""arrow-cat on what the datasets library writes, against the same data in JSON lines."""

import os
import subprocess
import sys

import pytest
from conftest import sample
from datasets import Dataset, DatasetDict
from tools import run


def arrow_cat(*arguments):
    command = [sys.executable, "-m", "trainpipe.arrow_cat", *arguments]
    return subprocess.run(command, capture_output=True, check=False)


def encode(*files, stdin=b""):
    return run("tok-encode", "--tokenizer", "bytes", *files, stdin=stdin)


@pytest.fixture(scope="module")
def dataset():
    def tokenize(row):
        ids = list(row["text"].encode())
        return {"input_ids": ids, "labels": [-100, *ids[1:]], "attention_mask": [1] * len(ids)}

    texts = [f'entry {n}: "é"\n' * (n % 19 + 1) for n in range(2500)]
    return Dataset.from_dict({"text": texts}).map(tokenize).shuffle(seed=0)


@pytest.mark.parametrize("name", ["folder", "data.parquet"])
def test_ids_and_text(dataset, name, tmp_path):
    dataset.save_to_disk(tmp_path / "folder", num_shards=3)
    dataset.to_parquet(tmp_path / "data.parquet")
    dataset.to_json(lines := tmp_path / "data.jsonl")
    assert arrow_cat(tmp_path / name).stdout == run("tensor-cat", lines)
    assert encode(stdin=arrow_cat("--text", tmp_path / name).stdout) == encode(lines)


def test_splits_are_named(dataset, tmp_path):
    DatasetDict(train=dataset, test=dataset.take(3)).save_to_disk(tmp_path)
    done = arrow_cat(tmp_path)
    assert (done.returncode, done.stdout) == (1, b"")
    assert f"one of {tmp_path}/train, {tmp_path}/test\n".encode() in done.stderr
    assert len(arrow_cat("--text", tmp_path / "test").stdout.splitlines()) == 3


def test_a_truncated_shard(dataset, tmp_path):
    dataset.save_to_disk(tmp_path, num_shards=2)
    shard = tmp_path / "data-00001-of-00002.arrow"
    os.truncate(shard, shard.stat().st_size // 2)
    done = arrow_cat(tmp_path)
    assert done.returncode == 1
    assert f"{shard}: cut short".encode() in done.stderr


def test_real_web_pages():
    lines = arrow_cat("--text", sample("dclm.parquet")).stdout
    assert encode(stdin=lines) == encode(sample("dclm.jsonl.gz"))
