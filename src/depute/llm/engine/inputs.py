"""The inputs that an engine fills, by the names that exporters give them.

Rows of a chunk beyond its tokens have the padding token, at position 0. They see only the first
key, since a row that sees nothing has to read them all.
"""

from collections.abc import Callable, Sequence

import numpy as np

from depute.model import Tensor

# Writes an input for some tokens, the first of which is at the given position.
Fill = Callable[[int, Sequence[int]], None]

TOKENS = "tokens", "token_ids", "input_tokens"
POSITIONS = "input_pos", "positions"
MASKS = "mask", "attn_mask"
LOCAL_MASKS = "local_mask", "attn_mask_local", "local_attn_mask"


def fits(name: str, tensor: Tensor, length: int) -> bool:
    """Whether `filler` can write it, for a chunk of this length."""
    kind, size = tensor.dtype.kind, tensor.size
    if name in (*TOKENS, *POSITIONS):
        return tensor.type in ("INT32", "INT64") and size == length
    if name in (*MASKS, *LOCAL_MASKS):
        return kind in "fb" and size > 0 and tensor.shape[-1:] == (size / length,)
    return {
        "valid_mask": kind == "b" and size == length,
        "time_step": tensor.type == "INT32" and size == 1,
        "param_tensor": tensor.type == "INT32" and size >= 3,
    }.get(name, False)


def filler(name: str, array: np.ndarray, padding: int, window: int) -> Fill:
    flat = array.reshape(-1)

    def tokens(start: int, chunk: Sequence[int]) -> None:
        flat[: len(chunk)], flat[len(chunk) :] = chunk, padding

    def positions(start: int, chunk: Sequence[int]) -> None:
        flat[: len(chunk)], flat[len(chunk) :] = range(start, start + len(chunk)), 0

    def valid_mask(start: int, chunk: Sequence[int]) -> None:
        flat[: len(chunk)], flat[len(chunk) :] = True, False

    def time_step(start: int, chunk: Sequence[int]) -> None:
        flat[0] = start

    def param_tensor(start: int, chunk: Sequence[int]) -> None:
        flat[0], flat[1:3] = start, start + len(chunk)

    if name in (*MASKS, *LOCAL_MASKS):
        rows = array.reshape(-1, array.shape[-1])
        return _ring(rows, window) if name in LOCAL_MASKS else _causal(rows)
    others = dict(valid_mask=valid_mask, time_step=time_step, param_tensor=param_tensor)
    return tokens if name in TOKENS else positions if name in POSITIONS else others[name]


def _seen_and_hidden(mask: np.ndarray) -> tuple[float, float]:
    """Returns the mask's two values. With minus infinity, a fully masked row would be NaN."""
    return (True, False) if mask.dtype == bool else (0, 0.7 * float(np.finfo(mask.dtype).min))


def _causal(rows: np.ndarray) -> Fill:
    seen, hidden = _seen_and_hidden(rows)

    def fill(start: int, chunk: Sequence[int]) -> None:
        rows[...] = hidden
        for i in range(len(chunk)):
            rows[i, : start + i + 1] = seen
        rows[len(chunk) :, :1] = seen

    return fill


def _ring(rows: np.ndarray, window: int) -> Fill:
    """Position p is cached in slot p % size. Prefill sees the old ring, and then its own chunk."""
    seen, hidden = _seen_and_hidden(rows)
    length = len(rows)
    own = np.arange(length if length > 1 else 0)
    slots = np.arange(rows.shape[1] - len(own))

    def fill(start: int, chunk: Sequence[int]) -> None:
        newest = start - 1 if len(own) else start
        keys = np.concatenate([newest - (newest - slots) % max(len(slots), 1), start + own])
        ages = np.arange(start, start + length)[:, None] - keys
        rows[...] = np.where((keys >= 0) & (ages >= 0) & (ages < window), seen, hidden)
        rows[len(chunk) :], rows[len(chunk) :, :1] = hidden, seen

    return fill
