"""What to say about a model's outputs: the best classes, the detections, or a summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from depute.model import Shape, Subgraph, Tensor
from depute.ops.quantized import dequantize

_SHOWN_VALUES = 8


@dataclass(frozen=True)
class Ranked:
    index: int
    label: str | None
    score: float


@dataclass(frozen=True)
class Detection:
    index: int
    label: str | None
    score: float
    # Top, left, bottom and right, as fractions of the image.
    box: list[float]


@dataclass(frozen=True)
class Output:
    """Numbers are real: a quantized output is dequantized first."""

    name: str
    type: str
    shape: Shape
    min: float | None
    max: float | None
    first: list[float]
    # Empty unless the output is one row of scores.
    top: list[Ranked]


def summarise(tensor: Tensor, values: np.ndarray, labels: Mapping[int, str], top: int) -> Output:
    real = dequantize(tensor, values).ravel()
    scores = real.dtype.kind == "f" and real.size > 1 and real.size in values.shape
    real = np.abs(real) if real.dtype.kind == "c" else real.astype(np.float64)
    best = np.argsort(-real, kind="stable")[: top if scores else 0].tolist()
    least, greatest = (float(real.min()), float(real.max())) if real.size else (None, None)
    ranked = [Ranked(index, labels.get(index), float(real[index])) for index in best]
    first = real[:_SHOWN_VALUES].tolist()
    return Output(tensor.name, tensor.type, values.shape, least, greatest, first, ranked)


def detection_outputs(graph: Subgraph) -> Sequence[Tensor]:
    """Boxes, classes, scores and count, if the model ends in SSD's post-processing."""
    for node in graph.nodes:
        if node.op == "TFLite_Detection_PostProcess" and {*node.outputs} <= {*graph.outputs}:
            return node.outputs
    return ()


def detections(
    values: Sequence[np.ndarray], labels: Mapping[int, str], top: int
) -> list[Detection]:
    boxes, classes, scores, count = (value[0] for value in values)
    return [
        Detection(int(classes[i]), labels.get(int(classes[i])), float(scores[i]), boxes[i].tolist())
        for i in range(min(int(count), top))
    ]
