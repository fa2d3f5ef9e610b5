"""The rows of pack-collate: pack, best-fit and mask."""

import collections
import itertools
import math
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import orjson
import pyarrow.compute
import pyarrow.json
import simdjson
import torch
import workloads
from harness import CONDA, SCRATCH, Job, Rival, agree, call, records, scan_limit, stats, tool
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


def pack() -> Job:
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

    return Job(
        tokens,
        [command],
        [
            call("orjson + DataCollatorWithFlattening", tokens, lambda: discard(collated()), 45),
            call("simdjson, parsing alone, one core", tokens, parse_alone),
        ],
        ["every batch equals the collator's"],
        scan_limit(path, command),
        workloads.tenfold(command),
    )


def seqpacker(path: Path, tokens: int) -> tuple[Rival, int]:
    """seqpacker packs lengths alone, so pyarrow parses and gathers. Also gives its batches."""

    def parse() -> tuple[Any, Any]:
        ids = pyarrow.json.read_json(path)["input_ids"]
        return ids, pyarrow.compute.list_value_length(ids).to_numpy().astype(np.int64)

    script = Path(__file__).with_name("seqpacker_peer.py")
    command = [str(CONDA / "bin/python"), str(script), str(BUDGET)]
    theirs = orjson.loads(subprocess.check_output(command, input=parse()[1].tobytes()))
    order = np.array(theirs["order"])
    around = call("pyarrow", tokens, lambda: parse()[0].take(order))
    peer = Rival("pyarrow + seqpacker", tokens, lambda: around.seconds() + theirs["seconds"])
    return peer, theirs["batches"]


def best_fit() -> Job:
    path = workloads.documents()
    command = tool("pack-collate", "--max-tokens", BUDGET, "--strategy", "best-fit", path)
    ours = stats(command)
    tokens = ours["tokens_in"]
    datasets.disable_progress_bars()

    def trl() -> Any:
        # A fingerprint spares hashing the data. One batch lets TRL see all, as our buffer does.
        dataset = datasets.Dataset(pyarrow.json.read_json(path), fingerprint="bench")
        return pack_dataset(dataset, BUDGET, "bfd", map_kwargs={"batch_size": None})

    theirs = trl()
    their_tokens = sum(map(sum, theirs["seq_lengths"]))
    agree(ours["tokens_out"] == their_tokens, f"{ours['tokens_out']} tokens, not {their_tokens}")
    peers, counts, notes = (
        [call("pyarrow + TRL pack_dataset", tokens, trl, 25)],
        {"TRL": len(theirs)},
        [],
    )
    if (CONDA / "bin/python").exists():
        peer, counts["seqpacker"] = seqpacker(path, tokens)
        peers.append(peer)
    else:
        notes.append("SKIPPED seqpacker, which needs the environment of conda.yml")
    batches = f"{ours['batches']} batches; " + ", ".join(f"{k} {n}" for k, n in counts.items())
    agree(ours["batches"] <= min(counts.values()), batches)
    notes.append(f"{batches}; no packer can need fewer than {math.ceil(tokens / BUDGET)}")
    return Job(
        tokens, [command], peers, notes, scan_limit(path, command), workloads.tenfold(command)
    )


def mask() -> Job:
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

    return Job(
        ours["tokens_in"],
        [command],
        [
            call(
                "orjson + DataCollatorForLanguageModeling", tokens, lambda: discard(collated()), 500
            ),
            call("the same, given bare lists", tokens, from_lists),
        ],
        [
            f"the peer is timed on the first {count} of {ours['batches']} batches",
            f"--rng torch gives its masks; the default, which is timed, chooses {share:.2%}",
        ],
        scan_limit(path, command),
        workloads.tenfold(command),
    )
