"""tok-encode beside the tokenizers library: the same ids, and the same text back."""

import functools
import gzip
import json
import random
from itertools import pairwise
from pathlib import Path

import pytest
from conftest import sample
from huggingface_hub import snapshot_download
from tokenizer_styles import (
    COMPONENTS,
    DECODERS,
    NORMALIZERS,
    PATTERNS,
    PRE_TOKENIZERS,
    STYLES,
    awkward_texts,
    showing_words,
    with_added_tokens,
)
from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tools import GPT2, json_lines, records, report, run
from transformers import AutoTokenizer, EsmTokenizer

BERT = "google-bert/bert-base-uncased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLISHED = [GPT2, BERT, SMOL, "FacebookAI/roberta-base"]
BY_CHARACTER = """NFC NFKC NFD NFKD Lowercase StripAccents Bert BertPreTokenizer Whitespace Digits
    Punctuation ByteLevel llama3"""


@functools.cache
def published(name):
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json"]
    return Path(snapshot_download(name, allow_patterns=files))


@pytest.fixture(scope="module", params=[*PUBLISHED, *STYLES])
def path(request, tmp_path_factory):
    if request.param in PUBLISHED:
        return published(request.param) / "tokenizer.json"
    path = tmp_path_factory.mktemp(request.param) / "tokenizer.json"
    prose = [page.read_text() for page in sorted(Path(__file__).parents[2].glob("man/*.[1-9]"))]
    STYLES[request.param](prose + awkward_texts(300, seed=1)).save(str(path))
    return path


def encode(path, texts, *flags):
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    found = []
    for frame in records(run("tok-encode", "--tokenizer", path, "--quiet", *flags, stdin=lines)):
        ids, offsets = frame["input_ids"].tolist(), frame["offsets"].tolist()
        found += [ids[start:stop] for start, stop in pairwise(offsets)]
    return found


def decode(path, documents, *flags):
    lines = run("tok-encode", "--tokenizer", path, "--decode", *flags, stdin=json_lines(documents))
    return [json.loads(line)["text"] for line in lines.splitlines()]


def assert_same(inputs, ours, theirs):
    """Shows the shortest input that differs, from near the first difference."""
    wrong = [row for row in zip(inputs, ours, theirs, strict=True) if row[1] != row[2]]
    if wrong:
        given, got, want = min(wrong, key=lambda row: len(row[0]))
        at = next(
            (i for i, (a, b) in enumerate(zip(got, want)) if a != b), min(len(got), len(want))
        )
        near = slice(max(at - 3, 0), at + 8)
        pytest.fail(f"{len(wrong)} differ; {given[:200]!a}: {got[near]!a}, not {want[near]!a}")


def check(path, texts):
    library = Tokenizer.from_file(str(path))
    ids = [encoding.ids for encoding in library.encode_batch_fast(texts)]
    assert_same(texts, encode(path, texts), ids)
    assert_same(ids, decode(path, ids), library.decode_batch(ids, skip_special_tokens=False))


def test_web_pages(path):
    with gzip.open(sample("dclm.jsonl.gz")) as file:
        check(path, [json.loads(line)["text"] for line in file])


def test_awkward_text(path):
    check(path, awkward_texts(5000, seed=2))


def test_long_words(path):
    letters = "".join(random.Random(3).choices("etaoinsh", k=200_000))
    check(
        path, [letters, *(unit * 50_000 for unit in ["a", " ", "\n ", "7", "語", "\u0301\u0323"])]
    )


def test_any_ids_decode_alike(path):
    library = Tokenizer.from_file(str(path))
    rng = random.Random(4)
    pools = [range(library.get_vocab_size()), range(300)]
    ids = [rng.choices(rng.choice(pools), k=rng.randrange(12)) for _ in range(5000)]
    assert_same(ids, decode(path, ids), library.decode_batch(ids, skip_special_tokens=False))


def test_no_special(path):
    library = Tokenizer.from_file(str(path))
    texts = awkward_texts(200, seed=5)
    bare = [encoding.ids for encoding in library.encode_batch(texts, add_special_tokens=False)]
    assert_same(texts, encode(path, texts, "--no-special"), bare)
    ids = [library.encode(text).ids for text in ["a cat", "the end."]]
    assert decode(path, ids, "--no-special") == library.decode_batch(ids)


def saved(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder / "tokenizer.json"


@pytest.mark.parametrize("name", COMPONENTS)
def test_component(name, tmp_path):
    check(saved(showing_words(**COMPONENTS[name]), tmp_path), awkward_texts(1500, seed=6))


@pytest.mark.parametrize("seed", range(60))
def test_components_in_any_order(seed, tmp_path):
    rng = random.Random(seed)
    cuts = [name for name in PRE_TOKENIZERS if name not in ("Metaspace-first", "Digits-Metaspace")]
    tokenizer = showing_words(
        normalizer=normalizers.Sequence(rng.sample([*NORMALIZERS.values()], rng.randrange(3))),
        pre_tokenizer=pre_tokenizers.Sequence([PRE_TOKENIZERS[n] for n in rng.sample(cuts, 3)]),
        decoder=decoders.Sequence(rng.sample(DECODERS, rng.randrange(4))),
    )
    check(saved(with_added_tokens(tokenizer), tmp_path), awkward_texts(300, seed))


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("wrapping", ["{}", "(?:{})"], ids=["as-published", "through-pcre2"])
def test_pattern(name, wrapping, tmp_path):
    split = pre_tokenizers.Split(Regex(wrapping.format(PATTERNS[name])), "isolated")
    check(saved(showing_words(pre_tokenizer=split), tmp_path), awkward_texts(4000, seed=7))


@pytest.mark.parametrize("name", BY_CHARACTER.split())
def test_every_character(name, tmp_path):
    """All planes that have characters, each character between those that it might combine with."""
    codes = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFF]
    cases = [f"a{c}{c}\u0323 1{c}가{c}" for c in map(chr, codes)]
    texts = [" ".join(cases[start : start + 16]) for start in range(0, len(cases), 16)]
    path = saved(showing_words(**COMPONENTS[name]), tmp_path)
    theirs = Tokenizer.from_file(str(path)).encode_batch_fast(texts)
    assert_same(texts, encode(path, texts), [encoding.ids for encoding in theirs])


@pytest.mark.parametrize("name", PUBLISHED)
def test_roles_are_those_of_transformers(name):
    theirs = AutoTokenizer.from_pretrained(published(name))
    flags = ["--tokenizer", published(name), "--json", "--no-special", "--bos", "--eos"]
    ours = report("tok-encode", *flags, stdin=b'{"text":""}')
    ends = [theirs.bos_token or theirs.cls_token, theirs.eos_token or theirs.sep_token]
    assert ours["input_ids"] == theirs.convert_tokens_to_ids(ends)
    meta = ours["meta"]
    assert meta["vocab_size"] == len(theirs)
    assert (meta.get("pad_id"), meta.get("mask_id")) == (theirs.pad_token_id, theirs.mask_token_id)
    marked = {id for id, token in theirs.added_tokens_decoder.items() if token.special}
    assert meta["special_ids"] == sorted(marked | set(theirs.all_special_ids))


def test_esm_folder(tmp_path):
    tokens = [
        "<cls>",
        "<pad>",
        "<eos>",
        "<unk>",
        *"LAGVSERTIDPKQNFYMHWCXBUZO.-",
        "<null_1>",
        "<mask>",
    ]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens))
    theirs = EsmTokenizer(str(tmp_path / "vocab.txt"))
    rng = random.Random(8)
    pieces = [*tokens, *"Jj*<> \n\té", "<mas"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(20))) for _ in range(2000)]
    ids = theirs(texts)["input_ids"]
    assert_same(texts, encode(tmp_path, texts), ids)
    assert_same(ids, decode(tmp_path, ids), [theirs.decode(row) for row in ids])


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_prompts_are_masked_as_in_trl(name, tmp_path):
    from datasets import Dataset
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
    from trl import SFTConfig, SFTTrainer

    with gzip.open(sample("dclm.jsonl.gz")) as file:
        texts = [json.loads(line)["text"][:200] for line in file]
    rows = [
        {"prompt": t[: 1 + i % 150], "completion": t[1 + i % 150 :]} for i, t in enumerate(texts)
    ]
    folder = published(name)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        eos_token=AutoTokenizer.from_pretrained(folder).eos_token,
    )
    theirs = SFTTrainer(
        GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1)),
        SFTConfig(str(tmp_path), use_cpu=True, bf16=False),
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
    ).train_dataset
    Dataset.from_list(rows).to_json(tmp_path / "rows.jsonl")
    flags = ["--tokenizer", folder, "--prompt-field", "prompt", "--eos", tmp_path / "rows.jsonl"]
    batches = records(run("pack-collate", "--batch-size", 1, stdin=run("tok-encode", *flags)))
    for ours, row in zip(batches, theirs, strict=True):
        assert ours["input_ids"][0].tolist() == row["input_ids"]
        assert ours["labels"][0, 1:].tolist() == row["labels"][1:]
