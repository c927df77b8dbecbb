"""The child process that renders chat templates.

Jinja's sandbox keeps a template from Python's objects, but not from taking all the time and
memory that there is. So it runs in a process of its own, which is quick to start since this file
imports none of the runtime.
"""

import json
import re
import time
from functools import cache
from typing import Any, NoReturn

from depute.system import child

MOST_BYTES = 1 << 30
MOST_ADDED_CHARACTERS = 1 << 20


def serve() -> None:
    child.serve(_as_value_error, MOST_BYTES)


def render(source: str, variables_json: str) -> str:
    """Renders a template. Variables come as JSON, so that it sees no object of the caller's."""
    text = _compiled(source).render(json.loads(variables_json))
    if len(text) > 2 * (len(source) + len(variables_json)) + MOST_ADDED_CHARACTERS:
        raise ValueError(f"it wrote {len(text):,} characters")
    return str(text)


def _as_value_error(error: Exception) -> ValueError:
    cause = "it needs too much memory" if type(error) is MemoryError else str(error)
    return ValueError(f"the chat template failed: {cause[:500] or type(error).__name__}")


@cache
def _compiled(source: str) -> Any:
    """Compiles a template, with the settings and helpers of Hugging Face's transformers."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    # These tags mark the answers for training, and change no text.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})", r"\1with\2", source)
    return environment.from_string(source)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
