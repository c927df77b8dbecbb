"""What to say about a model's outputs: the best classes, or a summary."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from depute.media.arrays import plain
from depute.model import Shape, Tensor

_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Ranked:
    index: int
    label: str | None
    score: float


@dataclass(frozen=True)
class Output:
    """Numbers are real: a quantized output is dequantized first."""

    name: str
    type: str
    shape: Shape
    min: float | None
    max: float | None
    first: list[float] | list[str]
    # Empty unless the output is one row of scores.
    top: list[Ranked]


def summarise(tensor: Tensor, values: np.ndarray, labels: Mapping[int, str], top: int) -> Output:
    """Summarises one output, from its dequantized `values`."""
    if values.dtype.hasobject:
        texts = plain(values.ravel()[:_SHOWN_VALUES])
        return Output(tensor.name, tensor.type, values.shape, None, None, texts, [])
    real = values.ravel()
    scores = real.dtype.kind == "f" and real.size > 1 and real.size in values.shape
    real = np.abs(real) if real.dtype.kind == "c" else real.astype(np.float64)
    best = np.argsort(-real, kind="stable")[: top if scores else 0].tolist()
    least, greatest = (float(real.min()), float(real.max())) if real.size else (None, None)
    ranked = [Ranked(index, labels.get(index), float(real[index])) for index in best]
    first = real[:_SHOWN_VALUES].tolist()
    return Output(tensor.name, tensor.type, values.shape, least, greatest, first, ranked)
