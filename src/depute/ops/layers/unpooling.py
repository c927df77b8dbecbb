"""Max pools that say where each maximum was, and their inverses: MediaPipe's and LiteRT's."""

import struct
from typing import Any

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import require, require_rank, require_shape, require_type
from depute.ops.helpers.quantized import BOUNDS
from depute.ops.helpers.window import Windows, taps, windows
from depute.ops.movement.gathering import check_range
from depute.ops.registry import operator

_MEDIAPIPE_POOL = "MaxPoolingWithArgmax2D"


def _options(node: Node) -> dict[str, Any]:
    if node.op == "MaxPoolWithArgmax":
        sizes, strides = (node.options.get(name) for name in ("ksize", "strides"))
        lists = [v for v in (sizes, strides) if isinstance(v, tuple) and len(v) == 4]
        require(len(lists) == 2, "its ksize and strides must have four values")
        require(all(isinstance(n, int) for v in lists for n in v), "its window is not integers")
        padding, activation = 1 + (node.options.get("padding") != "SAME"), 0
        (_, height, width, _), (_, stride_h, stride_w, _) = lists
    else:  # the bytes of LiteRT's TfLitePoolParams
        raw = node.custom_options or b""
        require(len(raw) >= 24, "its options are cut short")
        padding, stride_w, stride_h, width, height, activation = struct.unpack_from("<6i", raw)
    require(padding in (1, 2) and 0 <= activation <= 3, "its padding or activation is unknown")
    return dict(
        padding="SAME" if padding == 1 else "VALID",
        bounds=BOUNDS[("NONE", "RELU", "RELU_N1_TO_1", "RELU6")[activation]],
        **dict(stride_h=stride_h, stride_w=stride_w, height=height, width=width),
    )


def _windows(node: Node, larger: Shape) -> Windows:
    options = _options(node)
    return windows(options, larger, options["height"], options["width"])


def _check(node: Node, x: Tensor, indices: Tensor) -> None:
    require_rank(x, 4)
    require_type(x, "FLOAT32")
    require_type(node.outputs[0], "FLOAT32")
    require_type(indices, "FLOAT32", "INT32")


def _pool_shape(node: Node, x: Tensor) -> list[Shape]:
    _check(node, x, node.outputs[-1])
    rows, columns = _windows(node, x.shape)
    return [(x.shape[0], rows.outputs, columns.outputs, x.shape[3])] * 2


@operator(f"CUSTOM:{_MEDIAPIPE_POOL}", "CUSTOM:MaxPoolWithArgmax", shape=_pool_shape)
def pool(node: Node, x: np.ndarray) -> list[np.ndarray]:
    """MediaPipe's index is within the window, plus 0.1. LiteRT's is within the image."""
    both, shape = _windows(node, x.shape), node.outputs[0].shape
    greatest, indices = np.full(shape, np.finfo(np.float32).min), np.zeros(shape)
    flat = np.arange(x.size).reshape(x.shape)
    flat = flat if node.options.get("include_batch_in_index") else flat % flat[0].size
    for (row, column), source, target in taps(both, x.shape):
        index = row * both[1].taps + column + 0.1 if node.op == _MEDIAPIPE_POOL else flat[source]
        better = x[source] > greatest[target]
        np.copyto(indices[target], index, where=better)
        np.copyto(greatest[target], x[source], where=better)
    return [greatest.clip(*_options(node)["bounds"]), indices]


def _unpool_shape(node: Node, x: Tensor, indices: Tensor) -> Shape:
    _check(node, x, indices)
    require_shape(indices, *x.shape)
    o = _options(node)
    pairs = zip(
        x.shape[1:3], (o["stride_h"], o["stride_w"]), (o["height"], o["width"]), strict=True
    )
    if indices.type == "FLOAT32":
        height, width = (size * span for size, _, span in pairs)
    else:
        same = o["padding"] == "SAME"
        height, width = ((n - 1) * step + (step if same else span) for n, step, span in pairs)
    output = x.shape[0], height, width, x.shape[3]
    _windows(node, output)
    return output


@operator("CUSTOM:MaxUnpooling2D", shape=_unpool_shape)
def unpool(node: Node, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    spread = np.zeros(node.outputs[0].shape, np.float32)
    if indices.dtype.kind == "i":
        check_range(indices, spread[0].size)
        for image, places, values in zip(spread, indices, x, strict=True):
            image.put(places, values)
        return spread
    (rows, columns), (n, y, z, channel) = _windows(node, spread.shape), np.indices(x.shape)
    down, across = np.divmod(indices.astype(np.int64), columns.taps)
    row, column = y * rows.stride + down - rows.before, z * columns.stride + across - columns.before
    check_range(np.stack([row, column], -1), spread.shape[1:3])
    spread[n, row, column, channel] = x
    return spread
