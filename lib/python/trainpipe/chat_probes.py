"""What small made-up conversations, the probes, show of a chat template.

A turn is the output of the template's loop over the messages for one assistant message. The probes
tell with which header a turn begins, with which token it ends, and what the template leaves out.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from .chat_jinja import Iteration, Rendering, Template, TemplateFailure
from .chat_records import Message, joined_parts

# Words that are easy to find in the output.
SYSTEM, QUESTION, FOLLOW_UP = "ProbeSystem", "ProbeQuestion", "ProbeFollowUp"
ANSWER, OTHER_ANSWER, REASONING = "ProbeAnswer", "ProbeOtherAnswer", "ProbeReasoning"
FUNCTION, DESCRIPTION, RESULT = "probe_function", "ProbeDescription", "ProbeResult"
ARGUMENTS = {"city": "ProbeCity"}
CALL_ID = "probecall"  # Mistral's templates want nine characters
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}}
TOOL = {
    "type": "function",
    "function": {"name": FUNCTION, "description": DESCRIPTION, "parameters": PARAMETERS},
}

TAG = r"<[^<>\s]+>|\[[^\[\]\s]+\]"  # the shape of a special token, such as <|user|> or [INST]
UNIT = re.compile(rf"{TAG}|\w+|.", re.DOTALL)  # what a header or an ending never cuts in two


class UnknownMask(ValueError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"cannot tell which text is the assistant's, because {reason}; mark that with "
            "{% generation %} in a --chat-template, or say --loss-on all"
        )


def turns_of(rendering: Rendering) -> list[Iteration]:
    return [iteration for iteration in rendering.iterations if iteration.role == "assistant"]


def text_of(rendering: Rendering, iteration: Iteration) -> str:
    return rendering.text[iteration.start : iteration.stop]


def turn_with(word: str, rendering: Rendering) -> Iteration:
    for turn in turns_of(rendering):
        if word in text_of(rendering, turn):
            return turn
    raise UnknownMask("the template does not write each answer in a loop over the messages")


def common_start(first: str, second: str) -> str:
    shared = ""
    for a, b in zip(UNIT.findall(first), UNIT.findall(second), strict=False):
        if a != b:
            break
        shared += a
    return shared


class Probes:
    """For one template and its variables. Each fact is learnt when it is first needed."""

    def __init__(
        self, template: Template, variables: dict[str, Any], has_tools: bool, in_parts: bool
    ) -> None:
        """in_parts says that a message's content is a list of typed parts, not a string."""
        self.template, self.in_parts = template, in_parts
        self.variables = variables | {"tools": [TOOL] if has_tools else None}
        self.known_headers: dict[str | None, list[str]] = {}
        self.known_roles: dict[str, bool] = {}
        self.question = self.message("user", QUESTION)
        self.answer = self.message("assistant", ANSWER)
        self.other_answer = self.message("assistant", OTHER_ANSWER)
        self.next_exchange = [self.message("user", FOLLOW_UP), self.other_answer]

    def message(self, role: str, text: str, **more: Any) -> Message:
        content = [{"type": "text", "text": text}] if self.in_parts else text
        return {"role": role, "content": content, **more}

    def call_with(self, arguments: Any) -> Message:
        function = {"name": FUNCTION, "arguments": arguments}
        calls = [{"type": "function", "id": CALL_ID, "function": function}]
        return self.message("assistant", "", tool_calls=calls)

    def render(self, messages: list[Message], prompt: bool = False) -> Rendering:
        return self.template.render(
            self.variables | {"messages": messages, "add_generation_prompt": prompt}
        )

    def accepted(self, *conversations: list[Message]) -> Iterator[Rendering]:
        """The renderings of those conversations that the template does not refuse."""
        for messages in conversations:
            try:
                yield self.render(messages)
            except TemplateFailure:
                continue

    def omits(self, word: str, messages: list[Message]) -> bool:
        return any(word not in rendering.text for rendering in self.accepted(messages))

    @cached_property
    def call(self) -> Message:
        """A call of a tool, whose arguments are an object unless the template wants a string."""
        call = self.call_with(ARGUMENTS)
        works = any(self.accepted([self.question, call]))
        return call if works else self.call_with(json.dumps(ARGUMENTS))

    @cached_property
    def tool_use(self) -> list[Message]:
        result = self.message("tool", RESULT, name=FUNCTION, tool_call_id=CALL_ID)
        return [self.question, self.call, result]

    @cached_property
    def misreads_string_arguments(self) -> bool:
        """Whether arguments in a JSON string give other text than the same in an object."""
        as_string = [self.question, self.call_with(json.dumps(ARGUMENTS))]
        texts = [r.text for r in self.accepted(as_string, [self.question, self.call])]
        return len(texts) == 1 or len(set(texts)) == 2

    @cached_property
    def misreads_content(self) -> bool:
        """Whether the text of a message is lost, or written as Python prints a list."""
        texts = [rendering.text for rendering in self.accepted([self.question, self.answer])]
        return any(QUESTION not in text or f"'{QUESTION}'}}" in text for text in texts)

    def takes_parts(self, role: str) -> bool:
        """For probes in_parts: whether the text of that role's parts is written as text."""
        if role not in self.known_roles:
            exchange = [self.question, self.answer]
            word, messages = {
                "system": (SYSTEM, [self.message("system", SYSTEM), *exchange]),
                "assistant": (ANSWER, exchange),
                "tool": (RESULT, self.tool_use),
            }.get(role, (QUESTION, exchange))
            others_joined = [
                m if word in joined_parts(m) else m | {"content": joined_parts(m)} for m in messages
            ]
            texts = [rendering.text for rendering in self.accepted(messages, others_joined)]
            self.known_roles[role] = any(word in t and f"'{word}'}}" not in t for t in texts)
        return self.known_roles[role]

    @cached_property
    def needs_content(self) -> bool:
        """Whether a call must have a content, though an empty one."""
        bare = {key: value for key, value in self.call.items() if key != "content"}
        return not any(self.accepted([self.question, bare]))

    @cached_property
    def omitted(self) -> set[str]:
        """The roles, and the keys of a message or a record, that never reach the text."""
        exchange = [self.question, self.answer]
        keys = ("reasoning_content", "thinking")
        probes = {
            "system": (SYSTEM, [self.message("system", SYSTEM), *exchange]),
            "tool": (RESULT, [*self.tool_use, self.answer]),
            "tool_calls": (ARGUMENTS["city"], [self.question, self.call]),
            "tools": (FUNCTION, exchange),
            keys[0]: (REASONING, [self.question, self.answer | dict.fromkeys(keys, REASONING)]),
        }
        return {name for name, probe in probes.items() if self.omits(*probe)}

    def headers(self, previous_role: str | None) -> list[str]:
        """What a turn may begin with after a message of that role, longest first."""
        if previous_role not in self.known_headers:
            histories: dict[str | None, list[Message]] = {
                "assistant": [self.question, self.other_answer],
                "system": [self.message("system", SYSTEM)],
                "tool": self.tool_use,
            }
            headers = self.headers_after([self.question])
            if previous_role in histories:
                try:
                    headers += self.headers_after(histories[previous_role])
                except (TemplateFailure, UnknownMask):
                    pass  # then the turn must have the usual header
            self.known_headers[previous_role] = sorted(set(headers), key=len, reverse=True)
        return self.known_headers[previous_role]

    def preambles(self, previous_role: str | None) -> list[str]:
        """What a turn has before an answer to no question, such as a BOS token or system prompt."""
        openings = [self.answer], [self.message("system", SYSTEM), self.answer]
        leads = (
            text_of(rendering, turn).partition(ANSWER)[0].lstrip()
            for rendering in self.accepted(*openings)
            for turn in turns_of(rendering)
            if turn.previous_role == previous_role
        )
        return [lead for lead in leads if lead]

    def generation_prompt(self, history: list[Message]) -> str:
        """What follows the messages when the model is asked to answer."""
        prompted = self.render(history, prompt=True)
        end = max((i.stop for i in prompted.iterations if i.role), default=len(prompted.text))
        within_loop = prompted.text.removeprefix(self.render(history).text)
        return prompted.text[end:].lstrip() or within_loop.lstrip()

    def headers_after(self, history: list[Message]) -> list[str]:
        """The generation prompt, and the part of it that all turns begin with.

        The two differ if the prompt opens a block of reasoning, which not every turn has.
        """
        prompt = self.generation_prompt(history)
        last = self.render([*history, self.answer])
        turn = turn_with(ANSWER, last)
        lead = text_of(last, turn).partition(ANSWER)[0].lstrip()
        if not lead or (prompt and last.text.endswith(prompt, 0, turn.start)):
            return [""]  # any header is written with the message before
        if not self.generation_prompt([self.question]):
            return [lead]  # the template has none, so all before the answer counts as header
        if not (header := common_start(prompt, lead)):
            raise UnknownMask("the template's turns do not begin as its generation prompt does")
        reasoning = self.answer | {"reasoning_content": REASONING, "thinking": REASONING}
        others = [[self.answer, *self.next_exchange], [reasoning], [self.call]]
        for rendering in self.accepted(*(history + more for more in others)):
            for other in turns_of(rendering):
                header = common_start(header, text_of(rendering, other).lstrip()) or header
        if (opened := re.search(r"<(\w+)>\s*\Z", header)) and f"</{opened[1]}>" in lead:
            header = header[: opened.start()]  # such as <think>, which belongs to the turn
        if "assistant" in lead[len(header) :].lower():
            raise UnknownMask("the template's generation prompt is only part of its role header")
        return [prompt, header]

    @cached_property
    def endings(self) -> tuple[str, ...]:
        """The tokens that end turns; none if that is left to the next role's marker."""
        messages = [self.question, self.answer, *self.next_exchange]
        plain = self.render(messages)
        for rendering in plain, *self.accepted([self.message("system", SYSTEM), *messages]):
            said = "".join(text_of(rendering, turn) for turn in turns_of(rendering))
            if any(word in said for word in (SYSTEM, QUESTION, FOLLOW_UP, DESCRIPTION)):
                raise UnknownMask("the template writes other messages within its turns")
        first, last = turn_with(ANSWER, plain), turn_with(OTHER_ANSWER, plain)
        tails = [text_of(plain, first).partition(ANSWER)[2].strip()]
        lacks_user_header = plain.text[first.stop :].lstrip().startswith(FOLLOW_UP)
        if lacks_user_header and not re.fullmatch(TAG, tails[0]):
            raise UnknownMask("the template does not set its turns apart from the user's header")
        if tails[0]:  # a call may end with a token of its own
            for rendering in self.accepted([self.question, self.call]):
                for turn in turns_of(rendering):
                    tails += re.findall(rf"({TAG})\s*\Z", text_of(rendering, turn))
        tails.append(text_of(plain, last).partition(OTHER_ANSWER)[2].strip())
        return tuple({UNIT.findall(tail)[-1] for tail in tails if tail})

    @cached_property
    def result_loops(self) -> set[int]:
        """The loops that write the results of tools within the turn that called them."""
        attached = self.call | {"tool_responses": [{"name": FUNCTION, "response": RESULT}]}
        loops = set()
        for rendering in self.accepted([*self.tool_use, self.answer], [self.question, attached]):
            around = [i for i in rendering.iterations if RESULT in text_of(rendering, i)]
            if any(i.role == "assistant" for i in around):
                own = [i for i in around if ARGUMENTS["city"] not in text_of(rendering, i)]
                if not own or own[-1].role == "assistant":
                    raise UnknownMask("the template mixes the results of tools into its turns")
                loops.add(own[-1].loop)
        return loops
