"""A record of a chat to the text of its documents, with the spans that take loss."""

import functools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from .chat_folder import special_tokens_of, templates_of_file, templates_of_folder
from .chat_jinja import Rendering, Span, Template
from .chat_masks import lacks_last_ending, loss_spans
from .chat_omissions import warn_of_omissions
from .chat_probes import TAG, Probes
from .chat_records import (
    Conversation,
    Message,
    Record,
    conversations_of,
    joined_parts,
    parse_arguments,
    variables_of,
    warn,
)
from .chat_special import SpecialTokens, without_marks

LAST_TAG = re.compile(rf"({TAG})\s*\Z")


class Settings(NamedTuple):
    """What tok-encode sends first; see chat-render(1)."""

    folder: str | None
    template: str | None
    named_tokens: dict[str, str]
    special_tokens: list[str]
    split_special: bool
    adds_eos: bool
    loss_on: str
    field: str | None
    prompt_field: str | None
    choices: list[str]


class Document(NamedTuple):
    """Offsets count characters, and ascend."""

    text: str
    loss: list[int]  # the start and stop of each span
    literal_ends: list[int]  # of the special tokens that are to stay text
    spells_special: bool
    choice_chars: int


def characters_of(messages: list[Message]) -> int:
    """The length of the assistant's text in characters, less one leading space."""
    texts = []
    for content in (m.get("content", "") for m in messages if m["role"] == "assistant"):
        parts = content if isinstance(content, list) else [content]
        texts += [part.get("text") or "" if isinstance(part, dict) else part for part in parts]
    return len("".join(map(str, texts)).removeprefix(" "))


def is_spoken(message: Message) -> bool:
    return message["role"] in ("user", "assistant") and bool(message.get("content"))


@functools.lru_cache(256)
def known_probes(template: Template, kwargs: str, has_tools: bool, in_parts: bool) -> Probes:
    return Probes(template, json.loads(kwargs), has_tools, in_parts)


def probes_for(
    template: Template, messages: list[Message], has_tools: bool, kwargs: dict[str, Any]
) -> Probes:
    """Joins the parts of any message that the template needs as a string, and fails if it would
    still misread one."""
    key = json.dumps(kwargs) if kwargs else "{}"
    for message in (m for m in messages if type(m.get("content")) is list):
        if not known_probes(template, key, has_tools, True).takes_parts(message["role"]):
            message["content"] = joined_parts(message)
    forms = {type(m["content"]) is list for m in messages if is_spoken(m)}
    for in_parts in sorted(forms):
        if known_probes(template, key, has_tools, in_parts).misreads_content:
            wanted = "a string" if in_parts else 'a list such as [{"type":"text","text":"Hi"}]'
            raise ValueError(f"the chat template writes a message only if content is {wanted}")
    return known_probes(template, key, has_tools, any(forms))


class Renderer:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.special = settings, SpecialTokens(settings.special_tokens)
        folder = Path(settings.folder) if settings.folder else None
        if settings.template is None:
            sources = templates_of_folder(folder)
        else:
            sources = templates_of_file(settings.template)
        if "default" not in sources:
            others = f", only {', '.join(sorted(sources))}" if sources else ""
            raise ValueError(
                f"the tokenizer has no {'default ' if sources else ''}chat template{others}; name "
                "the folder of a chat model, or give --chat-template"
            )
        tokens = special_tokens_of(folder, settings.named_tokens)
        self.plain = self.for_tools = Template(sources["default"], tokens)
        if "tool_use" in sources:
            self.for_tools = Template(sources["tool_use"], tokens)

    def documents(self, record: Record) -> list[Document]:
        settings = self.settings
        found = conversations_of(record, settings.field, settings.prompt_field, settings.choices)
        tools, kwargs = variables_of(record)
        return [self.document(conversation, tools, kwargs) for conversation in found]

    def document(
        self, conversation: Conversation, tools: list[Any] | None, kwargs: dict[str, Any]
    ) -> Document:
        messages, settings = conversation.messages, self.settings
        completion = messages[conversation.prompt_length :]
        answers = [message["role"] for message in completion].count("assistant")
        if not (messages if settings.loss_on == "all" else answers):
            where = "after the prompt " if conversation.prompt_length else ""
            raise ValueError(f'there is nothing to learn: no message {where}is the "assistant"\'s')

        template = self.for_tools if tools else self.plain
        probes = probes_for(template, messages, bool(tools), kwargs)
        for message in messages:
            if "content" not in message and probes.needs_content:
                message["content"] = ""
            if "tool_calls" in message and probes.misreads_string_arguments:
                parse_arguments(message)

        variables: dict[str, Any] = kwargs | {"messages": messages, "tools": tools}
        spells_special = self.special.spelled_in([messages, tools, kwargs.get("documents")])
        splits = spells_special and settings.split_special
        if splits:
            for name in variables.keys() & {"messages", "tools", "documents"}:
                variables[name] = self.special.marked(variables[name])
        rendering = template.render(variables | {"add_generation_prompt": False})
        warn_of_omissions(probes, variables["messages"], bool(tools), rendering.text)

        if settings.loss_on == "all":
            spans = [(0, len(rendering.text))]
        else:
            last_turns = 1 if settings.loss_on == "last" else answers
            spans = loss_spans(rendering, messages, probes, last_turns)
            self.warn_of_endings(rendering, spans, probes)
        text, loss = rendering.text, bounds_of(spans)
        text, loss, literal_ends = without_marks(text, loss) if splits else (text, loss, [])
        characters = characters_of(completion) if settings.choices else 0
        return Document(text, loss, literal_ends, spells_special, characters)

    def warn_of_endings(self, rendering: Rendering, spans: list[Span], probes: Probes) -> None:
        lacks_ending = lacks_last_ending(rendering, spans, probes)
        if lacks_ending and not self.settings.adds_eos:
            warn(
                "the chat template puts no token after the last answer, so the model does not "
                "learn to stop there; --eos adds one"
            )
        elif self.settings.adds_eos and not lacks_ending:
            warn("the chat template ends each answer itself, and --eos adds a second end token")
        if self.settings.folder and self.settings.template is not None and spans:
            last = LAST_TAG.search(rendering.text[max(spans[-1][1] - 64, 0) : spans[-1][1]])
            if last and not self.special.spelled_in([last[1]]):
                warn(
                    "turns end with a tag that is no special token of the tokenizer; is "
                    "--chat-template that of another model?"
                )


def bounds_of(spans: list[tuple[int, int]]) -> list[int]:
    """The starts and stops of sorted spans, once those that meet are joined."""
    bounds: list[int] = []
    for start, stop in spans:
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        elif start < stop:
            bounds += start, stop
    return bounds
