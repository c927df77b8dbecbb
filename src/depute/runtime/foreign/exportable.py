"""Which nodes another runtime must not be shown: it would misread them, or crash on them."""

from collections.abc import Iterator

import numpy as np

from depute.model import Node, Quantization, Tensor
from depute.ops.helpers.quantized import activation_of, is_quantized, scale_of
from depute.runtime.resolve.resolver import updated_by


def why_not_exportable(node: Node) -> str | None:
    inputs = node.inputs[:1] if node.kind == "RESHAPE" else node.inputs  # its shape is written anew
    tensors = map(_why_not_plain, (*inputs, *node.outputs))
    return next(
        filter(None, (*tensors, *_structure(node), *_state(node), *_multipliers(node))), None
    )


def _structure(node: Node) -> Iterator[str]:
    """depute has no need of some options, and gives a meaning to others that LiteRT forbids."""
    options = node.options
    if node.callees:
        yield "it calls a subgraph"
    if "checked_axis" in options:
        yield "it stands for a splice, whose bounds no builtin operator checks"
    if not node.outputs:
        yield "it has no output"
    if node.custom_options is not None:
        return
    counts = dict(
        num_splits=len(node.outputs), num=len(node.outputs), values_count=len(node.inputs)
    )
    for name, count in counts.items():
        if options.get(name, count) != count:
            yield f"its option {name} is {options[name]}, but it has {count} tensors"
    for name, value in options.items():
        if isinstance(value, float) and not np.isfinite(value):
            yield f"its option {name} is {value}"
    if options.get("align_corners") and options.get("half_pixel_centers"):
        yield "it has both align_corners and half_pixel_centers"
    if node.op == "CONCATENATION" and activation_of(node) != "NONE":
        yield "it has a fused activation"


def _state(node: Node) -> Iterator[str]:
    state = updated_by(node)
    if not all(tensor.is_variable for tensor in state) or len(set(state)) < len(state):
        yield "its state is not a variable of its own"
    if state and node.custom_options is None and node.inputs[0].dtype.kind != "f":
        if any(tensor.data is None and tensor not in state for tensor in node.inputs[1:]):
            yield "its quantized weights are computed at run time"
        if not all(tensor.quantization for tensor in (*state, *node.intermediates)):
            yield "its state or an intermediate has no scale"


def _multipliers(node: Node) -> Iterator[str]:
    """LiteRT aborts the process when it prepares these, if its fixed point cannot hold them."""
    if not node.outputs or not node.inputs or not is_quantized(x := node.inputs[0]):
        return
    largest, result = max(map(scale_of, node.inputs)), scale_of(node.outputs[0])
    if node.kind in ("ADD", "SUB") and largest >= result * 2 ** (14 if x.type == "INT16" else 19):
        yield "its inputs' scales are too far above its output's"
    if node.kind == "SQUARED_DIFFERENCE" and largest**2 >= result * 2**12:
        yield "its inputs' scales are too far above its output's"
    is_softmax = node.kind in ("SOFTMAX", "LOG_SOFTMAX") and x.type != "INT16"
    if is_softmax and largest * node.options.get("beta", 1) <= 2**-26:
        yield "its input's scale, times beta, is too small"


def _why_not_plain(tensor: Tensor) -> str | None:
    if tensor.dtype.hasobject or tensor.is_opaque:
        return f"it has a {tensor.type} tensor"
    if not tensor.size:
        return "it has an empty tensor"
    if not (grid := tensor.quantization) or tensor.dtype.kind not in "iu":
        return None
    if grid.blocks:
        return None if _are_nibbles(tensor, grid) else "its blocks are not 4-bit with f16 scales"
    if not (np.isfinite(grid.scales) & (grid.scales >= 0)).all():
        return "a scale is negative or not finite"
    if is_quantized(tensor) and grid.per_tensor and not 1e-12 < grid.scale < 1e12:
        return f"the scale {grid.scale:g} is too extreme"
    limits = np.iinfo(tensor.dtype)
    if not ((limits.min <= grid.zero_points) & (grid.zero_points <= limits.max)).all():
        return f"a zero point is outside the range of {tensor.type}"
    return None


def _are_nibbles(tensor: Tensor, grid: Quantization) -> bool:
    if tensor.data is None or tensor.type != "INT8" or tensor.size % 2:
        return False
    with np.errstate(over="ignore"):
        are_halves = np.array_equal(grid.scales.astype(np.float16), grid.scales)
    return are_halves and tensor.data.min() >= -8 and tensor.data.max() <= 7
