"""The JSON fields of each command, from what it really prints.

A field's entry in the snapshot lists its types. The field has to stay, and to have no other type.
"""

import json
from pathlib import Path

SNAPSHOT = Path(__file__).with_name("fields.json")

# The objects whose keys are names from the model or of delegates.
MAPS = (
    *("signatures[].inputs", "signatures[].outputs", "input_shapes", "operators"),
    *("milliseconds", "ops", "reasons", "refusals"),
)
TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}


def breaks(released, today):
    found = [f"{name} was removed" for name in released if name not in today]
    for name in released.keys() & today.keys():
        allowed = {*released[name], *["integer"] * ("number" in released[name])}
        # One that was only ever null has not shown its type.
        if allowed != {"null"} and (others := {*today[name]} - allowed):
            found.append(f"{name} is now {' or '.join(sorted(others))}")
    return found


def describe(kind, documents):
    found = {}
    for document in documents:
        for path, value in _walk("", document):
            found.setdefault(f"{kind}: {path or '.'}", set()).add(TYPES[type(value)])
    return {name: sorted(types) for name, types in found.items()}


def released(kind=None):
    entries = json.loads(SNAPSHOT.read_text()).items()
    return {name: types for name, types in entries if kind in (None, name.partition(": ")[0])}


def _walk(path, value):
    yield path, value
    if isinstance(value, list):
        for item in value:
            yield from _walk(f"{path}[]", item)
    elif isinstance(value, dict):
        is_map = path.endswith(tuple(f".{each}" for each in MAPS))
        for key, item in value.items():
            yield from _walk(f"{path}.{'*' if is_map else key}", item)
