"""The row of tok-encode. The peers start with the texts in memory; we also parse their JSON."""

import gzip
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import tiktoken
from harness import Result, Timing, agree, best, memory, records, sample, time_pipeline, tool
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from workloads import kept

REPEATS = 20
PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


@kept("pages.jsonl")
def pages(path: Path) -> None:
    """The DCLM sample."""
    path.write_bytes(gzip.decompress(sample("dclm.jsonl.gz").read_bytes()))


@kept("tokenize.jsonl")
def repeated_pages(path: Path) -> None:
    path.write_bytes(pages().read_bytes() * REPEATS)


def as_tiktoken(library: Any) -> Any:
    """GPT-2's ids are its ranks, and its first 256 are the bytes, the visible ones first."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    order = visible + sorted(set(range(256)) - set(visible))
    byte_of = {library.id_to_token(id): byte for id, byte in enumerate(order)}
    ranks = {
        bytes(map(byte_of.__getitem__, token)): id for token, id in library.get_vocab().items()
    }
    return tiktoken.Encoding("gpt2", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})


def tokenize() -> Result:
    texts = [json.loads(line)["text"] for line in pages().read_bytes().splitlines()]
    size = sum(len(text.encode()) for text in texts)
    path = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    library = Tokenizer.from_file(path)
    seconds, encodings = best(lambda: library.encode_batch_fast(texts))
    ranked, threads = as_tiktoken(library), len(os.sched_getaffinity(0))
    tiktoken_seconds, ids = best(lambda: ranked.encode_ordinary_batch(texts, num_threads=threads))
    agree(ids == [encoding.ids for encoding in encodings], "the two peers differ")

    command = tool("tok-encode", "--tokenizer", path, repeated_pages())
    ours = np.concatenate([frame["input_ids"].numpy() for frame in records(command)])
    agree(np.array_equal(ours, np.tile(np.concatenate(ids), REPEATS)), "the ids differ")
    once = time_pipeline("once", size, tool("tok-encode", "--tokenizer", path, pages()))
    alone = f"{once.rate / 1e6:.0f} MB/s, {seconds / once.seconds:.1f}x tokenizers"
    return Result(
        time_pipeline("tok-encode", size * REPEATS, command),
        [Timing("tokenizers", size, seconds), Timing("tiktoken", size, tiktoken_seconds)],
        memory(command),
        [
            "the peers' time is the best of several passes over the sample, so with warm caches",
            f"the sample read once takes {once.seconds * 1000:.0f} ms with start-up: {alone}",
        ],
    )
