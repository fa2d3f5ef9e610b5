"""Chat templates, rendered as transformers renders them, with a note of where each part came from.

The notes are taken beside the output, never within it, so the text is the template's own.
"""

import itertools
import json
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

Span = tuple[int, int]  # start and stop, in characters

# What these nodes enclose becomes a value, which need not reach the output as it is.
CAPTURING = (nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)
DICT_ATTRIBUTES = frozenset(dir(dict))
AFTER_LOOP = object()


class TemplateFailure(ValueError):
    """The template has raised an error."""


class Iteration(NamedTuple):
    """One pass through a loop of the template, and the output that it gave."""

    loop: int
    role: str | None  # None unless the loop's item is a message
    previous_role: str | None  # of the item before
    start: int
    stop: int


class Rendering(NamedTuple):
    text: str
    iterations: list[Iteration]  # those with output, in the order in which they ended
    generated: list[tuple[int, str]]  # the start and text of each {% generation %} block


class Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("note"), [], [], body).set_lineno(line)

    def note(self, caller: Callable[[], str]) -> str:
        assert isinstance(self.environment, Sandbox)
        text = caller()
        self.environment.generated.append((len(self.environment.chunks), text))
        return text


class PublicNamespace(Namespace):
    """Refuses names that begin with "_". Jinja's Namespace lets a template set dunder names."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a namespace cannot have the attribute {name}")
        super().__setitem__(name, value)


class DictMaker:
    """dict, without the attributes of a class."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Sandbox(ImmutableSandboxedEnvironment):
    """Has no loader, so a template can read no file. Holds the notes of the current rendering."""

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
        )
        self.filters.update(tojson=tojson, note_iteration=self.note_iteration)
        self.globals.update(
            raise_exception=raise_exception,
            strftime_now=lambda form: datetime.now().strftime(form),
            dict=DictMaker(),
            namespace=PublicNamespace,
        )
        self.is_safe: dict[tuple[type, str], bool] = {}
        self.chunks: list[str] = []  # the output so far
        self.passes: list[tuple[int, Any, int]] = []  # loop, item, chunks before
        self.generated: list[tuple[int, str]] = []  # chunks before, text

    def note_iteration(self, item: Any, loop: int, has_ended: bool) -> None:
        self.passes.append((loop, AFTER_LOOP if has_ended else item, len(self.chunks)))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Jinja's verdict takes long, and depends only on the type and the name."""
        key = type(obj), attr
        if key not in self.is_safe:
            self.is_safe[key] = super().is_safe_attribute(obj, attr, value)
        return self.is_safe[key]

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Jinja reaches message.role only after an exception, which is slow."""
        if type(obj) is dict and attribute not in DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


def note_statement(variable: str, loop: int, has_ended: bool) -> nodes.Node:
    arguments = [nodes.Const(loop), nodes.Const(has_ended)]
    name = nodes.Name(variable, "load")
    return nodes.ExprStmt(nodes.Filter(name, "note_iteration", arguments, [], None, None))


def add_notes(parent: nodes.Node, numbers: Iterator[int]) -> None:
    """Makes each loop below parent note the start of every iteration, and its own end."""
    for node in list(parent.iter_child_nodes()):
        if not isinstance(node, CAPTURING):
            add_notes(node, numbers)
    for _, body in parent.iter_fields(only=("body", "else_")):
        for place, node in reversed(list(enumerate(body))):
            if isinstance(node, nodes.For) and isinstance(node.target, nodes.Name):
                loop = next(numbers)
                node.body.insert(0, note_statement(node.target.name, loop, False))
                body.insert(place + 1, note_statement("messages", loop, True))


def iterations_of(passes: list[tuple[int, Any, int]], offsets: list[int]) -> list[Iteration]:
    found = []
    running: dict[int, tuple[str | None, str | None, int]] = {}  # role, previous role, start
    for loop, item, chunks in passes:
        here = offsets[chunks]
        role, previous_role, start = running.pop(loop, (None, None, here))
        if start < here:
            found.append(Iteration(loop, role, previous_role, start, here))
        if item is not AFTER_LOOP:
            running[loop] = (item.get("role") if type(item) is dict else None, role, here)
    return found


class Template:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        """special_tokens are variables, such as bos_token."""
        self.sandbox = Sandbox()
        try:
            tree = self.sandbox.parse(source)
            self.has_marks = any(tree.find_all(nodes.ExtensionAttribute))  # {% generation %}
            add_notes(tree, itertools.count())
            tree.set_environment(self.sandbox)
            self.compiled = self.sandbox.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno} of the chat template: {error}") from None
        self.variables = {**self.sandbox.globals, **special_tokens, "documents": None}
        self.compiled.globals = {}  # or every rendering would list them again

    def render(self, variables: dict[str, Any]) -> Rendering:
        sandbox = self.sandbox
        chunks = sandbox.chunks = []
        sandbox.passes, sandbox.generated = [], []
        context = self.compiled.new_context(self.variables | variables, shared=True)
        try:
            for chunk in self.compiled.root_render_func(context):
                chunks.append(chunk)  # noqa: PERF402 (the notes count them as they come)
        except MemoryError:
            chunks.clear()
            raise
        except Exception as error:  # noqa: BLE001 (a template can raise any)
            cause = str(error) or type(error).__name__
            raise TemplateFailure(f"the chat template fails: {cause}") from None
        offsets = [0, *itertools.accumulate(map(len, chunks))]
        return Rendering(
            "".join(chunks),
            iterations_of(sandbox.passes, offsets),
            [(offsets[before], text) for before, text in sandbox.generated if text],
        )
