"""A conversation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from depute.llm.reply import Reply, Writer, finished


class Chat:
    """Made by `LanguageModel.chat`. `messages` may be read and changed between turns."""

    def __init__(self, writer: Callable[..., Writer], system: str | None) -> None:
        self._writer = writer
        self.messages = [dict(role="system", content=system)] if system else []

    def send(self, text: str, **options: Any) -> Reply:
        """Answers a message. The options are those of `LanguageModel.generate`."""
        return finished(self.stream(text, **options))

    def stream(self, text: str, **options: Any) -> Reply:
        """The same, but the answer is written as it is iterated over.

        If that is given up or interrupted, the conversation keeps what there is of the answer.
        After an error, it is as it was before the message.
        """
        if not isinstance(text, str):
            raise TypeError(f"a message is a str, not {type(text).__name__}")
        question = dict(role="user", content=text)
        writer = self._writer([*self.messages, question], **options)
        return Reply(partial(self._recorded, question, writer))

    def _recorded(self, question: dict[str, str], write: Writer, reply: Reply) -> Iterator[str]:
        answer = dict(role="assistant", content="")
        self.messages += [question, answer]
        try:
            for piece in write(reply):
                answer["content"] = reply.text
                yield piece
        except Exception:
            self.messages[:] = [m for m in self.messages if m is not question and m is not answer]
            raise
