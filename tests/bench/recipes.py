"""The manual's ESM-2 and OpenGenome2 pipelines, beside the dataloaders of BioNeMo's recipes.

Those are run from the checkout that TRAINPIPE_BIONEMO names, each with its own tokenizer."""

import gzip
import importlib
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

import measure
import torch
from harness import (
    SCRATCH,
    Command,
    Skipped,
    Table,
    agree,
    call,
    processes,
    records,
    run,
    sample,
    tool,
)
from workloads import kept

BUDGET = 16384
REPEATS = 10  # our input over the recipe's
GPU_ONLY = ["nvtx", "transformer_engine.pytorch.attention.dot_product_attention.context_parallel"]

Batch = dict[str, Any]


def write_sequences(path: Path, fasta: str, key: str, times: int) -> None:
    entries = gzip.decompress(sample(fasta).read_bytes()).decode().split(">")[1:]
    lines = (json.dumps({key: "".join(entry.split("\n")[1:])}) + "\n" for entry in entries)
    path.write_text("".join(lines) * times)


@kept("proteins.jsonl")
def proteins(path: Path) -> None:
    write_sequences(path, "uniref90.fasta.gz", "sequence", 1)


@kept("metagenomes.jsonl")
def metagenomes(path: Path) -> None:
    write_sequences(path, "metagenomes.fasta.gz", "text", 4)


def dataloader(recipe: Path, tokenizer: Path, path: Path) -> Callable[[], Iterable[Batch]]:
    """The recipe's packed loader, with its defaults."""
    sys.path.insert(0, str(recipe))
    own = ["dataset", "collator", "distributed_config"]
    sys.modules.update({name: MagicMock() for name in GPU_ONLY})
    with patch.dict(os.environ):
        module = importlib.import_module("dataset")
        config = module.DistributedConfig()
    for name in own + GPU_ONLY:
        del sys.modules[name]
    sys.path.remove(str(recipe))
    files = {"path": "json", "data_files": str(path), "split": "train", "streaming": True}
    return lambda: module.create_thd_dataloader(
        config, str(tokenizer), files, token_micro_batch_size=BUDGET
    )[0]


def sequences(batches: Iterable[Batch]) -> Counter[bytes]:
    """Each sequence with its masked tokens restored, and without the filler."""
    found = Counter[bytes]()
    for batch in batches:
        ids = batch["labels"][0].where(batch["labels"][0] != -100, batch["input_ids"][0])
        for start, end in pairwise(batch["cu_seq_lens_q"].tolist()):
            if ids[start] == 0:
                found[bytes(ids[start:end].tolist())] += 1
    return found


def targets(batches: Iterable[Batch]) -> torch.Tensor:
    """How often each id is a label, and in the first place how often none is."""
    labels = torch.cat([batch["labels"][0, 1:] for batch in batches])
    return torch.bincount(labels.clamp(min=-1) + 1, minlength=129)


def batches_of(pipeline: list[Command]) -> list[Batch]:
    run(*pipeline, output=SCRATCH / "recipe.tps")
    return list(records(tool("tensor-cat", SCRATCH / "recipe.tps")))


def compare(
    name: str,
    theirs: Callable[[], Iterable[Batch]],
    ours: Callable[[Path], list[Command]],
    path: Path,
) -> list[str]:
    long = SCRATCH / f"tenfold-{path.name}"
    long.write_bytes(path.read_bytes() * REPEATS)
    size = path.stat().st_size
    rates = measure.rates(
        [
            processes("ours", size * REPEATS, *ours(long)),
            call("theirs", size, lambda: sum(1 for _ in theirs())),
        ]
    )
    speeds = [f"{rates[side] / 1e6:.3g} MB/s" for side in ("ours", "theirs")]
    return [name, *speeds, f"{rates['ours'] / rates['theirs']:.0f}x"]


def esm2(folder: Path) -> list[str]:
    recipe = folder / "esm2_native_te"
    tokenizer = recipe / "tokenizers/esm2"
    theirs = dataloader(recipe, tokenizer, proteins())

    def ours(path: Path, overlong: str = "crop") -> list[Command]:
        flags = f"--objective mlm --max-length 1024 --overlong {overlong} --max-tokens {BUDGET}"
        return [
            tool("tok-encode", "--tokenizer", tokenizer, "--field", "sequence", path),
            tool("doc-mix"),
            tool("pack-collate", *flags.split(), "--pad-to-multiple-of", BUDGET),
        ]

    wanted, got = sequences(theirs()), sequences(batches_of(ours(proteins(), "truncate")))
    dropped = sum(map(len, (got - wanted).elements()))  # the recipe's last batch
    agree(wanted <= got and dropped < BUDGET, "the proteins differ")
    return compare("ESM-2", theirs, ours, proteins())


def opengenome2(folder: Path) -> list[str]:
    recipe = folder / "opengenome2_llama_native_te"
    tokenizer = recipe / "tokenizers/nucleotide_fast_tokenizer"
    theirs = dataloader(recipe, tokenizer, metagenomes())

    def ours(path: Path) -> list[Command]:
        return [
            tool("tok-encode", "--tokenizer", tokenizer, path),
            tool("doc-mix", "--split", 8192, "--overlap", 200, "--wrap"),
            tool("dna-prep", "--acgt-only"),
            tool("pack-collate", "--strategy", "fill", "--max-tokens", BUDGET, "--drop-last"),
        ]

    # The shuffles differ, and so do the tokens that the last batch drops.
    wanted, got = targets(theirs()), targets(batches_of(ours(metagenomes())))
    agree(bool(wanted.sum() == got.sum()), "the counts of tokens differ")
    agree(torch.allclose(wanted.double(), got.double(), rtol=0.01, atol=50), "the labels differ")
    return compare("OpenGenome2", theirs, ours, metagenomes())


def recipes() -> Table:
    checkout = os.environ.get("TRAINPIPE_BIONEMO")
    if not checkout:
        raise Skipped("set TRAINPIPE_BIONEMO to a checkout of NVIDIA/bionemo-framework")
    folder = Path(checkout, "bionemo-recipes/recipes")
    return Table(
        f"from JSON lines of letters to shuffled, labelled batches of {BUDGET} tokens",
        [["recipe", "ours", "its dataloader", "ratio"], esm2(folder), opengenome2(folder)],
        ["the dataloader has its default of one worker, and a tenth of our input"],
    )
