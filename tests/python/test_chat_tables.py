"""Chats and choices in Parquet, Arrow and CSV give the documents of the same JSON lines."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import feather, parquet

# Whatever Arrow adds to a message or a tool shows in the text.
TEMPLATE = "{{ tools | tojson }}{{ style }}{% for m in messages %}{{ m | tojson }}{% endfor %}"


def call(**arguments):
    return {"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}


QUESTION = {"role": "user", "content": "é"}
CHATS = [
    {"messages": [QUESTION, call(city="Oslo")], "tools": [{"name": "a"}], "id": 1},
    {"messages": [QUESTION, call(days=3)], "tools": [{"strict": True}], "id": 2},
    {"messages": [QUESTION], "chat_template_kwargs": {"style": "terse"}, "id": 3},
    {"messages": [QUESTION], "chat_template_kwargs": {"other": 1}, "id": 4},
]
KEYS = ["messages", "tools", "chat_template_kwargs", "id"]


def encode(*arguments, status=0):
    Path("template").write_text(TEMPLATE)
    command = ["tok-encode", "--tokenizer", "bytes", "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else [json.loads(line) for line in done.stdout.splitlines()]


def chats_in(path, *more, status=0):
    flags = ["--chat", "--chat-template", "template", "--loss-on", "all"]
    return encode(*flags, *more, path, status=status)


def texts(documents):
    return [bytes(document["input_ids"]).decode() for document in documents]


def wanted():
    def dumps(value):
        return json.dumps(value, ensure_ascii=False)

    return [
        dumps(chat.get("tools"))
        + chat.get("chat_template_kwargs", {}).get("style", "")
        + "".join(map(dumps, chat["messages"]))
        for chat in CHATS
    ]


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_the_nulls_that_arrow_adds_to_structs_are_left_out(write):
    write(pa.table({key: [chat.get(key) for chat in CHATS] for key in KEYS}), "chats")
    documents = chats_in("chats", "--keep", "id")
    assert texts(documents) == wanted()
    assert [document["id"] for document in documents] == [1, 2, 3, 4]


def test_columns_may_hold_strings_of_json():
    rows = [{key: json.dumps(chat[key]) if key in chat else "" for key in KEYS} for chat in CHATS]
    parquet.write_table(pa.Table.from_pylist(rows), "chats.parquet")
    with open("chats.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, KEYS)
        writer.writeheader()
        writer.writerows(rows)
    assert texts(chats_in("chats.parquet")) == texts(chats_in("chats.csv")) == wanted()


def test_a_null_row_is_a_bad_record_and_a_missing_column_an_error():
    turns = [{"from": "human", "value": "a"}]
    parquet.write_table(pa.table({"conversations": [None, turns]}), "chats")
    assert 'row 0: "conversations" is null' in chats_in("chats", status=1)
    assert [d["doc_id"] for d in chats_in("chats", "--on-error", "skip")] == [1]
    assert "no column log; the columns are" in chats_in("chats", "--field", "log", status=1)


def test_a_column_of_lists_gives_a_choice_for_each_item():
    parquet.write_table(pa.table({"q": ["a", "b"], "all": [["x", "y"], ["z"]]}), "questions")
    documents = encode("--prompt-field", "q", "--choices", "all", "questions")
    assert texts(documents) == ["ax", "ay", "bz"]
    assert [(d["group"], d["choice"]) for d in documents] == [(0, 0), (0, 1), (1, 0)]


def test_chat_render_imports_nothing_slow():
    code = "import sys, trainpipe.chat_render, trainpipe.chat_documents; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "safetensors", "pyarrow", "torch", "transformers"}.intersection(modules)


def test_without_jinja_the_message_gives_the_install_line():
    Path("jinja2.py").write_text("raise ImportError('No module named jinja2')")
    Path("chats").write_text(json.dumps(CHATS[0]))
    assert "-m pip install --upgrade jinja2" in chats_in("chats", status=1)
