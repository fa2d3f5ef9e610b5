"""tok-encode beside the tokenizers library: the same ids, and the same text back."""

import functools
import gzip
import json
import random
import shutil
from itertools import pairwise, product
from pathlib import Path

import pytest
from conftest import sample
from huggingface_hub import snapshot_download
from tokenizer_styles import (
    BYTE_TOKENS,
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
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tools import GPT2, json_lines, records, report, run, to_lines
from transformers import AutoTokenizer, EsmTokenizer

BERT = "google-bert/bert-base-uncased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"
XLM_R = "FacebookAI/xlm-roberta-base"
PUBLISHED = [GPT2, BERT, SMOL, "FacebookAI/roberta-base", T5, XLM_R]
BY_CHARACTER = """NFC NFKC NFD NFKD Lowercase StripAccents Bert BertPreTokenizer Whitespace Digits
    Punctuation ByteLevel llama3 Nmt"""


@functools.cache
def published(name):
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.txt"]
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
    lines = to_lines({"text": text} for text in texts)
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


def check_every_character(path):
    """All planes that have characters, each character between those that it might combine with."""
    codes = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFF]
    cases = [f"a{c}{c}\u0323 1{c}가{c} ²{c}" for c in map(chr, codes)]
    texts = [" ".join(cases[start : start + 16]) for start in range(0, len(cases), 16)]
    theirs = Tokenizer.from_file(str(path)).encode_batch_fast(texts)
    assert_same(texts, encode(path, texts), [encoding.ids for encoding in theirs])


@pytest.mark.parametrize("name", BY_CHARACTER.split())
def test_every_character(name, tmp_path):
    check_every_character(saved(showing_words(**COMPONENTS[name]), tmp_path))


def test_every_character_under_a_published_charsmap(tmp_path):
    normalizer = Tokenizer.from_file(str(published(XLM_R) / "tokenizer.json")).normalizer
    check_every_character(saved(showing_words(normalizer=normalizer), tmp_path))


@pytest.mark.parametrize("seed", range(100))
def test_random_unigram(seed, tmp_path):
    """A few letters and a few scores, so that many segmentations tie or nearly do."""
    rng = random.Random(seed)
    letters = "ab▁é語"
    scores = [rng.choice([-rng.randrange(5), -20 * rng.random()]) for _ in range(4)]
    tokens = ["".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 60))]
    tokens += rng.choice([[], BYTE_TOKENS, BYTE_TOKENS[:0xE0]])
    vocab = [(token, rng.choice(scores)) for token in ["<unk>", *tokens]]
    tokenizer = Tokenizer(models.Unigram(vocab, 0, byte_fallback=rng.random() < 0.5))
    if rng.random() < 0.5:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=rng.random() < 0.5)
    pieces = [*letters * 3, " ", "x", "😀", "<unk>", "<0x61>"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(300)]
    check(saved(tokenizer, tmp_path), texts)


@pytest.mark.parametrize("name", PUBLISHED)
def test_roles_are_those_of_transformers(name):
    theirs = AutoTokenizer.from_pretrained(published(name))
    ends = {
        "--bos": theirs.bos_token or theirs.cls_token,
        "--eos": theirs.eos_token or theirs.sep_token,
    }
    ends = {flag: token for flag, token in ends.items() if token}
    flags = ["--tokenizer", published(name), "--json", "--no-special", *ends]
    ours = report("tok-encode", *flags, stdin=b'{"text":""}')
    assert ours["input_ids"] == theirs.convert_tokens_to_ids([*ends.values()])
    meta = ours["meta"]
    assert meta["vocab_size"] == len(theirs)
    assert (meta.get("pad_id"), meta.get("mask_id")) == (theirs.pad_token_id, theirs.mask_token_id)
    marked = {id for id, token in theirs.added_tokens_decoder.items() if token.special}
    assert meta["special_ids"] == sorted(marked | set(theirs.all_special_ids))


def check_folder(folder, texts):
    theirs = AutoTokenizer.from_pretrained(folder)
    assert_same(texts, encode(folder, texts), theirs(texts, verbose=False)["input_ids"])
    meta = report("tok-encode", "--tokenizer", folder, "--json", stdin=b'{"text":""}')["meta"]
    assert meta["vocab_size"] == len(theirs)
    assert set(theirs.all_special_ids) <= set(meta.get("special_ids", []))


@pytest.mark.parametrize("name", ["esm2", "nucleotide"])
def test_bionemo_folder(name):
    folder = sample("bionemo-tokenizers") / name
    lines = []
    for fasta in "uniref90.fasta.gz", "metagenomes.fasta.gz":
        lines += gzip.decompress(sample(fasta).read_bytes()).decode().splitlines()[:3000]
    check_folder(folder, [*lines, *awkward_texts(1000, seed=9), "<cls>A<eos><BOS>C<EOS>"])


@pytest.mark.parametrize("seed", range(300))
def test_random_folder(seed, tmp_path):
    """The same few tokens, listed and named at random in each of a folder's files."""
    rng = random.Random(seed)
    names = ["<a>", "<b>", "<C>", "<d>", "<a>b", "ab", "b"]
    special = rng.sample(names, 4)

    def some(items, most):
        return rng.sample(items, rng.randint(0, most))

    def token(name):
        flags = {key: rng.random() < 0.3 for key in ["lstrip", "rstrip", "normalized"]}
        return {"content": name, **flags, "special": name in special}

    def special_tokens(forms):
        keys = some(["bos_token", "eos_token", "unk_token", "pad_token", "mask_token"], 3)
        lists = some(["additional_special_tokens", "extra_special_tokens"], 1)
        named = {key: rng.choice([*forms, None]) for key in keys}
        return named | {key: some(special[2:], 2) for key in lists}

    vocab = {name: id for id, name in enumerate([*"<> abcCd", "ab"])}
    tokenizer = Tokenizer(models.BPE(vocab, [("a", "b")]))
    tokenizer.normalizer = normalizers.Lowercase()
    own = some(names, 3)
    tokenizer.add_tokens([AddedToken(**token(name)) for name in own])
    saved(tokenizer, tmp_path)

    with_flags = token(special[0])
    config = special_tokens([with_flags | {"__type": "AddedToken"}, *special[1:]])
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    config["split_special_tokens"] = rng.random() < 0.3
    if rng.random() < 0.2:
        config["image_token"] = special[1]
    ids = rng.sample(range(len(vocab), len(vocab) + 6), 3)
    if rng.random() < 0.6:
        config["added_tokens_decoder"] = dict(zip(ids, map(token, some(names, 3))))
    ordinary = [name for name in names if name not in special + own]
    others = {
        "special_tokens_map": special_tokens([with_flags, *special[1:]]),
        "added_tokens": dict(zip(ordinary, ids))
        | {name: tokenizer.token_to_id(name) for name in own},
    }
    for name, content in [("tokenizer_config", config), *some([*others.items()], 2)]:
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    pieces = [*names, "<c>", " ", " ", "a"]
    check_folder(tmp_path, ["".join(rng.choices(pieces, k=6)) for _ in range(100)])


@pytest.mark.parametrize(
    "name, file, settings",
    [
        (BERT, "tokenizer.json", {"do_lower_case": False}),
        (BERT, "tokenizer.json", {"do_lower_case": True, "strip_accents": False}),
        (BERT, "vocab.txt", {}),
        (BERT, "vocab.txt", {"do_lower_case": False, "tokenize_chinese_chars": False}),
        (
            BERT,
            "vocab.txt",
            {"additional_special_tokens": ["<left>"], "split_special_tokens": True},
        ),
        (GPT2, "tokenizer.json", {"add_prefix_space": True}),
        (
            GPT2,
            "tokenizer.json",
            {"add_prefix_space": True, "tokenizer_class": "TokenizersBackend"},
        ),
    ],
)
def test_settings_override_components(name, file, settings, tmp_path):
    for copied in "config.json", file:
        shutil.copy(published(name) / copied, tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    check_folder(tmp_path, awkward_texts(1000, seed=10))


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
    pieces = [*tokens, *"Jj*<> \n\t\x1cé", "<mas"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(20))) for _ in range(2000)]
    ids = theirs(texts)["input_ids"]
    assert_same(texts, encode(tmp_path, texts), ids)
    assert_same(ids, decode(tmp_path, ids), [theirs.decode(row) for row in ids])


@pytest.mark.parametrize("eos_token", ["<eos>", None])
def test_esm_folder_with_added_tokens(eos_token, tmp_path):
    """Its tokens are k-mers, as Nucleotide Transformer's are, and added ones are made of them."""
    kmers = ["".join(bases) for size in (3, 1) for bases in product("ACGT", repeat=size)]
    vocab = ["<unk>", "<pad>", "<mask>", "<cls>", "<eos>", *kmers]
    (tmp_path / "vocab.txt").write_text("\n".join(vocab))
    tokenizer = EsmTokenizer(str(tmp_path / "vocab.txt"), eos_token=eos_token)
    added = ["[TAG]", "mC", "N", "GATTACA"]
    tokenizer.add_tokens(added)
    tokenizer.add_special_tokens({"sep_token": "[CAT]"})
    tokenizer.save_pretrained(tmp_path)
    rng = random.Random(11)
    pieces = [*"ACGT" * 4, *added, *vocab[:5], "[CAT]", " ", "x"]
    check_folder(tmp_path, ["".join(rng.choices(pieces, k=12)) for _ in range(2000)])


@pytest.mark.parametrize("name", [GPT2, BERT, T5, XLM_R])
def test_folder_saved_after_adding_tokens(name, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(published(name))
    tokenizer.add_tokens(["Word", AddedToken("<left>", lstrip=True), "ＡＢ"])
    tokenizer.add_special_tokens({"pad_token": "<both>", "extra_special_tokens": ["<right>"]})
    tokenizer.save_pretrained(tmp_path)
    check_folder(tmp_path, awkward_texts(2000, seed=12))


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
