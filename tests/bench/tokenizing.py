"""The rows of tok-encode. We load the tokenizer and parse JSON; the peers start loaded."""

import gzip
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gigatoken
import numpy as np
import tiktoken
from harness import (
    CPUS,
    Job,
    Rival,
    agree,
    call,
    processes,
    records,
    sample,
    scan_limit,
    stopwatch,
    tool,
)
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from workloads import kept, tenfold

REPEATS = 20
GENOME_REPEATS = 100
PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


@kept("pages.jsonl")
def pages(path: Path) -> None:
    """The DCLM sample."""
    path.write_bytes(gzip.decompress(sample("dclm.jsonl.gz").read_bytes()))


@kept("tokenize.jsonl")
def repeated_pages(path: Path) -> None:
    path.write_bytes(pages().read_bytes() * REPEATS)


def metagenomes() -> list[str]:
    lines = gzip.decompress(sample("metagenomes.fasta.gz").read_bytes()).decode().splitlines()
    return [line for line in lines if not line.startswith(">")]


def write_fasta(path: Path, sequences: list[str]) -> None:
    with path.open("w") as file:
        for number, bases in enumerate(sequences):
            file.write(f">{number}\n")
            file.writelines(bases[at : at + 60] + "\n" for at in range(0, len(bases), 60))


@kept("reads.fasta")
def reads(path: Path) -> None:
    """The metagenome sample 100 times, in records of 300 bases."""
    bases = "".join(metagenomes()) * GENOME_REPEATS
    write_fasta(path, [bases[at : at + 300] for at in range(0, len(bases), 300)])


@kept("chromosome.fasta")
def chromosome(path: Path) -> None:
    """The same 82 million bases as one record."""
    write_fasta(path, ["".join(metagenomes()) * GENOME_REPEATS])


def as_tiktoken(library: Any) -> Any:
    """GPT-2's ids are its ranks, and its first 256 are the bytes, the visible ones first."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    order = visible + sorted(set(range(256)) - set(visible))
    byte_of = {library.id_to_token(id): byte for id, byte in enumerate(order)}
    ranks = {
        bytes(map(byte_of.__getitem__, token)): id for token, id in library.get_vocab().items()
    }
    return tiktoken.Encoding("gpt2", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})


def job(lines: Path, repeats: int) -> Job:
    texts = [json.loads(line)["text"] for line in pages().read_bytes().splitlines()]
    size = sum(len(text.encode()) for text in texts)
    path = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    library = Tokenizer.from_file(path)
    ranked, used = as_tiktoken(library), gigatoken.Tokenizer(path)
    source = gigatoken.JsonlFileSource([str(lines)])

    def with_tiktoken() -> Any:
        return ranked.encode_ordinary_batch(texts, num_threads=CPUS)

    def with_new_gigatoken() -> float:
        loaded = gigatoken.Tokenizer(path)
        return stopwatch(lambda: loaded.encode_files(source))

    ids = [encoding.ids for encoding in library.encode_batch_fast(texts)]
    agree(with_tiktoken() == ids, "tiktoken differs from tokenizers")
    agree(used.encode_files(source)[: len(ids)].tolist() == ids, "gigatoken differs")
    command = tool("tok-encode", "--tokenizer", path, lines)
    ours = np.concatenate([frame["input_ids"].numpy() for frame in records(command)])
    agree(np.array_equal(ours, np.tile(np.concatenate(ids), repeats)), "the ids differ")
    total, all_texts = size * repeats, texts * repeats
    return Job(
        total,
        [command],
        [
            call(
                "tokenizers",
                size,
                lambda: library.encode_batch_fast(texts),
                60 if repeats > 1 else 0,
            ),
            call("tiktoken", size, with_tiktoken),
            Rival("gigatoken on the file", total, with_new_gigatoken, 1.5 if repeats > 1 else 1),
            call("the same, with all words cached", total, lambda: used.encode_files(source)),
            call("the same, and the texts in memory", total, lambda: used.encode_batch(all_texts)),
        ],
        ["tokenizers and tiktoken have the sample in memory, and warm caches"],
        scan_limit(lines, command),
        tenfold(command),
    )


def tokenize() -> Job:
    return job(repeated_pages(), REPEATS)


def once() -> Job:
    return job(pages(), 1)


def nucleotides(fasta: Callable[[], Path]) -> Job:
    """BioNeMo's tokenizer of single characters, beside our built-in one of bytes."""
    folder = sample("bionemo-tokenizers") / "nucleotide"
    library = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = np.array(library.encode("".join(metagenomes()), add_special_tokens=False).ids, np.int32)
    command = tool("tok-encode", "--tokenizer", folder, fasta())
    frames = records([*command, "--no-special"])
    ours = np.concatenate([frame["input_ids"].numpy() for frame in frames])
    agree(np.array_equal(ours, np.tile(ids, GENOME_REPEATS)), "the ids differ")
    as_bytes = tool("tok-encode", "--tokenizer", "bytes", fasta())
    peer = processes("our bytes tokenizer", len(ours), as_bytes, target=0.7)
    return Job(len(ours), [command], [peer], limit=scan_limit(fasta(), command))
