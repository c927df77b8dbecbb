"""Rules for pools and resizing."""

from dataclasses import replace

import numpy as np

from depute.delegates.nnapi.builder import Builder, fuse_code, rule
from depute.delegates.nnapi.graph import Operand
from depute.model import Node, Shape
from depute.ops.helpers.checks import require
from depute.ops.helpers.window import Windows
from depute.ops.layers.pooling import pool_windows
from depute.ops.layers.resize import samples

SAME, VALID = 1, 2
# Drivers add these up in 32 bits.
_MAX_EXTENT = 1 << 24


def padding_and_strides(windows: Windows, image: Shape) -> tuple[int, int, int]:
    """As NNAPI lists them, with the width first."""
    rows, columns = windows
    extents = rows.span, rows.stride, columns.span, columns.stride
    require(max(extents) < _MAX_EXTENT, "its window or its stride is too large")
    is_padded = rows.after(image[1]) or columns.after(image[2])
    return SAME if is_padded else VALID, columns.stride, rows.stride


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(b: Builder, node: Node) -> Operand:
    x, (rows, columns) = b.input(), pool_windows(node)
    # Before 29, a model may land on Android's CPU code, where these two go wrong.
    if node.op == "AVERAGE_POOL_2D" and x.grid.is_quantized and rows.taps * columns.taps > 256:
        b.needs(29, "an 8-bit average of more than 256 values")
    if node.op == "L2_POOL_2D" and fuse_code(node):
        b.needs(29, "its fused activation")
    arguments = *padding_and_strides((rows, columns), x.shape), columns.taps, rows.taps
    return b.emit(node.op, x, *arguments, fuse_code(node), shape=b.output.shape)


@rule("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(b: Builder, node: Node) -> Operand:
    x, shape, is_bilinear = b.input(), b.output.shape, node.op == "RESIZE_BILINEAR"
    modes = [bool(node.options["align_corners"]), bool(node.options["half_pixel_centers"])]
    require(not all(modes), "it has both align_corners and half_pixel_centers")
    if any(modes):
        b.needs(30, "align_corners" if modes[0] else "half_pixel_centers")
    if shape[1] != shape[2]:  # older drivers disagree on which comes first
        b.needs(29, "an output that is not square")
    if is_bilinear and node.inputs[0].type == "INT8":
        require(_drift(node) * 255 <= 0.5, "at this ratio, NNAPI would sample int8 elsewhere")
    flags = [False, *modes] if any(modes) else [] if is_bilinear else [False]
    return b.emit(node.op, x, shape[2], shape[1], *flags, shape=shape)


def _drift(node: Node) -> float:
    """How far LiteRT's fixed-point positions are from the exact ones, in pixels."""
    exact = replace(node, inputs=(replace(node.inputs[0], type="FLOAT32"),))
    pairs = ((samples(node, axis), samples(exact, axis)) for axis in (1, 2))
    return sum(np.abs(a.lower + a.fraction - b.lower - b.fraction).max() for a, b in pairs)
