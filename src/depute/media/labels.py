"""Label files: one name to a line, with or without its index in front."""

import codecs
import json
import re

from depute.errors import InputError

MAX_LABELS_BYTES = 64 << 20

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\s+)(\S.*)")


def parse_labels(content: bytes) -> dict[int, str]:
    text = _decode(content)
    if "\0" in text:
        raise InputError("it is not a text file of labels")
    if (listed := _from_json(text)) is not None:
        return listed
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text.rstrip())]
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line]
    labels = {int(match[1]): match[2] for match in numbered if match}
    # Names such as "20 km/h" start with a number too, but not with 0 or 1 and then upwards.
    if labels and len(labels) == len(numbered) and min(labels) <= 1:
        return labels
    return dict(enumerate(lines))


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _from_json(text: str) -> dict[int, str] | None:
    """A list of names, or an object from index to name, or to a list that ends in the name."""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(parsed, list | dict):
        return None
    try:
        pairs = enumerate(parsed) if isinstance(parsed, list) else parsed.items()
        return {int(i): str(name[-1] if isinstance(name, list) else name) for i, name in pairs}
    except (ValueError, IndexError):
        raise InputError(
            "its JSON is neither a list of names nor a map from index to name"
        ) from None
