"""Writes tests/data/tokenizers/, so that the offline tests have the library's own answers.

texts.jsonl is the input. Each line of answers.jsonl has a tokenizer, small and trained here, and
the CRC-32 of the ids and of the decoded texts that the library gives, as JSON.
"""

import json
import zlib
from pathlib import Path
from typing import Any

import tokenizer_styles as styles
from tokenizers import Regex, pre_tokenizers

FOLDER = Path(__file__).resolve().parents[1] / "data/tokenizers"


def line(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"


def crc(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode())


def answer(name: str, tokenizer: Any, texts: list[str]) -> dict[str, Any]:
    ids = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    decoded = tokenizer.decode_batch(ids, skip_special_tokens=False)
    whole = json.loads(tokenizer.to_str())
    if name not in styles.STYLES:
        del whole["model"]["vocab"]  # <0x00> to <0xFF>
    return {"name": name, "ids": crc(ids), "texts": crc(decoded), "tokenizer": whole}


def main() -> None:
    texts = styles.awkward_texts(400, seed=0)
    styles.SIZE = 520
    prose = [" ".join(styles.FRAGMENTS[:60])] * 20
    answers = [answer(name, make(prose), texts) for name, make in styles.STYLES.items()]
    for name, pattern in styles.PATTERNS.items():
        split = pre_tokenizers.Split(Regex(pattern), "isolated")
        answers.append(answer(f"pattern-{name}", styles.showing_words(pre_tokenizer=split), texts))
    for name, parts in styles.COMPONENTS.items():
        answers.append(answer(f"only-{name}", styles.showing_words(**parts), texts))
    (FOLDER / "texts.jsonl").write_text("".join(line({"text": text}) for text in texts))
    (FOLDER / "answers.jsonl").write_text("".join(map(line, answers)))


if __name__ == "__main__":
    main()
