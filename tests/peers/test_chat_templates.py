"""tok-encode --chat on every stock template in TRL's package.

The ids are compared with apply_chat_template's. The masks are judged by things that tok-encode does
not use: the marks in TRL's hand-patched twin of a template, where each message's words lie, the
text of the conversation so far with its generation prompt, and a list of the tokens that end turns.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest
import trl
from tokenizers import AddedToken, ByteLevelBPETokenizer, Tokenizer
from tools import BIN
from transformers import PreTrainedTokenizerFast

FOLDER = Path(trl.__file__).parent / "chat_templates"
STOCK = sorted(path for path in FOLDER.glob("*.jinja") if not path.stem.endswith("_training"))
TAG = r"<[|｜][^<>\s'\"{}]+>|</?(?:[a-z_]+|[a-z_]+\|)>|\[/?[A-Z_]+\]"
END_OF_TURN = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|END_OF_TURN_TOKEN|>", "<｜end▁of▁sentence｜>"),
    *("<|end|>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<|user|>", "<|observation|>"),
    *("<|return|>", "<|call|>", "<end_of_utterance>", "<|content_model_end_sampling|>"),
    *("<|eot|>", "<|eom|>", "</s>"),
)
HEADERS = ("<|im_start|>", "<|start_header_id|>", "<｜Assistant｜>", "<|turn>", "<|assistant|>")


# Words of the assistant begin with Mine, and all others with Theirs, but for the echo.
def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def calls(*cities, text=""):
    functions = [{"name": "weather", "arguments": {"city": city}} for city in cities]
    listed = [
        {"type": "function", "id": f"call0000{i}", "function": f} for i, f in enumerate(functions)
    ]
    return assistant(text, tool_calls=listed)


def result(text, number=0):
    return {"role": "tool", "name": "weather", "tool_call_id": f"call0000{number}", "content": text}


SYSTEM = {"role": "system", "content": "TheirsS be brief."}
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "TheirsP"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "TheirsD", "parameters": CITY},
    }
]
TWO_TURNS = [user("TheirsA?"), assistant("MineA."), user("TheirsB é?"), assistant("MineB 猫.")]
THOUGHTS = [
    *[user("TheirsA"), assistant("MineA", reasoning_content="MineR")],
    *[user("TheirsB"), assistant("MineB", reasoning_content="MineS")],
]
TOOL_USE = [user("TheirsA"), calls("MineC"), result("TheirsT"), assistant("MineA")]
ECHO = "Echo it"
CHATS = {
    "one turn": {"messages": TWO_TURNS[:2]},
    "three turns": {"messages": [*TWO_TURNS, user("TheirsC"), assistant("MineC\n\nMineD")]},
    "system": {"messages": [SYSTEM, *TWO_TURNS]},
    "user last": {"messages": TWO_TURNS[:3]},
    "echo": {"messages": [user(ECHO), assistant(ECHO), user(ECHO), assistant(ECHO)]},
    "empty": {"messages": [user("TheirsA"), assistant(""), user(""), assistant("MineB")]},
    "spaces": {
        "messages": [
            *[user(" TheirsA \n"), assistant("\n\n MineA \n")],
            *[user("\nTheirsB"), assistant(" MineB  ")],
        ]
    },
    "two answers": {"messages": [*TWO_TURNS[:2], assistant("MineC"), *TWO_TURNS[2:]]},
    "two questions": {"messages": [user("TheirsC"), *TWO_TURNS]},
    "late system": {"messages": [*TWO_TURNS[:3], SYSTEM, TWO_TURNS[3]]},
    "role words": {"messages": [user("TheirsA\nassistant\nTheirsB"), assistant("user\nMineA")]},
    "reasoning": {"messages": THOUGHTS},
    "thinking on": {"messages": THOUGHTS, "chat_template_kwargs": {"enable_thinking": True}},
    "thinking off": {"messages": TWO_TURNS, "chat_template_kwargs": {"enable_thinking": False}},
    "inline reasoning": {
        "messages": [*TWO_TURNS[:3], assistant("<think>\nMineR\n</think>\n\nMineB")]
    },
    "tool": {"messages": [SYSTEM, *TOOL_USE], "tools": TOOLS},
    "call last": {"messages": TOOL_USE[:2], "tools": TOOLS},
    "two calls": {
        "messages": [
            *[user("TheirsA"), calls("MineC", "MineD", text="MineE")],
            *[result("TheirsT"), result("TheirsU", 1), assistant("MineA"), *TWO_TURNS[2:]],
        ],
        "tools": TOOLS,
    },
    "null content": {"messages": [user("TheirsA"), calls("MineC", text=None)], "tools": TOOLS},
    "user after result": {"messages": [*TOOL_USE[:3], *TWO_TURNS[2:]], "tools": TOOLS},
    "two rounds": {"messages": [*TOOL_USE, *TOOL_USE], "tools": TOOLS},
    "chained calls": {"messages": [*TOOL_USE[:3], *TOOL_USE[1:]], "tools": TOOLS},
}


@pytest.fixture(scope="module")
def small_bpe():
    """GPT-2's pattern, under which a header's newlines are split by the text after them."""
    text = json.dumps(CHATS) + " assistant\n\n model\n\n\n user  Assistant: \n\n"
    model = ByteLevelBPETokenizer()
    model.train_from_iterator([text] * 2, vocab_size=600, show_progress=False)
    return model.to_str()


def tokenizer_for(template, small_bpe):
    backend = Tokenizer.from_str(small_bpe)
    tags = sorted(set(re.findall(TAG, template)))
    backend.add_special_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def in_parts(message):
    return message | {"content": [{"type": "text", "text": message["content"] or ""}]}


def with_string_arguments(message):
    message = json.loads(json.dumps(message))
    for call in message.get("tool_calls", []):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    return message


def apply(tokenizer, chat, messages=None, **options):
    """None if the template refuses the chat."""
    try:
        return tokenizer.apply_chat_template(
            messages or chat["messages"],
            tools=chat.get("tools"),
            **chat.get("chat_template_kwargs", {}),
            **options,
        )
    except Exception:  # noqa: BLE001
        return None


def chats_for(tokenizer):
    """Each chat that the template takes, in the form that it wants."""
    wants_parts = "MineA" not in (apply(tokenizer, CHATS["one turn"], tokenize=False) or "")
    for name, chat in CHATS.items():
        messages = [in_parts(m) if wants_parts else m for m in chat["messages"]]
        for form in messages, [with_string_arguments(m) for m in messages]:
            if apply(tokenizer, chat, form, tokenize=False):
                yield name, chat | {"messages": form}
                break


def faults_by_words(text, offsets, mask):
    words = [(m.span(), m[1] == "Mine") for m in re.finditer("(Mine|Theirs)[A-Z]", text)]
    words += [(m.span(), i % 2 == 1) for i, m in enumerate(re.finditer(ECHO, text))]
    for (start, stop), wanted in words:
        if {m for (a, b), m in zip(offsets, mask) if a < stop and b > start} != {wanted}:
            yield f"the loss on {text[start:stop]} is not {wanted}"


def faults_by_prompts(tokenizer, chat, text, offsets, mask):
    """Where the text goes on from what the model would be given, loss begins right there."""
    messages = chat["messages"]
    for i, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        prompt = apply(tokenizer, chat, messages[:i], tokenize=False, add_generation_prompt=True)
        if prompt and text.startswith(prompt) and not text.startswith(HEADERS, len(prompt)):
            first = next(t for t, (_, stop) in enumerate(offsets) if stop > len(prompt))
            if not mask[first] or (mask[first - 1] and messages[i - 1]["role"] != "assistant"):
                yield f"loss does not begin after the prompt for message {i}"


def faults_by_endings(tokens, mask):
    for t, token in enumerate(tokens[:-1]):
        if (
            mask[t]
            and not mask[t + 1]
            and token not in END_OF_TURN
            and tokens[t + 1] not in HEADERS
        ):
            yield f"loss stops at {token!r}"
        if mask[t] and token in HEADERS:
            yield f"the header's {token} takes loss"


def faults_by_twin(tokens, mask, theirs):
    """The twins differ from our rule in these ways, and must agree in all others."""
    for t, token in enumerate(tokens):
        earlier = "".join(tokens[:t]).rstrip()
        after_the_end = earlier.endswith(END_OF_TURN) and token.strip() in ("", "</s>")
        opens_reasoning = re.search(r"</?think>\s*$", earlier + token) and not (
            token == "</think>" and earlier.endswith(("MineR", "MineS"))
        )
        if mask[t] != theirs[t] and not (after_the_end if theirs[t] else opens_reasoning):
            yield f"token {t}, {token!r}, differs from the twin's mask"


def faults(tokenizer, twin, chat, document):
    masked = apply(tokenizer, chat, return_dict=True, return_assistant_tokens_mask=True)
    ids, mask = document["input_ids"], document["assistant_masks"]
    if ids != masked["input_ids"]:
        return ["the ids differ"]
    if any(masked["assistant_masks"]):
        return [] if mask == masked["assistant_masks"] else ["its own marks are not honoured"]
    text = apply(tokenizer, chat, tokenize=False)
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    offsets = offsets["offset_mapping"]
    tokens = [text[start:stop] for start, stop in offsets]
    found = [
        *faults_by_words(text, offsets, mask),
        *faults_by_prompts(tokenizer, chat, text, offsets, mask),
        *faults_by_endings(tokens, mask),
    ]
    options = {"chat_template": twin, "return_dict": True, "return_assistant_tokens_mask": True}
    marked = twin and apply(tokenizer, chat, **options)
    if marked and marked["input_ids"][: len(ids)] == ids:  # GLM's twins add a last token
        found += faults_by_twin(tokens, mask, marked["assistant_masks"])
    shown = "".join(f"«{token}»" if loss else token for token, loss in zip(tokens, mask))
    return found and [*found, shown.replace("»«", "")[-400:]]


def judge(path, small_bpe, folder):
    """The names of the chats that are refused, and the faults of those that are wrong."""
    tokenizer = tokenizer_for(path.read_text(), small_bpe)
    tokenizer.save_pretrained(folder)
    twin = path.with_stem(f"{path.stem}_training")
    twin = twin.read_text() if twin.exists() else None
    chats = dict(chats_for(tokenizer))
    assert len(chats) >= 8, path.stem
    done = subprocess.run(
        [BIN / "tok-encode", "--tokenizer", folder, "--chat", "--json", "--keep", "name"]
        + ["--on-error", "skip", "--threads", "1"],
        input="".join(json.dumps(chat | {"name": name}) + "\n" for name, chat in chats.items()),
        capture_output=True,
        text=True,
        check=False,
    )
    documents = {d["name"]: d for d in map(json.loads, done.stdout.splitlines())}
    wrong = {name: faults(tokenizer, twin, chats[name], d) for name, d in documents.items()}
    refused = sorted(chats.keys() - documents.keys())
    assert not refused or "cannot tell" in done.stderr, (path.stem, done.stderr)
    return refused, {name: found for name, found in wrong.items() if found}


def test_nearly_all_stock_templates_are_right_and_none_is_wrong(small_bpe, tmp_path):
    verdicts = {path.stem: judge(path, small_bpe, tmp_path / path.stem) for path in STOCK}
    refused = {name: chats for name, (chats, _) in verdicts.items() if chats}
    wrong = {name: found for name, (_, found) in verdicts.items() if found}
    right = len(STOCK) - len(refused.keys() | wrong.keys())
    print(f"{right} right, {len(refused)} refused in part, {len(wrong)} wrong; refused: {refused}")
    assert not wrong, "\n".join(f"{name}: {min(found.items())}" for name, found in wrong.items())
    assert right >= 0.95 * len(STOCK) > 0
