"""dna-prep beside BioNeMo's own masks, from the checkout that TRAINPIPE_BIONEMO names.

Megatron and Transformer Engine need a GPU, and the functions used here need neither, so mocks stand
in for them."""

import ast
import importlib.util
import inspect
import json
import os
import random
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from tools import from_lines, json_lines, records, run
from transformers import AutoTokenizer

EVO2 = "evo2_megatron/src/bionemo/evo2"
EOD = 0


def load(path, monkeypatch):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, module)
    spec.loader.exec_module(module)
    return module


def functions_of(path, *names):
    """Only these functions of a file that imports half of Megatron."""
    tree = ast.parse(path.read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") in names]
    scope = {"torch": torch}
    exec(compile(tree, path, "exec"), scope)  # noqa: S102
    return SimpleNamespace(**scope)


@pytest.fixture
def recipes():
    checkout = os.environ.get("TRAINPIPE_BIONEMO")
    if not checkout:
        pytest.skip("set TRAINPIPE_BIONEMO to a checkout of NVIDIA/bionemo-framework")
    return Path(checkout, "bionemo-recipes/recipes")


@pytest.fixture
def hyena(recipes):
    path = recipes / EVO2 / "models/megatron/hyena/hyena_utils.py"
    return functions_of(path, "make_upper_case", "reweighted_cross_entropy")


@pytest.fixture
def evo2(recipes, hyena, monkeypatch):
    """The module evo2_dataset."""
    gpt = SimpleNamespace(GPTDataset=object)
    monkeypatch.setitem(sys.modules, "megatron.core.datasets.gpt_dataset", gpt)
    monkeypatch.setitem(sys.modules, "bionemo.evo2.models.megatron.hyena.hyena_utils", hyena)
    return load(recipes / EVO2 / "data/megatron/hyena/evo2_dataset.py", monkeypatch)


def prepared(documents, flags):
    lines = run("dna-prep", "--quiet", "--json", *flags.split(), stdin=json_lines(documents))
    return from_lines(lines)


def genome(rng, parts):
    """Sequences with tags of both of Evo 2's formats, and their end tokens."""
    tags = ["|d__Bacteria;p__Bacillota;s__Bacillus cereus|", "|;p__A;s__None|", "|r__Riboviria|"]
    text = ""
    for _ in range(parts):
        length = rng.choice([1, 2, 30, 200, 2047, 2048])
        text += rng.choice([*tags, "\0", "\0" + tags[0], "@", "#"])
        text += "".join(rng.choices("ACGTacgtNRYdh", [30] * 8 + [1] * 5, k=length))
    return list(text.encode())


def test_the_cases_of_bionemos_own_tests(recipes, evo2, monkeypatch):
    """Runs those tests with dna-prep in place of mask_phylogenetic_tags."""

    def ours(tokenized_sequence, *_args, **_kwargs):
        rows = torch.atleast_2d(tokenized_sequence).tolist()
        masks = [doc["loss_mask"] for doc in prepared(rows, "--mask-tags")]
        return torch.tensor(masks, dtype=torch.int).view(tokenized_sequence.shape)

    monkeypatch.setattr(evo2.Evo2Dataset, "mask_phylogenetic_tags", staticmethod(ours))
    monkeypatch.setitem(sys.modules, "bionemo.evo2.data.megatron.hyena.evo2_dataset", evo2)
    for name in (
        "megatron.bridge.training.tokenizers.config",
        "megatron.bridge.training.tokenizers.tokenizer",
        "megatron.core.datasets.utils",
        "bionemo.evo2.data.dataset_tokenizer",
    ):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    path = recipes / "evo2_megatron/tests/bionemo/evo2/data/megatron/hyena/test_evo2_dataset.py"
    theirs = load(path, monkeypatch)
    cases = [
        case
        for name, case in vars(theirs).items()
        if name.startswith("test_")
        and "cuda" not in name
        and "tag_tokens" in inspect.signature(case).parameters
    ]
    assert len(cases) >= 28
    for case in cases:
        case(theirs.tag_tokens.__wrapped__())


def test_tags_in_windows_cut_anywhere(evo2):
    rng, dataset = random.Random(1), evo2.Evo2Dataset
    ids = genome(rng, 300)
    bars = [t for t, token in enumerate(ids) if token == ord("|")]
    windows = []
    for _ in range(3000):
        near, length = (
            max(rng.choice(bars) + rng.randrange(-50, 5), 0),
            rng.choice([2, 9, 99, 4200]),
        )
        windows.append(ids[near : near + length] if rng.random() < 0.5 else ids[:near][-length:])
    windows = [window for window in windows if len(window) > 1]
    for window, doc in zip(windows, prepared(windows, "--mask-tags"), strict=True):
        want = dataset.mask_phylogenetic_tags(
            torch.tensor(window), dataset.TAG_BOUNDS, dataset.TAG_CHARS, EOD, dataset.MAX_TAG_LEN
        )
        assert doc["loss_mask"] == want.bool().tolist(), bytes(window)


@pytest.mark.parametrize("width", [512, 8192])
def test_evo2s_samples_and_loss(evo2, hyena, width):
    """Their samples are width + 1 tokens, and their masks lie on the labels' side of the shift."""
    ids = genome(random.Random(2), 200)
    ids = ids[: (len(ids) - 1) // width * width + 1]
    flags = "--mask-tags --acgt-only --lowercase-weight 0.1 --uppercase all"
    docs = run("dna-prep", *flags.split(), stdin=json_lines([ids]))
    layout = f"--layout fixed --max-tokens {width} --shift-labels --label-next-row"
    batches = records(run("pack-collate", *layout.split(), stdin=docs))[:-1]
    dataset = evo2.Evo2Dataset()
    dataset.config = SimpleNamespace(tokenizer=None)
    assert len(batches) == len(ids) // width
    for row, batch in enumerate(batches):
        text = torch.tensor(ids[row * width : (row + 1) * width + 1])
        sample = {"tokens": text[:-1], "labels": text[1:], "loss_mask": torch.ones(width)}
        sample = dataset._modify_gpt_batch(sample)
        labels, lower = hyena.make_upper_case(sample["labels"])
        weights = hyena.reweighted_cross_entropy(
            torch.ones(width), (labels, sample["loss_mask"], lower), 0.1, normalize_per_batch=False
        )
        scored = batch["shift_labels"][0] != -100
        assert torch.equal(batch["input_ids"][0], sample["tokens"])
        assert torch.equal(batch["shift_labels"][0][scored], labels[scored])
        assert torch.equal(batch["loss_weights"][0] * scored, weights)


def test_evo2s_samples_from_its_own_files(evo2, tmp_path):
    """The manual's pipeline for evo2_megatron: each row is Evo2Dataset's sample of that window."""
    rng, width = random.Random(4), 512
    genomes = [[t for t in genome(rng, 12) if t != EOD] + [EOD] for _ in range(5)]
    export = ["--to", "megatron", "-o", tmp_path / "train"]
    run("tensor-cat", *export, stdin=json_lines(genomes))
    windows = run("doc-mix", "--split", width, "--overlap", 1, tmp_path / "train.idx")
    docs = run("dna-prep", "--mask-tags", "--acgt-only", "--uppercase", "inputs", stdin=windows)
    layout = f"--layout padded --batch-size 1 --pad-to-multiple-of {width} --shift-labels"
    batches = records(run("pack-collate", *layout.split(), stdin=docs))
    dataset = evo2.Evo2Dataset()
    dataset.config = SimpleNamespace(tokenizer=None)
    lines = run("tensor-cat", "--json", stdin=windows).splitlines()
    differing = targets = 0
    for line, batch in zip(lines, batches, strict=True):
        text = torch.tensor(json.loads(line)["input_ids"])
        n = len(text) - 1
        sample = {"tokens": text[:-1], "labels": text[1:], "loss_mask": torch.ones(n)}
        sample = dataset._modify_gpt_batch(sample)
        labels = batch["shift_labels"][0, :n]
        assert torch.equal(batch["input_ids"][0, :n], sample["tokens"])
        assert torch.equal(labels[labels != -100], sample["labels"][labels != -100])
        differing += int((labels != -100).ne(sample["loss_mask"].bool()).sum())
        targets += n
    assert targets == sum(len(ids) - 1 for ids in genomes)
    assert differing == 0


@pytest.mark.parametrize("uppercase_labels", [False, True])
def test_opengenome2s_collator(recipes, monkeypatch, uppercase_labels):
    path = recipes / "opengenome2_llama_native_te/opengenome_collator.py"
    collator = load(path, monkeypatch).GenomicDataCollator(
        lambda ids: {"input_ids": torch.tensor([ids]), "labels": torch.tensor([ids])},
        uppercase_labels=uppercase_labels,
    )
    ids = [2, *genome(random.Random(3), 20), EOD]
    flags = ["--acgt-only", *["--uppercase=labels"] * uppercase_labels]
    docs = run("dna-prep", *flags, stdin=json_lines([ids]))
    [batch] = records(run("pack-collate", "--batch-size", 1, stdin=docs))
    torch.testing.assert_close(
        {name: batch[name] for name in ("input_ids", "labels")}, collator(ids)
    )


@pytest.mark.parametrize("length, overlap", [(8192, 200), (1000, 0), (64, 61)])
def test_windows_are_those_of_opengenome2s_tokenizer(recipes, length, overlap):
    folder = recipes / "opengenome2_llama_native_te/tokenizers/nucleotide_fast_tokenizer"
    rng = random.Random(5)
    sizes = [1, length - 2, length - 1, 2 * length - 4 - overlap, 2 * length - 3 - overlap, 20_000]
    texts = ["".join(rng.choices("ACGTacgtN", k=size)) for size in sizes]
    want = AutoTokenizer.from_pretrained(folder)(
        texts, max_length=length, stride=overlap, truncation=True, return_overflowing_tokens=True
    )
    docs = run("tok-encode", "--tokenizer", folder, "--lines", stdin="\n".join(texts).encode())
    flags = f"--split {length} --overlap {overlap} --wrap --json --quiet"
    got = map(json.loads, run("doc-mix", *flags.split(), stdin=docs).splitlines())
    assert sorted((doc["doc_id"], doc["input_ids"]) for doc in got) == sorted(
        zip(want["overflow_to_sample_mapping"], want["input_ids"])
    )
