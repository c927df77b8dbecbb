"""The functions of `functions.wgsl`, each of which goes only into the shaders that call it."""

import re
from functools import cache
from importlib.resources import files

# The types that WGSL lacks, which have a `one_` and a `four_` function.
PACKED = ("int8", "uint8", "int16", "bool")


def used_by(code: str) -> list[str]:
    called = [text for name, text in _library().items() if f"{name}(" in code]
    needed = [text for function in called for text in used_by(function.partition("{")[2])]
    return list(dict.fromkeys([*needed, *called]))


@cache
def _library() -> dict[str, str]:
    source = (files("depute.delegates.gpu") / "functions.wgsl").read_text()
    return {found[1]: found[0] for found in re.finditer(r"^fn (\w+).*?^}", source, re.M | re.S)}
