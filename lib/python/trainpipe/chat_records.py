"""The conversations of a record, in the form that chat templates expect."""

import json
import warnings
from typing import Any, NamedTuple

from .chat_special import strings_of

Message = dict[str, Any]
Record = dict[str, Any]

SHAREGPT_ROLES = {
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "assistant", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "tool", "function_response"], "tool"),
    "system": "system",
}
USUAL_ROLES = ("user", "assistant", "system", "tool", "developer", "ipython")
TEXT_PARTS = ("text", "input_text", "output_text")
MEDIA = ("image", "video", "audio", "input_audio")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# Arguments of apply_chat_template that are no variables of the template, or are ours to set.
RESERVED = ("messages", "add_generation_prompt", "continue_final_message", "chat_template")


class Conversation(NamedTuple):
    messages: list[Message]
    prompt_length: int  # in messages, which take no loss


def parsed(value: Any, name: str) -> Any:
    """Tables often hold an object or a list as a string of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"{name} is a string, and not JSON: {error}") from None


def required(record: Record, key: str, flag: str) -> Any:
    if key not in record:
        raise ValueError(f'there is no "{key}"; {flag} names another key')
    if record[key] is None:
        raise ValueError(f'"{key}" is null')
    return record[key]


def from_sharegpt(given: Message) -> Message:
    message = {key: value for key, value in given.items() if value is not None}
    speaker, text = message.pop("from", None), message.pop("value", None)
    if str(speaker).lower() not in SHAREGPT_ROLES:
        raise ValueError(f'a message is from "{speaker}", not one of {", ".join(SHAREGPT_ROLES)}')
    if speaker == "function_call":
        calls = parsed(text, "a function_call")
        calls = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
        text = ""
    return {"role": SHAREGPT_ROLES[speaker.lower()], "content": text} | message


def is_media(part: Any) -> bool:
    return isinstance(part, dict) and str(part.get("type")).startswith(MEDIA)


def is_text(part: Any) -> bool:
    return type(part) is dict and part.get("type") in TEXT_PARTS and type(part.get("text")) is str


def joined_parts(message: Message) -> Any:
    """The message's text parts, joined by newlines. A tool's list of data stays a list."""
    parts = message["content"]
    if all(map(is_text, parts)):
        return "\n".join(part["text"] for part in parts)
    if message["role"] == "tool":
        return parts
    raise ValueError("the chat template writes a message only if content is a string, or only text")


def message_of(given: Any) -> Message:
    """As in transformers, keys that are null go, and reasoning gets both of its usual names."""
    if type(given) is not dict and not isinstance(given := parsed(given, "a message"), dict):
        raise ValueError("a message is not an object")
    if "from" in given and given.get("role") is None:
        given = from_sharegpt(given)
    message: Message = given
    role, content = message.get("role"), message.get("content")
    if len(message) == 2 and type(content) is str and role in USUAL_ROLES:
        return message

    message = {key: value for key, value in message.items() if value is not None}
    if type(role) is not str:
        raise ValueError('a message has no "role"')
    if role not in USUAL_ROLES:
        warn(f'the role "{role[:40]}" takes no loss, and the chat template may leave it out')
    if message.get("weight", 1) == 0 or message.get("train") is False:
        warn("a message's weight or train is ignored; --loss-on chooses the turns that take loss")
    if isinstance(content, list) and any(map(is_media, content)):
        warn("only text is encoded; an image or a sound is no more than the template's placeholder")
    if isinstance(content, list):
        message["content"] = [
            part | {"type": "text"} if is_text(part) else part for part in content
        ]
    if "function_call" in message:
        warn("few chat templates read a message's function_call; they expect tool_calls")
    if "tool_calls" in message:
        calls = message["tool_calls"] = parsed(message["tool_calls"] or [], "tool_calls")
        if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
            raise ValueError("tool_calls is not a list of objects")
    for key in REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    if content is None and not message.keys() & {"tool_calls", "tool_responses", "function_calls"}:
        raise ValueError(f'a message of the {role} has no "content"')
    if not isinstance(content, str | list | None) and role != "tool":
        raise ValueError(f"the content of a message of the {role} is neither text nor a list")
    return message


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def messages_of(value: Any, key: str) -> list[Message]:
    if type(value) is not list and not isinstance(value := parsed(value, f'"{key}"'), list):
        raise ValueError(f'"{key}" is not a list of messages')
    return [message_of(message) for message in value]


def messages_or_text(value: Any, key: str, role: str) -> list[Message]:
    """A prompt or a choice: messages, one message, or the text of one by that role."""
    if not isinstance(value, str):
        return messages_of([value] if isinstance(value, dict) else value, key)
    try:
        if value.startswith("[") and (messages := messages_of(value, key)):
            return messages
    except ValueError:
        pass  # it is text that happens to begin so
    return [{"role": role, "content": value}]


def with_system_key(record: Record, messages: list[Message]) -> list[Message]:
    """ShareGPT's files may keep the system prompt beside the messages."""
    if not record.get("system") or (messages and messages[0]["role"] == "system"):
        return messages
    return [message_of({"role": "system", "content": record["system"]}), *messages]


def whole_conversation(record: Record, field: str | None) -> Conversation:
    if not field:
        is_sharegpt = record.get("messages") is None and "conversations" in record
        field = "conversations" if is_sharegpt else "messages"
    messages = messages_of(required(record, field, "--field"), field)
    if field == "conversations":
        messages = with_system_key(record, messages)
    return Conversation(messages, 0)


def choices_of(record: Record, keys: list[str], flag: str) -> list[list[Message]]:
    choices = []
    for key in keys:
        value = required(record, key, flag)
        several = isinstance(value, list) and value and not isinstance(value[0], dict)
        if several and flag != "--choices":
            raise ValueError(f'"{key}" holds several answers; --choices makes a document of each')
        choices += [messages_or_text(v, key, "assistant") for v in (value if several else [value])]
    return choices


def shared_length(choices: list[list[Message]]) -> int:
    """How many messages all choices begin with. Each choice keeps at least one of its own."""
    most = max(min(map(len, choices)) - 1, 0)
    differing = (i for i in range(most) if any(c[i] != choices[0][i] for c in choices))
    return next(differing, most)


def completions(
    record: Record, prompt_field: str | None, choices: list[list[Message]]
) -> list[Conversation]:
    """The prompt with each choice. As in TRL, choices may be whole conversations that share it."""
    if prompt_field:
        given = required(record, prompt_field, "--prompt-field")
        prompt = messages_or_text(given, prompt_field, "user")
        if isinstance(given, str):
            is_repeated = all(c and c[0]["role"] in ("system", "user") for c in choices)
        else:
            is_repeated = prompt != [] and all(c[: len(prompt)] == prompt for c in choices)
        if not is_repeated:
            if prompt_field == "conversations":
                prompt = with_system_key(record, prompt)
            return [Conversation(prompt + choice, len(prompt)) for choice in choices]
        if not isinstance(given, str):
            return [Conversation(choice, len(prompt)) for choice in choices]
        if not any(given.strip() in text for text in strings_of(choices[0], [])):
            warn(
                f'"{prompt_field}" is left out where whole conversations follow that lack its text'
            )
    if not (length := shared_length(choices)):
        raise ValueError("the choices do not begin with the same messages; see --prompt-field")
    return [Conversation(choice, length) for choice in choices]


def conversations_of(
    record: Record, field: str | None, prompt_field: str | None, choice_keys: list[str]
) -> list[Conversation]:
    if choice_keys:
        found = completions(record, prompt_field, choices_of(record, choice_keys, "--choices"))
    elif prompt_field:
        answers = choices_of(record, [field or "completion"], "--field")
        found = completions(record, prompt_field, answers)
    else:
        found = [whole_conversation(record, field)]
    if record.get("system") and not any(m["role"] == "system" for m in found[0].messages[:1]):
        warn('"system" is read only beside "conversations"; make it the first message')
    return found


def variables_of(record: Record) -> tuple[list[Any] | None, dict[str, Any]]:
    """The tools, and the further variables of the template."""
    kwargs = parsed(record.get("chat_template_kwargs") or {}, "chat_template_kwargs") or {}
    if type(kwargs) is not dict:
        raise ValueError("chat_template_kwargs is not an object")
    for name in RESERVED:
        if kwargs.pop(name, None):
            raise ValueError(f"chat_template_kwargs cannot set {name}")
    if not (tools := parsed(kwargs.pop("tools", None) or record.get("tools") or None, "tools")):
        return None, kwargs  # some templates take an empty list for tools
    tools = [parsed(tool, "a tool") for tool in tools] if isinstance(tools, list) else [None]
    if not all(isinstance(tool, dict) for tool in tools):
        raise ValueError("tools is not a list of objects")
    return tools, kwargs


def parse_arguments(message: Message) -> None:
    """Turns the arguments of its tool calls from strings of JSON, as OpenAI's are, into objects."""
    for call in message["tool_calls"]:
        function = call.get("function", call)
        if isinstance(function, dict) and isinstance(function.get("arguments"), str):
            function["arguments"] = parsed(function["arguments"] or "{}", "a call's arguments")
