"""`load`, and what it returns."""

import operator
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from depute.errors import ModelError, naming
from depute.llm import bundles
from depute.llm.bundles.bundle import Bundle
from depute.llm.bundles.loose import add_tokenizer
from depute.llm.chat import Chat
from depute.llm.engine.engine import Engine
from depute.llm.engine.layout import Layout
from depute.llm.reply import Reply, Writer, finished
from depute.llm.sampling import Options, Sampler
from depute.llm.template import Messages, Template
from depute.llm.vocabulary import Vocabulary
from depute.runtime.delegation.chain import Request, listed
from depute.system import fork
from depute.system.machine import usable_cores

# Decoding waits for memory, which this many cores already keep busy.
MOST_DEFAULT_THREADS = 8

Prompt = str | Iterable[int]


@fork.held_off
def load(
    path: str | os.PathLike,
    tokenizer: str | os.PathLike | None = None,
    threads: int | None = None,
    delegates: Request | Sequence[Request] | None = None,
    *,
    num_threads: int | None = None,
) -> "LanguageModel":
    """Opens a language model. Needs the extra `llm`.

    Args:
        path: A `.litertlm` or `.task` bundle, or a `.tflite` file.
        tokenizer: A `tokenizer.json` or a SentencePiece model, which a `.tflite` file needs.
        delegates: As in `Interpreter`. A `Patch` may be among them.
        num_threads: The default is one for each core, up to 8.
        threads: The older spelling of `num_threads`.

    Raises:
        ModelError: A file is missing, damaged or not a language model that depute can run.
        ValueError: `num_threads` is less than 1, or `threads` contradicts it.
    """
    if num_threads is None:
        num_threads = min(usable_cores(), MOST_DEFAULT_THREADS) if threads is None else threads
    elif threads not in (None, num_threads):
        raise ValueError(f"threads={threads} contradicts num_threads={num_threads}: give only one")
    if operator.index(num_threads) < 1:
        raise ValueError(f"num_threads must be 1 or more, not {num_threads}")
    bundle = bundles.read(path)
    with naming(os.fsdecode(path), ValueError, ModelError):
        layout = Layout(bundle)
    guess_ends = not bundle.stops
    if tokenizer is not None:
        add_tokenizer(bundle, Path(tokenizer))
    with naming(os.fsdecode(tokenizer or path), ValueError, ModelError):
        vocabulary = Vocabulary(bundle, layout.vocabulary_size, guess_ends)
    engine = Engine(layout, vocabulary.padding, int(num_threads), listed(delegates))
    return LanguageModel(bundle, vocabulary, engine)


class LanguageModel:
    """A language model, made by `load`. It can be used in a `with` statement.

    Threads that share one take turns, token by token.

    Attributes:
        context_length: How many tokens the KV cache holds.
        has_chat_template: False if the model can only continue text.
    """

    def __init__(self, bundle: Bundle, vocabulary: Vocabulary, engine: Engine) -> None:
        self._vocabulary, self._engine, self._sampling = vocabulary, engine, bundle.sampling
        ends = vocabulary.start, vocabulary.stop_tokens[:1]
        self._template = Template(bundle, *map(vocabulary.tokenizer.decode, ends))
        self._closers = [weakref.finalize(self, each.close) for each in (engine, self._template)]
        self.context_length = engine.capacity
        self.has_chat_template = bool(bundle.template or bundle.affixes)

    def chat(self, system: str | None = None) -> Chat:
        """Starts a conversation, with a system message if one is given."""
        self._engine.forget()
        return Chat(self._answerer, system)

    def generate(
        self,
        prompt: Prompt,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """Continues a prompt, with no chat template, and returns the finished reply.

        A sampling argument that is None takes the bundle's value, or else depute's default.

        Args:
            prompt: Text or token ids.
            temperature: What logits are divided by. 0 is greedy.
            top_k: Sample from this many of the likeliest tokens. 0 is all.
            top_p: Then keep the likeliest that make up this share of their probability.
            seed: Makes sampling repeatable.
            max_tokens: The longest reply. Without it, a stop token or a full cache ends it.

        Raises:
            ValueError: The prompt is empty or longer than the cache, or an argument is invalid.
        """
        return finished(
            self._continuation(prompt, Options(temperature, top_k, top_p, seed, max_tokens))
        )

    def stream(
        self,
        prompt: Prompt,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Reply:
        """Like `generate`, but returns at once. Iterate over the reply to get its text."""
        return self._continuation(prompt, Options(temperature, top_k, top_p, seed, max_tokens))

    def encode(self, text: str) -> list[int]:
        """Returns the token ids of a text, after the start token if the model has one."""
        return self._vocabulary.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """Returns the text of token ids. Raises `ValueError` for one outside the vocabulary."""
        return self._vocabulary.tokenizer.decode(self._valid(tokens))

    def logits(self, tokens: Prompt) -> np.ndarray:
        """Runs the model over text or token ids.

        Returns:
            Float32 [position, vocabulary]. Row i scores the token that follows token i.

        Raises:
            ValueError: The text is empty or longer than the cache.
        """
        tokens = self._fitting(tokens, "text")
        rows = np.empty((len(tokens), self._vocabulary.size), np.float32)
        with self._engine.guard.turn():
            for i, logits in enumerate(self._each_logits(tokens)):
                rows[i] = logits
        return rows

    def perplexity(self, text: Prompt) -> float:
        """Returns the perplexity of text or token ids, over every token but the first.

        Raises:
            ValueError: The text has fewer than two tokens, or is longer than the cache.
        """
        tokens = self._fitting(text, "text")
        if len(tokens) < 2:
            raise ValueError("perplexity needs a text of two tokens or more")
        with self._engine.guard.turn(), np.errstate(all="ignore"):
            pairs = zip(self._each_logits(tokens[:-1]), tokens[1:], strict=True)
            return float(np.exp(np.mean([_cross_entropy(*pair) for pair in pairs])))

    def close(self) -> None:
        """Closes the delegates now, instead of when the model is collected."""
        with self._engine.guard.turn():
            for close in self._closers:
                close()

    def __enter__(self) -> "LanguageModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _each_logits(self, tokens: list[int]) -> Iterator[np.ndarray]:
        self._engine.forget()
        return map(self._engine.step, tokens)

    def _continuation(self, prompt: Prompt, options: Options) -> Reply:
        writer = self._writer(self._fitting(prompt, "prompt"), False, options)
        self._engine.forget()
        return Reply(writer)

    def _answerer(self, messages: Messages, options: Options) -> Writer:
        self._engine.check_open()
        is_first = all(message["role"] != "assistant" for message in messages)
        with self._engine.guard.turn():  # one process renders for all
            text = self._template.render(messages)
        prompt = self._fitting(text, "prompt" if is_first else "conversation")
        return self._writer(prompt, self.has_chat_template, options)

    def _writer(self, prompt: list[int], is_new_turn: bool, options: Options) -> Writer:
        given = {name: value for name, value in options._asdict().items() if value is not None}
        max_tokens = given.pop("max_tokens", None)
        sampler = Sampler(**self._sampling | given)
        return Writer(self._engine, self._vocabulary, prompt, sampler, max_tokens, is_new_turn)

    def _fitting(self, prompt: Prompt, what: str) -> list[int]:
        tokens = self.encode(prompt) if isinstance(prompt, str) else self._valid(prompt)
        if not tokens:
            raise ValueError(f"the {what} is empty")
        if len(tokens) > self.context_length:
            raise ValueError(
                f"the {what} is too long: it has {len(tokens):,} tokens, "
                f"and the model's cache holds {self.context_length:,}"
            )
        return tokens

    def _valid(self, tokens: Iterable[int]) -> list[int]:
        tokens, size = list(map(operator.index, tokens)), self._vocabulary.size
        if wrong := [token for token in tokens if not 0 <= token < size]:
            raise ValueError(f"there is no token {wrong[0]}: they go from 0 to {size - 1}")
        return tokens


def _cross_entropy(logits: np.ndarray, token: int) -> float:
    shifted = logits.astype(float) - logits.max()
    return np.log(np.exp(shifted).sum()) - shifted[token]
