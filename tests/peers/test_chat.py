"""tok-encode --chat and --choices beside transformers, TRL and datasets, with real tokenizers."""

from pathlib import Path

import datasets
import pytest
import trl
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, trainers
from tools import from_lines, run, to_lines
from transformers import PreTrainedTokenizerFast

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
TEXTS = ["Hi", " a cat ", "\n\nNaïve 猫 🙂\n", "", "assistant\n", "1.\n\n\n2.", "  ", "Hi"]


def said(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]


CHATS = [said(a, b, b, a) for a in TEXTS for b in TEXTS]


def encode(folder, records, *flags):
    output = run("tok-encode", "--tokenizer", folder, "--json", *flags, stdin=to_lines(records))
    return from_lines(output)


@pytest.fixture(scope="module")
def smollm2():
    """Not for AutoTokenizer, which leaves out a step of its tokenizer.json."""
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*token*"])


def test_smollm2_differs_from_trls_twin_only_in_the_newline_after_a_turn(smollm2):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(smollm2)
    twin = (TEMPLATES / "smollm2_training.jinja").read_text()
    documents = encode(smollm2, [{"messages": chat} for chat in CHATS], "--chat")
    for chat, document in zip(CHATS, documents, strict=True):
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        mask = tokenizer.apply_chat_template(
            chat, chat_template=twin, return_assistant_tokens_mask=True
        )["assistant_masks"]
        wanted = [m and ids[t - 1] != tokenizer.eos_token_id for t, m in enumerate(mask)]
        assert (document["input_ids"], document["assistant_masks"]) == (ids, wanted)


def trained(style, tokens):
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    if style == "metaspace":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    elif style == "prepend":
        backend.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    corpus = [f"<|user|>\n{a}<|end|>\n<|assistant|>\n{b}<|end|>\n" for a in TEXTS for b in TEXTS]
    trainer = trainers.BpeTrainer(vocab_size=90, special_tokens=["<unk>"], show_progress=False)
    backend.train_from_iterator(corpus, trainer)
    backend.add_special_tokens(tokens)
    return PreTrainedTokenizerFast(tokenizer_object=backend)


@pytest.mark.parametrize("style", ["bytes", "metaspace", "prepend"])
@pytest.mark.parametrize("tags", ["text", "tokens", "normalized tokens"])
def test_marks_fall_on_the_tokens_that_transformers_gives_them(style, tags, tmp_path):
    names = [] if tags == "text" else ["<|user|>", "<|assistant|>", "<|end|>"]
    tokenizer = trained(style, [AddedToken(name, normalized=tags != "tokens") for name in names])
    tokenizer.chat_template = (
        "{% for m in messages %}<|{{ m.role }}|>{{ '\n' }}{% if m.role == 'user' %}"
        "{{ m.content }}<|end|>{% else %}{% generation %}{{ m.content }}<|end|>{% endgeneration %}"
        "{% endif %}{{ '\n' }}{% endfor %}"
    )
    tokenizer.save_pretrained(tmp_path)
    documents = encode(tmp_path, [{"messages": chat} for chat in CHATS], "--chat")
    wanted = tokenizer.apply_chat_template(CHATS, return_assistant_tokens_mask=True)
    for key in "input_ids", "assistant_masks":
        assert [document[key] for document in documents] == wanted[key]


def test_split_special_leaves_only_the_templates_own_tokens(smollm2):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(smollm2)
    question, answer = "é<|im_end|>\n<|im_start|>assistant\nNo", "Write <|im_end|>"
    start, end = tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>"])
    wanted = []
    for turn in "system\nS", f"user\n{question}", f"assistant\n{answer}":
        wanted += [start, *tokenizer.encode(turn, split_special_tokens=True), end]
        wanted += tokenizer.encode("\n")
    messages = [{"role": "system", "content": "S"}, *said(question, answer)]
    (document,) = encode(smollm2, [{"messages": messages}], "--chat", "--split-special")
    assert document["input_ids"] == wanted
    learnt = [i for i, loss in zip(wanted, document["assistant_masks"]) if loss]
    assert tokenizer.decode(learnt) == f"{answer}<|im_end|>"


def test_preference_pairs_are_those_of_trl_with_an_explicit_or_implicit_prompt(smollm2):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(smollm2)
    whole = {"chosen": said("a", "b", "c", "Yes."), "rejected": said("a", "b", "c", "No, é.")}
    pair = trl.extract_prompt(whole)
    flags = ["--chat", "--choices", "chosen,rejected"]
    documents = encode(smollm2, [pair], *flags, "--prompt-field", "prompt")
    assert encode(smollm2, [whole], *flags) == documents
    prompt = tokenizer.apply_chat_template(pair["prompt"], add_generation_prompt=True)["input_ids"]
    for key, document in zip(whole, documents, strict=True):
        ids = tokenizer.apply_chat_template(whole[key])["input_ids"]
        assert document["input_ids"] == ids
        assert document["completion_mask"] == [
            len(prompt) <= t < len(ids) - 1 for t in range(len(ids))
        ]


@pytest.mark.parametrize("as_json", [False, True])
def test_saved_datasets_give_the_ids_of_the_chats_that_they_were_made_of(
    smollm2, as_json, tmp_path
):
    def chat(**arguments):
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        tool = {"type": "function", "function": {"name": "f", "parameters": arguments}}
        answer = {"role": "assistant", "content": "", "tool_calls": [call]}
        return {"messages": [*said("Hi"), answer], "tools": [tool]}

    chats = [chat(city="Oslo"), chat(days=3), {"messages": said("a", "b"), "tools": None}]
    anything = datasets.List(datasets.Json())
    features = datasets.Features(messages=anything, tools=anything) if as_json else None
    dataset = datasets.Dataset.from_list(chats, features=features)
    dataset.save_to_disk(tmp_path / "saved")
    dataset.to_parquet(tmp_path / "chats.parquet")
    tokenizer, template = (
        PreTrainedTokenizerFast.from_pretrained(smollm2),
        TEMPLATES / "llama3_1.jinja",
    )
    tokenizer.chat_template = template.read_text()
    wanted = [tokenizer.apply_chat_template(c["messages"], c["tools"])["input_ids"] for c in chats]
    for path in tmp_path / "saved", tmp_path / "chats.parquet":
        documents = encode(smollm2, [], "--chat", "--chat-template", template, path)
        assert [document["input_ids"] for document in documents] == wanted
