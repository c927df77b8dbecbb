"""Literals, as both Kotlin and Swift write them."""

from collections.abc import Callable

import numpy as np


def escaped(text: str, escape: Callable[[str], str]) -> str:
    """A string literal. A name is the model's own text, so all but plain characters are escaped."""
    plain = (each if " " <= each <= "~" and each not in '"\\$' else escape(each) for each in text)
    return f'"{"".join(plain)}"'


def float_literal(value: float) -> str:
    """The shortest that gives the same float32."""
    return str(np.float32(value))
