"""A string tensor in a file: a count, where each string starts and the last ends, and the bytes."""

import math
from itertools import pairwise

import numpy as np

from depute.errors import ModelError
from depute.model.graph import Shape


def decode_strings(content: memoryview, shape: Shape) -> np.ndarray:
    count, words = math.prod(shape), np.frombuffer(content, "<i4", len(content) // 4)
    if len(words) < count + 2 or words[0] != count:
        raise ModelError(f"its buffer does not hold {count:,} strings")
    offsets = words[1 : count + 2].tolist()
    if any(a > b for a, b in pairwise([0, *offsets, len(content)])):
        raise ModelError("one of its strings lies outside its buffer")
    strings = np.array([bytes(content[start:end]) for start, end in pairwise(offsets)], object)
    strings.flags.writeable = False
    return strings.reshape(shape)


def encode_strings(strings: np.ndarray) -> bytes:
    offsets = np.cumsum([4 * (strings.size + 2), *map(len, strings.flat)])
    return np.array([strings.size, *offsets], "<i4").tobytes() + b"".join(strings.flat)
