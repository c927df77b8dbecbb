"""A tokenizer given by itself, and the files that Hugging Face saves beside one."""

import json
from pathlib import Path
from typing import Any

from depute.errors import ModelError
from depute.llm.bundles.bundle import MOST_METADATA_BYTES, MOST_TOKENIZER_BYTES, Bundle
from depute.media.source import decode_text

_NAMES = "tokenizer.json", "tokenizer.model"


def add_tokenizer(bundle: Bundle, path: Path) -> None:
    """Reads a tokenizer's file or folder, and fills in the settings that the bundle lacks."""
    if path.is_dir():
        found = [path / name for name in _NAMES if (path / name).exists()]
        if not found:
            raise ModelError(f"{path}: it has no {' or '.join(_NAMES)}")
        path = found[0]
    bundle.tokenizer = _content(path, MOST_TOKENIZER_BYTES)
    settings = _settings(path.with_name("tokenizer_config.json"))
    if not bundle.template and not bundle.affixes:
        bundle.template = _text(path.with_name("chat_template.jinja")) or _template(settings)
    if not bundle.stops:
        ends = _settings(path.with_name("generation_config.json")).get("eos_token_id")
        numbers = ends if isinstance(ends, list) else [ends]
        bundle.stops = [_token(settings, "eos_token"), *((n,) for n in numbers if type(n) is int)]
    if bundle.start is None and "bos_token" in bundle.template:
        bundle.start = _token(settings, "bos_token") or None
    if bundle.start is None and settings.get("add_bos_token") is False:
        bundle.start = ()
    bundle.padding = bundle.padding or _token(settings, "pad_token")


def _template(settings: dict[str, Any]) -> str:
    found = settings.get("chat_template")
    if isinstance(found, list):
        usual = (each for each in found if isinstance(each, dict) and each.get("name") == "default")
        found = next(usual, {}).get("template")
    return found if isinstance(found, str) else ""


def _token(settings: dict[str, Any], name: str) -> str:
    found = settings.get(name)
    found = found.get("content") if isinstance(found, dict) else found
    return found if isinstance(found, str) else ""


def _settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    content = _content(path, MOST_TOKENIZER_BYTES)
    try:
        settings = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path}: it is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise ModelError(f"{path}: it is not a JSON object")
    return settings


def _text(path: Path) -> str:
    return decode_text(_content(path, MOST_METADATA_BYTES)) if path.is_file() else ""


def _content(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise ModelError(f"Could not open '{path}': {error.strerror}") from None
    if len(content) > most:
        raise ModelError(f"{path}: it has more than {most:,} bytes")
    return content
