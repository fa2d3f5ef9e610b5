"""The spans of a rendered conversation that the model must write."""

import itertools
import re
from collections.abc import Iterator

from .chat_jinja import Iteration, Rendering, Span, TemplateFailure
from .chat_probes import TAG, Probes, UnknownMask, text_of, turns_of
from .chat_records import Message

NEXT_MARKER = re.compile(rf"\s*(?:{TAG})")


def loss_spans(
    rendering: Rendering, messages: list[Message], probes: Probes, last_turns: int
) -> list[Span]:
    """The spans of the final assistant messages, last_turns of them, in order."""
    if probes.template.has_marks:
        spans = marked_spans(rendering)
    else:
        try:
            spans = inferred_spans(rendering, messages, probes)
        except TemplateFailure as failure:
            raise UnknownMask(f"the template refuses a plain exchange ({failure})") from None
    roles = [message["role"] for message in messages]
    if last_turns == roles.count("assistant"):
        return spans
    turns = turns_of(rendering)
    if len(turns) != roles.count("assistant"):
        raise UnknownMask("the template does not give each of its messages a turn")
    return [span for span in spans if span[0] >= turns[-last_turns].start]


def marked_spans(rendering: Rendering) -> list[Span]:
    if not all(rendering.text.startswith(text, start) for start, text in rendering.generated):
        raise ValueError(
            "the chat template has {% generation %} within a macro or a {% set %}, where its place "
            "in the text is unknown; move it out, or remove all such marks"
        )
    return sorted((start, start + len(text)) for start, text in rendering.generated)


def inferred_spans(rendering: Rendering, messages: list[Message], probes: Probes) -> list[Span]:
    endings, turns = probes.endings, turns_of(rendering)
    roles = [message["role"] for message in messages]
    if len(turns) != roles.count("assistant"):
        runs = [role for role, _ in itertools.groupby(roles)]  # a template may join neighbours
        if len(turns) != runs.count("assistant"):
            raise UnknownMask("the template does not give each of its messages a turn")
    has_results = "tool" in roles or any("tool_responses" in message for message in messages)
    result_loops = probes.result_loops if has_results else set()
    results = [i for i in rendering.iterations if i.loop in result_loops]
    turn_starts = {turn.start for turn in turns}
    is_unasked = "user" not in roles[: roles.index("assistant")]  # the first answer
    spans = []
    for turn in turns:
        headers = probes.headers(turn.previous_role)
        if is_unasked and turn is turns[0] and "" in headers:  # which would hide a preamble
            headers = probes.preambles(turn.previous_role) or headers
        for start, stop in between(results, end_of_header(rendering, turn, headers), turn.stop):
            written = rendering.text[start:stop].rstrip()
            if stop == turn.stop and written.endswith(endings):
                stop = start + len(written)
            elif stop not in turn_starts and (marker := NEXT_MARKER.match(rendering.text, stop)):
                stop = marker.end()  # no token ends the turn, so the next role's marker does
            spans.append((start, stop))
    return spans


def end_of_header(rendering: Rendering, turn: Iteration, headers: list[str]) -> int:
    text = text_of(rendering, turn).lstrip()
    for header in headers:
        if text.startswith(header):
            return turn.stop - len(text) + len(header) if header else turn.start
    raise UnknownMask(f"a turn begins with {text[:40]!r}, not with the template's role header")


def between(results: list[Iteration], start: int, stop: int) -> Iterator[Span]:
    """The parts of a turn that are no tool's result. A turn without text is one empty part."""
    first = start
    for result in results:
        if first <= result.start < stop:
            if start < result.start:
                yield start, result.start
            start = result.stop
    if start < stop or start == first:
        yield start, stop


def lacks_last_ending(rendering: Rendering, spans: list[Span], probes: Probes) -> bool:
    """Whether the text stops within a turn that takes loss."""
    if probes.template.has_marks or not spans or spans[-1][1] < len(rendering.text):
        return False
    return not rendering.text.endswith(probes.endings)
