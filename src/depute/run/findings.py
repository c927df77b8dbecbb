"""Boxes, keypoints and masks, told from the shapes of a vision model's outputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from depute.model import Node, Subgraph
from depute.ops.helpers.checks import custom_option

# A keypoint is [y, x, score]. Positions are fractions of the image.
Keypoints = list[list[float]]

_SMALLEST_MAP = 16
_CANDIDATES, _SAME_OBJECT = 200, 0.3


@dataclass(frozen=True)
class Detection:
    index: int
    label: str | None
    score: float
    # Top, left, bottom and right.
    box: list[float]
    keypoints: Keypoints = field(default_factory=list)


@dataclass(frozen=True)
class Segment:
    index: int
    label: str | None
    # The fraction of the image that it covers.
    share: float


@dataclass
class Findings:
    """At most one kind is set."""

    detections: list[Detection] | None = None
    keypoints: Keypoints | None = None
    segments: list[Segment] | None = None
    # With `segments`: each pixel's class, where 0 is the background.
    mask: np.ndarray | None = None
    # An output that is itself an RGB image, from 0 to 255.
    picture: np.ndarray | None = None
    assumption: str | None = None


def find(
    graph: Subgraph,
    real: Sequence[np.ndarray],
    labels: Sequence[Mapping[int, str]],
    size: tuple[int, int] | None,
    top: int,
) -> Findings:
    """Interprets the outputs. `real` and `labels` are for each, and `size` is the input image's."""
    names = next(filter(None, labels), {})
    if node := _post_processing(graph):
        parts = [real[graph.outputs.index(tensor)][0] for tensor in node.outputs]
        return Findings(detections=_post_processed(parts, names, top))
    floats = [x[0] for x in real if x.dtype.kind == "f" and x.ndim > 1 and len(x) == 1 and x.size]
    if size is None:
        return Findings()
    with np.errstate(all="ignore"):
        found = _anchored(floats, names, size, top) or _pose(floats) or _landmarks(floats, size)
        return found or _map(real, names, top) or Findings()


def class_counts(graph: Subgraph) -> set[int]:
    """Returns the numbers of classes that the outputs may stand for."""
    if node := _post_processing(graph):
        return {int(custom_option(node, "num_classes", 0))}
    return {t.size if t.size in t.shape else t.shape[-1] for t in graph.outputs if t.shape}


def _post_processing(graph: Subgraph) -> Node | None:
    last = (node for node in graph.nodes if {*node.outputs} <= {*graph.outputs})
    return next((node for node in last if node.op == "TFLite_Detection_PostProcess"), None)


def _post_processed(
    parts: Sequence[np.ndarray], names: Mapping[int, str], top: int
) -> list[Detection]:
    boxes, classes, scores, count = parts
    return [
        Detection(int(classes[i]), names.get(int(classes[i])), float(scores[i]), boxes[i].tolist())
        for i in range(min(int(count), top))
    ]


def _anchors(count: int) -> np.ndarray | None:
    """Returns MediaPipe's anchors as (x, y): one in each cell, or two and six on a coarser grid."""
    fine, double = math.isqrt(count), math.isqrt(count // 14)
    for grids in ([(fine, 1)], [(2 * double, 2), (double, 6)]):
        if sum(side * side * each for side, each in grids) == count:
            cells = (
                (np.indices((n, n))[::-1].reshape(2, -1).T + 0.5).repeat(k, 0) / n for n, k in grids
            )
            return np.vstack(list(cells))
    return None


def _anchored(
    floats: Sequence[np.ndarray], names: Mapping[int, str], size: tuple[int, int], top: int
) -> Findings | None:
    """Decodes a detector that gives each anchor a logit, and a box and keypoints in pixels."""
    if len(floats) != 2 or any(x.ndim != 2 for x in floats):
        return None
    logits, codes = sorted(floats, key=lambda x: x.shape[1])
    anchors = _anchors(len(codes))
    if anchors is None or logits.shape != (len(codes), 1) or codes.shape[1] not in range(6, 99, 2):
        return None
    pairs = codes.reshape(len(codes), -1, 2) / size[::-1]
    points, half = (pairs + anchors[:, None])[..., ::-1], pairs[:, 1, ::-1] / 2
    boxes = np.hstack([points[:, 0] - half, points[:, 0] + half])
    scores = 1 / (1 + np.exp(-logits[:, 0]))
    kept: list[int] = []
    for i in np.argsort(-scores)[:_CANDIDATES]:
        if scores[i] > 0.5 and all(overlap(boxes[i], boxes[j]) < _SAME_OBJECT for j in kept):
            kept.append(i)
    detections = [
        Detection(
            0, names.get(0), score, boxes[i].tolist(), [[*p, score] for p in points[i, 2:].tolist()]
        )
        for i, score in zip(kept[:top], scores[kept].tolist(), strict=False)
    ]
    return Findings(detections=detections, assumption="assumed MediaPipe's anchors for the boxes")


def overlap(a: np.ndarray, b: np.ndarray) -> float:
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def _pose(floats: Sequence[np.ndarray]) -> Findings | None:
    if len(floats) != 1 or floats[0].ndim != 3 or floats[0].shape[::2] != (1, 3):
        return None
    return Findings(keypoints=floats[0][0].tolist(), assumption="assumed keypoints as y, x, score")


def _landmarks(floats: Sequence[np.ndarray], size: tuple[int, int]) -> Findings | None:
    """Decodes one row of coordinates, beside one score for whether the object is there."""
    rows = [x.ravel() for x in floats if x.size == x.shape[-1] and x.size % 3 == 0 and x.size > 9]
    flags = [x.item() for x in floats if x.size == 1]
    points = next((row.reshape(-1, 3) for row in rows if np.median(row[::3]) > 1), None)
    if points is None or not flags:
        return None
    score = flags[0] if 0 <= flags[0] <= 1 else float(1 / (1 + np.exp(-flags[0])))
    keypoints = [[y / size[0], x / size[1], score] for x, y, _ in points.tolist()]
    return Findings(keypoints=keypoints, assumption="assumed landmarks as x, y, z in pixels")


def _map(real: Sequence[np.ndarray], names: Mapping[int, str], top: int) -> Findings | None:
    if len(real) != 1 or real[0].ndim not in (3, 4) or real[0].dtype.kind not in "fiu":
        return None
    values = real[0] if real[0].ndim == 4 else real[0][..., None]
    if len(values) != 1 or min(values.shape[1:3]) < _SMALLEST_MAP or not values.size:
        return None
    values, depth = np.nan_to_num(values[0]), values.shape[3]
    if depth == 3 and len(names) != 3 and not np.allclose(values.sum(-1), 1, atol=0.02):
        if values.max() <= 2:  # from 0 to 1, or from -1 to 1
            values = values * 255 if values.min() > -0.2 else (values + 1) * 127.5
        assumption = "assumed that the output is an image"
        return Findings(picture=values.clip(0, 255), assumption=assumption)
    if depth > 1:
        mask = values.argmax(-1)
    elif values.dtype.kind != "f":
        mask = values[..., 0]
    else:
        threshold = 0.5 if 0 <= values.min() <= values.max() <= 1 else 0
        mask = (values[..., 0] > threshold).astype(np.uint8)
        names = {1: names[0]} if names.keys() == {0} else names
    classes, counts = np.unique(mask, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:top]
    pairs = zip(classes[order].tolist(), (counts[order] / mask.size).tolist(), strict=True)
    return Findings(segments=[Segment(i, names.get(i), share) for i, share in pairs], mask=mask)
