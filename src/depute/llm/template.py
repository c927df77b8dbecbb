"""A conversation as the text that the model was trained to continue."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from depute.errors import require_installed
from depute.llm import renderer
from depute.llm.bundles.bundle import Affixes, Bundle
from depute.system.child import Child, ChildCrashed, ChildTimedOut

MOST_SECONDS = 10.0

Messages = Sequence[Mapping[str, str]]


class Template:
    def __init__(self, bundle: Bundle, bos_token: str, eos_token: str) -> None:
        if bundle.template:
            require_installed("jinja2>=3.1.6")
        self._source, self._affixes = bundle.template, bundle.affixes
        self._preamble = bundle.preamble
        self._variables = dict(bos_token=bos_token, eos_token=eos_token, add_generation_prompt=True)
        self._renderer = Child(renderer.__name__, is_bare=True, classes=[ValueError])

    def render(self, messages: Messages) -> str:
        """Returns the prompt, which ends where the model's next turn begins."""
        if not self._source:
            return self._with_affixes(messages)
        text = self._with_jinja(self._source, [dict(message) for message in messages])
        if (last := messages[-1]["content"].strip()) not in text:
            # Some templates for LiteRT-LM see only content that is a list of typed parts.
            typed = [{**m, "content": [dict(type="text", text=m["content"])]} for m in messages]
            with suppress(ValueError):
                return other if last in (other := self._with_jinja(self._source, typed)) else text
        return text

    def close(self) -> None:
        self._renderer.close()

    def _with_affixes(self, messages: Messages) -> str:
        text = self._preamble
        for message in messages:
            prefix, suffix = self._affixes.get(message["role"], Affixes())
            text += prefix + message["content"] + suffix
        return text + self._affixes.get("assistant", Affixes()).prefix

    def _with_jinja(self, source: str, messages: list[dict[str, Any]]) -> str:
        variables = json.dumps(dict(messages=messages, **self._variables))
        try:
            return self._renderer.call(MOST_SECONDS, renderer.render, source, variables)
        except ChildTimedOut:
            raise ValueError(f"the chat template took over {MOST_SECONDS:g} seconds") from None
        except ChildCrashed as crash:
            raise ValueError(f"the chat template crashed with {crash}") from None
