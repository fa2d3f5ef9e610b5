"""Text in a message that spells one of the tokenizer's special tokens.

To keep such text apart from the template's own tokens, a mark goes before its last character. The
mark travels through the template, and is taken out of the result.
"""

import re
from typing import Any

MARK = "\ufdd0"  # a noncharacter, which Unicode reserves for such uses
WRITTEN_MARK = re.compile(r"\ufdd0|\\ufdd0")  # tojson and repr may escape it


class SpecialTokens:
    def __init__(self, tokens: list[str]) -> None:
        longest_first = sorted(filter(None, tokens), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def spelled_in(self, value: Any) -> bool:
        return self.pattern.search("\0".join(strings_of(value, []))) is not None

    def marked(self, value: Any) -> Any:
        """A copy of a JSON value, with a mark in each special token."""
        if isinstance(value, str):
            if WRITTEN_MARK.search(value):
                raise ValueError("--split-special cannot take U+FDD0 beside a special token")
            return self.pattern.sub(lambda token: token[0][:-1] + MARK + token[0][-1], value)
        if isinstance(value, dict):
            return {self.marked(key): self.marked(item) for key, item in value.items()}
        return [self.marked(item) for item in value] if isinstance(value, list) else value


def strings_of(value: Any, found: list[str]) -> list[str]:
    """Adds the keys and strings within a list or an object."""
    if type(value) is dict:
        found += value
        value = value.values()
    for item in value:
        if type(item) is str:
            found.append(item)
        elif type(item) is dict or type(item) is list:
            strings_of(item, found)
    return found


def without_marks(text: str, offsets: list[int]) -> tuple[str, list[int], list[int]]:
    """The text without marks, the offsets adjusted to it, and where each marked token ends."""
    marks = [mark.span() for mark in WRITTEN_MARK.finditer(text)]
    ends, removed = [], 0
    for start, stop in marks:
        ends.append(start - removed + 1)
        removed += stop - start
    moved = [at - sum(stop - start for start, stop in marks if stop <= at) for at in offsets]
    return WRITTEN_MARK.sub("", text), moved, ends
