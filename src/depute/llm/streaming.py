"""Tokens to text as they come, without half a character or the beginning of a stop text."""

from collections.abc import Sequence

from depute.llm.tokenizer import Tokenizer

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class TextStream:
    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], before: Sequence[int]) -> None:
        """`before` are the tokens that the text continues."""
        self.is_stopped = False
        self._tokenizer, self._stops = tokenizer, stops
        # A token's text depends on those before it: a first one may lose its space.
        self._context, self._pending = list(before), list[int]()
        self._held = ""

    def add(self, token: int) -> str:
        """Takes a token, and returns the text that no later token can change."""
        self._pending.append(token)
        text = self._decoded()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        self._context, self._pending = self._pending, []
        text = self._before_stop(self._held + text)
        certain = len(text) if self.is_stopped else self._start_of_possible_stop(text)
        self._held = text[certain:]
        return text[:certain]

    def rest(self) -> str:
        return "" if self.is_stopped else self._before_stop(self._held + self._decoded())

    def _decoded(self) -> str:
        known = self._tokenizer.decode(self._context)
        text = self._tokenizer.decode(self._context + self._pending)
        # A stray byte can spoil those before it.
        is_intact = text.startswith(known)
        return text[len(known) :] if is_intact else self._tokenizer.decode(self._pending)

    def _before_stop(self, text: str) -> str:
        found = [text.index(stop) for stop in self._stops if stop in text]
        self.is_stopped = bool(found)
        return text[: min(found, default=len(text))]

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (i for i in range(len(text)) for stop in self._stops if stop.startswith(text[i:]))
        return next(starts, len(text))
