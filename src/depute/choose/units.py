"""Durations, shares and shapes, as people type them."""

import math
import re

from depute.errors import InputError
from depute.model import Shape

Duration = str | float

MAX_SECONDS = 24 * 3600

_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-6: "us μs usec",
        1e-3: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hour hours",
    }.items()
    for name in names.split()
}
# A comma is a decimal point, unless three digits make it a thousands' mark.
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*|,[0-9]{1,2})?|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_PART = rf"({_NUMBER})\s*([a-zμ]+)\s*"


def duration(value: Duration, what: str) -> float:
    """Returns the seconds in a number, or in text such as "16ms" or "30fps"."""
    seconds = _seconds(value.strip().casefold()) if isinstance(value, str) else float(value)
    if not seconds > 0:
        raise InputError(
            f"{what} is a positive time such as 16ms, 16 ms, 0.5s, 30fps or 5m, not {value!r}"
        )
    if seconds > MAX_SECONDS:
        raise InputError(f"{what} may be up to 24h, not {value!r}")
    return seconds


def _seconds(text: str) -> float:
    if len(text) > 100 or not re.fullmatch(f"(?:{_PART})+", text):
        return math.nan
    parts = [(float(number.replace(",", ".")), unit) for number, unit in re.findall(_PART, text)]
    match parts:
        case [(rate, "fps" | "hz")] if rate:
            return 1 / rate
    return sum(number * _SECONDS.get(unit, math.nan) for number, unit in parts)


def fraction(value: str | float, what: str) -> float:
    found = re.fullmatch(rf"\s*({_NUMBER})\s*(%?)\s*", str(value))
    number = float(found[1].replace(",", ".")) / (100 if found[2] else 1) if found else math.nan
    if not number <= 1:
        raise InputError(f"{what} is from 0 to 1, as in 0.9 or 90%, not {value!r}")
    return number


def named_shape(text: str) -> tuple[str | None, Shape]:
    """Parses `[NAME=]1,224,224,3`. A name may hold any character, so the last `=` ends it."""
    name, _, sizes = text.rpartition("=")
    inner = sizes.strip().strip("[]()").strip().rstrip(",")
    parts = re.split(r"\s*[,xX\u00d7]\s*|\s+", inner) if inner else []
    if not sizes.strip() or not all(re.fullmatch("[0-9]{1,10}", part) for part in parts):
        raise InputError(f"a shape is written 1,224,224,3 or NAME=1x224x224x3, not {text!r}")
    return name.strip() or None, tuple(map(int, parts))
