"""The program that renders chat templates: a line of JSON in, a line of JSON out.

Jinja's sandbox keeps a template from Python's objects, but not from taking all the time and
memory that there is. So it runs in a process of its own, which is quick to start since this file
imports none of the runtime.
"""

import faulthandler
import json
import re
import time
from functools import cache
from typing import Any, NoReturn

from depute.system.process import become_child

MOST_BYTES = 1 << 30
MOST_ADDED_CHARACTERS = 1 << 20


def serve() -> None:
    requests, answers = become_child(MOST_BYTES)
    for line in requests:
        source, variables, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            text = _compiled(source).render(variables)
            if len(text) > 2 * len(line) + MOST_ADDED_CHARACTERS:
                raise ValueError(f"it wrote {len(text):,} characters")
            answer = dict(text=text)
        except Exception as error:
            cause = "it needs too much memory" if type(error) is MemoryError else str(error)
            answer = dict(error=cause[:500] or type(error).__name__)
        faulthandler.cancel_dump_traceback_later()
        answers.write(json.dumps(answer).encode() + b"\n")
        answers.flush()


@cache
def _compiled(source: str) -> Any:
    """With the settings and helpers that templates for Hugging Face's transformers expect."""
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
