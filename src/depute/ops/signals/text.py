"""The two text operators of early on-device reply models."""

import struct
from collections.abc import Iterator

import numpy as np

from depute.errors import InvokeError
from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    NUMBERS,
    DynamicShape,
    require,
    require_rank,
    require_scalar,
    require_shape,
    require_type,
)
from depute.ops.registry import operator

MAX_GRAMS = 1 << 20
MAX_GRAM_SIZE = 64

_K1, _K2 = 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_WORD = 2**64


def _skip_gram_shape(node: Node, text: Tensor) -> Shape:
    require_scalar(text, "STRING")
    require_type(node.outputs[0], "STRING")
    size = node.options["ngram_size"]
    require(0 < size <= MAX_GRAM_SIZE, f"its n-gram size, {size}, is not 1 to {MAX_GRAM_SIZE}")
    raise DynamicShape("its size depends on its text")


@operator("SKIP_GRAM", shape=_skip_gram_shape)
def skip_gram(node: Node, text: np.ndarray) -> np.ndarray:
    words, options, budget = text.item().split(), node.options, iter(range(MAX_GRAMS))
    size, reach = options["ngram_size"], options["max_skip_size"] + 2

    def grams(chosen: list[int]) -> Iterator[bytes]:
        if next(budget, None) is None:
            raise InvokeError(f"it would make over {MAX_GRAMS:,} n-grams")
        if len(chosen) < size:
            for following in range(chosen[-1] + 1, min(chosen[-1] + reach, len(words))):
                yield from grams([*chosen, following])
        if len(chosen) == size or options["include_all_ngrams"]:
            yield b" ".join(words[index] for index in chosen)

    firsts = range(len(words) if len(words) >= size else 0)
    return np.array([gram for first in firsts for gram in grams([first])], object)


def _projection_shape(node: Node, seeds: Tensor, x: Tensor, weights: Tensor | None = None) -> Shape:
    require_type(seeds, "FLOAT32")
    require_rank(seeds, 2)
    require_type(x, *NUMBERS)
    require_type(node.outputs[0], "INT32")
    require(seeds.shape[1] <= 32 and node.options["type"] != "UNKNOWN", "its options are invalid")
    require(x.shape and x.size, "its input is a scalar, or empty")
    require(4 <= x.nbytes // x.shape[0] <= 28, "its input's rows must have 4 to 28 bytes")
    if weights:
        require_type(weights, "FLOAT32")
        require_shape(weights, x.shape[0])
    return (seeds.size if node.options["type"] == "DENSE" else seeds.shape[0],)


@operator("LSH_PROJECTION", shape=_projection_shape)
def project(
    node: Node, seeds: np.ndarray, x: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    rows = [row.tobytes() for row in x.astype(node.inputs[1].dtype)]
    hashes = [[_fingerprint(seed.tobytes() + row) for row in rows] for seed in seeds.flat]
    scores = np.array(hashes, np.uint64).reshape(-1, len(rows)).view(np.int64).astype(np.float64)
    bits = (scores * (1 if weights is None else weights)).sum(1).reshape(seeds.shape) > 0
    if node.options["type"] == "DENSE":
        return bits
    count = seeds.shape[1]
    return bits @ (1 << np.arange(count)[::-1]) + (np.arange(len(bits)) << count)


def _fingerprint(key: bytes) -> int:
    """FarmHash's Fingerprint64, for 8 to 32 bytes."""

    def word(offset: int) -> int:
        return struct.unpack_from("<Q", key, offset)[0]

    def rotated(value: int, bits: int) -> int:
        return value % _WORD >> bits | value << (64 - bits)

    factor = _K2 + 2 * len(key)
    if len(key) <= 16:
        a, b = word(0) + _K2, word(-8)
        u, v = rotated(b, 37) * factor + a, (rotated(a, 25) + b) * factor
    else:
        a, b, c, d = word(0) * _K1, word(8), word(-8) * factor, word(-16) * _K2
        u, v = rotated(a + b, 43) + rotated(c, 30) + d, a + rotated(b + _K2, 18) + c
    for _ in range(2):
        u = (u ^ v) * factor % _WORD
        u ^= u >> 47
    return u * factor % _WORD
