"""A conversation as the text that the model was trained to continue."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from depute.llm import renderer
from depute.llm.bundles.bundle import Affixes, Bundle
from depute.llm.tokenizer import REQUIREMENTS
from depute.runtime.foreign.bridge import missing
from depute.system.process import Process, interruptible

MOST_SECONDS = 10.0

Messages = Sequence[Mapping[str, str]]


class Template:
    def __init__(self, bundle: Bundle, bos_token: str, eos_token: str) -> None:
        if bundle.template and not find_spec("jinja2"):
            raise missing(REQUIREMENTS["jinja2"])
        self._source, self._affixes = bundle.template, bundle.affixes
        self._preamble = bundle.preamble
        self._variables = dict(bos_token=bos_token, eos_token=eos_token, add_generation_prompt=True)
        self._renderer: Process | None = None

    def render(self, messages: Messages) -> str:
        """It ends where the model's next turn begins."""
        if not self._source:
            return self._with_affixes(messages)
        text = self._with_jinja([dict(message) for message in messages])
        if (last := messages[-1]["content"].strip()) not in text:
            # Some templates for LiteRT-LM see only content that is a list of typed parts.
            typed = [{**m, "content": [dict(type="text", text=m["content"])]} for m in messages]
            with suppress(ValueError):
                return other if last in (other := self._with_jinja(typed)) else text
        return text

    def close(self) -> None:
        process, self._renderer = self._renderer, None
        if process:
            with suppress(OSError), process:
                process.kill()

    def _with_affixes(self, messages: Messages) -> str:
        text = self._preamble
        for message in messages:
            prefix, suffix = self._affixes.get(message["role"], Affixes())
            text += prefix + message["content"] + suffix
        return text + self._affixes.get("assistant", Affixes()).prefix

    def _with_jinja(self, messages: list[dict[str, Any]]) -> str:
        request = self._source, dict(messages=messages, **self._variables), MOST_SECONDS
        try:
            line = self._ask(json.dumps(request).encode() + b"\n")
        except BaseException:  # its answer would be taken for that of the next request
            self.close()
            raise
        if not line:
            self.close()
            raise ValueError(f"the chat template crashed, or took over {MOST_SECONDS:g} seconds")
        if "error" in (answer := json.loads(line)):
            raise ValueError(f"the chat template failed: {answer['error']}")
        return answer["text"]

    def _ask(self, request: bytes) -> bytes:
        self._renderer = process = self._renderer or Process(renderer.__name__, is_bare=True)
        with suppress(OSError):  # it has ended, and so gives no answer
            process.stdin.write(request)
            process.stdin.flush()
        return interruptible(process.stdout.readline)
