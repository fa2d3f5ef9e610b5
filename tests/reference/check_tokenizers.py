"""tok-encode against the answers that tests/peers/record_tokenizers.py took from the library."""

import json
import zlib
from pathlib import Path
from typing import Any

from harness import from_lines, run

DATA = Path(__file__).resolve().parents[1] / "data/tokenizers"
COMMAND = "tok-encode --tokenizer tokenizer.json"


def crc(lines: bytes, key: str) -> int:
    return zlib.crc32(json.dumps([line[key] for line in from_lines(lines)]).encode())


def decode(command: str, ids: bytes) -> bytes:
    """Where the loss changes, decoding goes piece by piece; the pieces must make the same text."""
    docs = [
        {
            "input_ids": row,
            "completion_mask": [i // (len(row) // 200 + 1) % 2 for i in range(len(row))],
        }
        for row in (line["input_ids"] for line in from_lines(ids))
    ]
    texts = run(f"{command} --decode --show-loss", "\n".join(map(json.dumps, docs)).encode())
    for line in from_lines(texts):
        assert "".join(text for text, _ in line["spans"]) == line["text"], line
    return texts


def agrees(answer: Any) -> bool:
    bytes_only = {f"<0x{byte:02X}>": byte for byte in range(256)}
    answer["tokenizer"]["model"].setdefault("vocab", bytes_only)
    Path("tokenizer.json").write_text(json.dumps(answer["tokenizer"]))
    ids = run(f"{COMMAND} --json", (DATA / "texts.jsonl").read_bytes())
    texts = decode(COMMAND, ids)
    return [crc(ids, "input_ids"), crc(texts, "text")] == [answer["ids"], answer["texts"]]


def recorded() -> None:
    answers = from_lines((DATA / "answers.jsonl").read_bytes())
    wrong = [answer["name"] for answer in answers if not agrees(answer)]
    assert answers and not wrong, f"{wrong} differ; make test-peers shows where"


def recorded_sentencepiece() -> None:
    """The answers are from tests/peers/record_sentencepiece.py."""
    folder = DATA.parent / "sentencepiece"
    lines = (DATA / "texts.jsonl").read_bytes()
    long_text = "".join(line["text"] for line in from_lines(lines)) * 4
    lines += json.dumps({"text": long_text}).encode()
    answers = from_lines((folder / "answers.jsonl").read_bytes())
    assert answers
    for answer in answers:
        Path("tokenizer.model").write_bytes((folder / f"{answer['name']}.model").read_bytes())
        ids = run("tok-encode --tokenizer tokenizer.model --json", lines)
        texts = decode("tok-encode --tokenizer .", ids)
        got = [crc(ids, "input_ids"), crc(texts, "text")]
        assert got == [answer["ids"], answer["texts"]], f"{answer['name']} differs"
