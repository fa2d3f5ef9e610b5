"""Warnings of what a chat template leaves out of a conversation."""

import itertools
import re
from collections.abc import Iterator

from .chat_probes import Probes
from .chat_records import Message, warn
from .chat_special import strings_of

# What Probes.omitted names, in the words of a warning.
OMISSIONS = {
    "system": "system messages",
    "tool": "the results of tools",
    "tool_calls": "tool calls",
    "tools": "the list of tools",
    "reasoning_content": "reasoning",
}
OPENING = 32  # the characters of a text that are looked for first
WORD, WORDS = re.compile(r"[A-Za-z0-9]{3,}"), 8  # no template trims or escapes within a word
THINK_TAG = re.compile(r"</?think>")


def is_missing(text: str, rendered: str) -> bool:
    """Templates trim, quote and re-tag a text, so it counts as missing only if a word of it is."""
    if text[:OPENING] in rendered:
        return False
    words = itertools.islice(WORD.finditer(THINK_TAG.sub(" ", text)), WORDS)
    return any(word[0] not in rendered for word in words)


def texts_of(message: Message) -> Iterator[tuple[str, str]]:
    """(key, text) for each text of a message."""
    content = message.get("content")
    for part in content if isinstance(content, list) else [content]:
        texts = (
            [part.get(k) for k in ("text", "thinking", "name")] if type(part) is dict else [part]
        )
        yield from (("content", text) for text in texts if type(text) is str)
    if type(reasoning := message.get("reasoning_content")) is str:
        yield "reasoning_content", reasoning
    for call in message.get("tool_calls", ()):
        function = call.get("function", call)
        arguments = function.get("arguments") if type(function) is dict else None
        yield from (("tool_calls", text) for text in strings_of([arguments], []))


def warn_of_omissions(
    probes: Probes, messages: list[Message], has_tools: bool, rendered: str
) -> None:
    always = {"tools"} & probes.omitted if has_tools else set()
    sometimes = set()
    for message in messages:
        role, content = message["role"], message.get("content")
        if len(message) == 2 and type(content) is str and content[:OPENING] in rendered:
            always.update(probes.omitted.intersection([role]))
            continue
        always |= probes.omitted & {role, *(key for key, value in message.items() if value)}
        for key, text in texts_of(message):
            if not {role, key} & probes.omitted and is_missing(text, rendered):
                is_reasoning = key == "content" and "</think>" in text
                kind = OMISSIONS.get("reasoning_content" if is_reasoning else key, "text")
                sometimes.add(f'the {kind} of some messages of the role "{role[:40]}"')
    for name in sorted(always):
        warn(f"the chat template leaves out {OMISSIONS[name]}, which some conversations have")
    for what in sorted(sometimes):
        warn(f"the chat template leaves out {what}")
