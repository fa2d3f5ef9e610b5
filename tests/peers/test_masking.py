"""Real proteins: ids as EsmTokenizer's, masks as DataCollatorForLanguageModeling's."""

import itertools

import pytest
import torch
from conftest import sample
from tools import greedy, records, run
from torch.nn.functional import pad
from transformers import AutoTokenizer, DataCollatorForLanguageModeling, EsmTokenizer

VOCABULARY = ["<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-"]
VOCABULARY += ["<null_1>", "<mask>"]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    path = tmp_path_factory.mktemp("esm") / "vocab.txt"
    path.write_text("\n".join(VOCABULARY))
    return EsmTokenizer(str(path))


@pytest.fixture(scope="module")
def their_ids(proteins, tokenizer):
    return tokenizer(proteins)["input_ids"]


@pytest.fixture(scope="module")
def our_documents(uniref):
    return run("tok-encode", "--tokenizer", "esm2", uniref)


def masked(documents, *flags):
    flags = ("--objective", "mlm", "--rng", "torch", *flags)
    return records(run("pack-collate", *flags, stdin=documents))


def test_ids(our_documents, their_ids):
    ours = [
        frame["input_ids"][start:end].tolist()
        for frame in records(our_documents)
        for start, end in itertools.pairwise(frame["offsets"].tolist())
    ]
    assert ours
    for number, (ids, expected) in enumerate(zip(ours, their_ids, strict=True)):
        assert ids == expected, f"protein {number}"


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 42},
        {"seed": 0, "pad_to_multiple_of": 8, "mlm_probability": 0.3, "mask_replace_prob": 0.5},
        {"seed": 7, "mask_replace_prob": 1, "random_replace_prob": 0},
    ],
    ids=["defaults", "other-rates", "mask-only"],
)
def test_padded_masks(our_documents, their_ids, tokenizer, options):
    size = 8
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    ours = masked(our_documents, "--layout", "padded", "--batch-size", size, *flags)
    collate = DataCollatorForLanguageModeling(tokenizer, **options)
    for start, batch in zip(range(0, len(their_ids), size), ours, strict=True):
        theirs = collate([{"input_ids": ids} for ids in their_ids[start : start + size]])
        assert batch.keys() == theirs.keys()
        for name, tensor in batch.items():
            assert torch.equal(tensor, theirs[name]), f"{name} from protein {start}"


@pytest.mark.parametrize("multiple", [None, 16])
def test_thd_masks(our_documents, their_ids, tokenizer, multiple):
    budget = max(16384, *map(len, their_ids))
    flags = ["--rng-pad", multiple] if multiple else []
    ours = masked(our_documents, "--max-tokens", budget, "--seed", 1234, *flags)
    collate = DataCollatorForLanguageModeling(tokenizer, seed=1234, pad_to_multiple_of=multiple)
    for number, (batch, group) in enumerate(zip(ours, greedy(their_ids, budget), strict=True)):
        theirs = collate([{"input_ids": ids} for ids in group])
        real = theirs["attention_mask"].bool()
        for name in "input_ids", "labels":
            assert torch.equal(batch[name][0], theirs[name][real]), f"{name} of batch {number}"


@pytest.mark.parametrize("cp_size", [2, 4])
def test_bionemo_tokenizer_through_masking_and_sharding(uniref, proteins, cp_size):
    folder = sample("bionemo-tokenizers") / "esm2"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(proteins)["input_ids"]
    collate = DataCollatorForLanguageModeling(tokenizer, seed=5)
    size, chunks = 16, 2 * cp_size

    stream = run("tok-encode", "--tokenizer", folder, uniref)
    flags = ["--objective", "mlm", "--rng", "torch", "--seed", 5, "--batch-size", size]
    stream = run("pack-collate", *flags, "--pad-sequences-to", chunks, stdin=stream)
    shards = records(run("cp-shard", "--cp-size", cp_size, stdin=stream))
    assert len(shards) * size == len(ids) * cp_size

    for number, start in enumerate(range(0, len(ids), size)):
        group = ids[start : start + size]
        theirs = collate([{"input_ids": protein} for protein in group])
        for name, padding in ("input_ids", tokenizer.pad_token_id), ("labels", -100):
            cut = [
                pad(row[: len(protein)], (0, -len(protein) % chunks), value=padding).chunk(chunks)
                for row, protein in zip(theirs[name], group)
            ]
            for rank in range(cp_size):  # Rank r has chunk r from each end of each sequence.
                want = torch.cat([parts[i] for parts in cut for i in (rank, -1 - rank)])
                got = shards[number * cp_size + rank][name][0]
                assert torch.equal(got, want), f"{name} of batch {number}, rank {rank}"
