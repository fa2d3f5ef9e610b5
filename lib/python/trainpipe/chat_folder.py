"""The chat templates and the named special tokens in a tokenizer's folder."""

import json
import re
from pathlib import Path
from typing import Any

# These classes of transformers have no special tokens but those that the folder names.
GENERIC_CLASSES = ("PreTrainedTokenizer", "PreTrainedTokenizerFast", "TokenizersBackend")


def read_object(folder: Path | None, name: str) -> dict[str, Any]:
    """A JSON file's object; empty if there is no such file."""
    if not folder or not (folder / name).is_file():
        return {}
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{folder / name}: {error}") from None


def by_name(setting: Any) -> dict[str, str]:
    """The value of a chat_template key: one template, or several with names."""
    if isinstance(setting, list):
        setting = {
            entry.get("name"): entry.get("template") for entry in setting if type(entry) is dict
        }
    named = setting if isinstance(setting, dict) else {"default": setting}
    return {name: source for name, source in named.items() if isinstance(source, str)}


def templates_of_file(text: str) -> dict[str, str]:
    """A file holds Jinja, or JSON with a chat_template."""
    if not re.match(r'\s*{\s*"', text):
        return {"default": text}
    try:
        return by_name(json.loads(text)["chat_template"])
    except KeyError:
        raise ValueError('--chat-template: this is JSON, and has no "chat_template"') from None
    except ValueError as error:
        raise ValueError(
            f"--chat-template: this begins as JSON does, but is none: {error}"
        ) from None


def templates_of_folder(folder: Path | None) -> dict[str, str]:
    """The sources by name. As in transformers, files of Jinja come before the config."""
    if not folder:
        return {}
    files = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    files["default"] = folder / "chat_template.jinja"
    return (
        {name: path.read_text("utf-8") for name, path in files.items() if path.is_file()}
        or by_name(read_object(folder, "tokenizer_config.json").get("chat_template"))
        or by_name(read_object(folder, "chat_template.json").get("chat_template"))
    )


def special_tokens_of(folder: Path | None, defaults: dict[str, str]) -> dict[str, str]:
    """bos_token and its like. defaults stand in for those of the tokenizer's class."""
    config = read_object(folder, "tokenizer_config.json")
    if "added_tokens_decoder" not in config:
        config |= read_object(folder, "special_tokens_map.json")
    if config.get("tokenizer_class") not in GENERIC_CLASSES:
        config = defaults | config
    named = {key: token for key, token in config.items() if key.endswith("_token")}
    for key in "extra_special_tokens", "model_specific_special_tokens":
        if isinstance(config.get(key), dict):
            named |= config[key]
    texts = {key: t.get("content") if isinstance(t, dict) else t for key, t in named.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}
