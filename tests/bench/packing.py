"""The rows of pack-collate: pack, best-fit and mask."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import orjson
import pyarrow.json
import simdjson
import torch
import workloads
from harness import (
    SCRATCH,
    Result,
    Timing,
    agree,
    best,
    memory,
    records,
    stats,
    time_pipeline,
    tool,
)
from transformers import DataCollatorForLanguageModeling, DataCollatorWithFlattening, EsmTokenizer
from trl.data_utils import pack_dataset

BUDGET = 8192
ESM2_TOKENS = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-"]
ESM2_TOKENS += ["<null_1>", "<mask>"]

Features = list[dict[str, Any]]


def groups(path: Path, budget: int) -> Iterator[Features]:
    """Parses JSON lines with orjson and groups them as `--strategy greedy` does."""
    group: Features = []
    room = budget
    with open(path, "rb") as file:
        for line in file:
            whole = orjson.loads(line)["input_ids"]
            starts = range(0, len(whole), budget)
            for ids in [whole] if len(starts) == 1 else [whole[i : i + budget] for i in starts]:
                if len(ids) > room:
                    yield group
                    group, room = [], budget
                group.append({"input_ids": ids})
                room -= len(ids)
    yield group


def discard(items: Iterable[object]) -> None:
    collections.deque(items, maxlen=0)


def pack() -> Result:
    path = workloads.documents()
    command = tool("pack-collate", "--max-tokens", BUDGET, path)
    tokens = stats(command)["tokens_in"]
    # NumPy turns lists into arrays faster than PyTorch does, and from_numpy costs nothing.
    collate = DataCollatorWithFlattening(  # type: ignore[no-untyped-call, unused-ignore]
        return_tensors="np", return_flash_attn_kwargs=True
    )

    def collated() -> Iterator[dict[str, Any]]:
        return map(collate, groups(path, BUDGET))

    def parse_alone() -> None:
        parser = simdjson.Parser()
        with open(path, "rb") as file:
            for line in file:
                parser.parse(line)

    for ours, theirs in zip(records(command), collated(), strict=True):
        for name, value in theirs.items():
            agree(torch.equal(ours[name], torch.as_tensor(value)), name)

    return Result(
        time_pipeline("pack-collate", tokens, command),
        [
            Timing(
                "orjson + DataCollatorWithFlattening", tokens, best(lambda: discard(collated()))[0]
            ),
            Timing("simdjson, parsing alone, one core", tokens, best(parse_alone)[0]),
        ],
        memory(command),
        ["every batch equals the collator's"],
    )


def best_fit() -> Result:
    path = workloads.documents()
    command = tool("pack-collate", "--max-tokens", BUDGET, "--strategy", "best-fit", path)
    ours = stats(command)
    tokens = ours["tokens_in"]
    datasets.disable_progress_bars()

    def trl() -> Any:
        # A fingerprint spares hashing the data. One batch lets TRL see all, as our buffer does.
        dataset = datasets.Dataset(pyarrow.json.read_json(path), fingerprint="bench")
        return pack_dataset(dataset, BUDGET, "bfd", map_kwargs={"batch_size": None})

    seconds, theirs = best(trl)
    their_tokens = sum(map(sum, theirs["seq_lengths"]))
    agree(ours["tokens_out"] == their_tokens, f"{ours['tokens_out']} tokens, not {their_tokens}")
    counts = f"{ours['batches']} batches, TRL {len(theirs)}"
    agree(ours["batches"] <= len(theirs), counts)
    return Result(
        time_pipeline("pack-collate", tokens, command),
        [Timing("pyarrow + TRL pack_dataset", tokens, seconds)],
        memory(command),
        [f"{counts}; no packer can need fewer than {math.ceil(tokens / BUDGET)}"],
    )


def mask() -> Result:
    path = workloads.proteins()
    command = tool("pack-collate", *workloads.MASK_FLAGS, path)
    ours = stats(command)
    count = ours["batches"] // workloads.MASK_REPEATS
    vocabulary = SCRATCH / "esm2-vocab.txt"
    vocabulary.write_text("\n".join(ESM2_TOKENS))
    tokenizer = EsmTokenizer(str(vocabulary))  # type: ignore[no-untyped-call, unused-ignore]

    def collated() -> Iterator[Any]:
        collate = DataCollatorForLanguageModeling(tokenizer, seed=42)
        return map(collate, itertools.islice(groups(path, workloads.MASK_BUDGET), count))

    def from_lists() -> None:
        # Trainer passes dictionaries. Bare lists take a quicker path, without attention_mask.
        collate = DataCollatorForLanguageModeling(tokenizer, seed=42)
        for group in itertools.islice(groups(path, workloads.MASK_BUDGET), count):
            collate([features["input_ids"] for features in group])

    # The default generator is not PyTorch's, so only its rate of masking can be compared.
    tokens = 0
    same_generator = records([*command, "--rng", "torch"])
    for theirs, batch in zip(collated(), same_generator):
        real = theirs["attention_mask"].bool()
        tokens += int(real.sum())
        for name in "input_ids", "labels":
            agree(torch.equal(batch[name][0], theirs[name][real]), f"{name} under --rng torch")
    discard(same_generator)
    share = ours["loss_tokens"] / ours["tokens_out"]
    agree(abs(share - 0.15) < 0.002, f"{share:.2%} of the tokens are chosen")

    seconds, _ = best(lambda: discard(collated()))
    return Result(
        time_pipeline("pack-collate", ours["tokens_in"], command),
        [
            Timing("orjson + DataCollatorForLanguageModeling", tokens, seconds),
            Timing("the same, given bare lists", tokens, best(from_lists)[0]),
        ],
        memory(command),
        [
            f"the peer is timed on the first {count} of {ours['batches']} batches",
            f"--rng torch gives its masks; the default, which is timed, chooses {share:.2%}",
        ],
    )
