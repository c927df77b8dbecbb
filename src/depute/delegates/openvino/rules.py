"""What OpenVINO would read without an error, and then get wrong or crash on."""

from collections.abc import Iterator, Sequence

import numpy as np

from depute.delegates.openvino import operators
from depute.delegates.openvino.operators import layer_operands, settings, values
from depute.model import Node, Tensor
from depute.ops.helpers.quantized import activation_of, is_quantized, same_grid, scale_of
from depute.ops.layers.resize import samples

_MAX_RANK = 6


def why_not(node: Node) -> str | None:
    if node.kind not in operators.TAKEN:
        return "it is not among those that OpenVINO is known to compute right"
    checks = _operands, _types, _layer, _options
    return next((reason for check in checks for reason in check(node)), None)


def is_eight_bit(node: Node) -> bool:
    """Whether it keeps its accuracy on a device that has no float32."""
    tensors = values(node)
    if node.op in operators.CONVERSIONS:
        tensors = [tensor for tensor in tensors if tensor.type != "FLOAT32"]
    return all(tensor.type in ("INT8", "UINT8") for tensor in tensors)


def misread_together(nodes: Sequence[Node]) -> dict[Node, str]:
    """OpenVINO makes a matmul of a 1x1 convolution with quantized weights, and takes whichever
    transpose it then finds beside that for its own change of layout."""
    weights = (node.inputs[1] for node in nodes if node.op == "CONV_2D")
    if not any(is_quantized(each) and each.shape[1:3] == (1, 1) for each in weights):
        return {}
    transposes = (n for n in nodes if n.op == "TRANSPOSE" and len(n.inputs[0].shape) == 4)
    return dict.fromkeys(transposes, "OpenVINO would merge it wrongly into a 1x1 convolution")


def _operands(node: Node) -> Iterator[str]:
    if any(tensor.data is None for tensor in settings(node)):
        yield "a shape, axis or index is computed at run time, and OpenVINO would not check it"
    if any(t.quantization or t.type not in ("INT32", "INT64") for t in settings(node)):
        yield "a shape, axis or index is not plain INT32 or INT64"
    if all(tensor.data is not None for tensor in node.inputs):
        yield "all of its inputs are constant"
    for tensor in (*node.inputs, *node.outputs):
        if len(tensor.shape) > _MAX_RANK:
            yield f"a tensor's rank is over {_MAX_RANK}"
        is_bias = node.op in operators.LAYERS and tensor.dtype.kind == "i" and tensor in node.inputs
        if tensor.quantization and not is_quantized(tensor) and not is_bias:
            yield f"a {tensor.type} tensor has a scale, which OpenVINO would apply"


def _types(node: Node) -> Iterator[str]:
    tensors = values(node)
    for tensor in tensors:
        if is_quantized(tensor):
            yield from _grid(node, tensor)
        elif tensor.type not in ("FLOAT32", "FLOAT16", "BOOL"):
            yield f"OpenVINO may compute {tensor.type} in a type that does not hold all its values"
    if node.op in operators.ON_ONE_GRID and not all(same_grid(t, tensors[0]) for t in tensors):
        yield "its tensors differ in scale or zero point"


def _grid(node: Node, tensor: Tensor) -> Iterator[str]:
    if tensor.type == "INT16":
        yield "OpenVINO is far off where a 16-bit tensor passes between two nodes"
    if node.op in operators.FLOAT_ONLY:
        yield "OpenVINO is several steps off when it is quantized"
    if tensor.quantization and not tensor.quantization.per_tensor:
        yield "only weights may have a scale for each channel"


def _layer(node: Node) -> Iterator[str]:
    if node.op not in (*operators.LAYERS, "BATCH_MATMUL"):
        return
    x, weights, bias = layer_operands(node)
    if not is_quantized(x) and is_quantized(weights):
        yield "OpenVINO would not quantize the inputs of this dynamic-range layer"
    if not is_quantized(x) or node.op == "BATCH_MATMUL" or not weights.quantization:
        return
    if weights.data is None or (bias and bias.data is None):
        yield "its quantized weights or bias are computed at run time"
    if bias and bias.data is not None:
        # LiteRT takes the bias to be in the units of the products, whatever the file says.
        grid, units = bias.quantization, scale_of(x) * weights.quantization.scales.astype(float)
        if not grid or grid.zero_points.any() or len(grid.scales) not in (1, bias.size):
            yield "its bias has no scale, or has a zero point"
        elif (
            np.abs(bias.data.ravel() * (grid.scales - units)).max() > scale_of(node.outputs[0]) / 4
        ):
            yield "the scale of its bias is not that of its input times that of its weights"


def _options(node: Node) -> Iterator[str]:
    x, options = node.inputs[0], node.options
    if activation_of(node) != "NONE" and node.op not in operators.WITH_ACTIVATION:
        yield "OpenVINO ignores its fused activation"
    match node.op:
        case "ADD_N" if len(node.inputs) < 2:
            yield "it has one input"
        case "ARG_MAX" | "ARG_MIN" if options["output_type"] != node.outputs[0].type:
            yield "its option output_type is not the type of its output"
        case "GATHER":
            indices, size = node.inputs[1].data, x.shape[options["axis"]]
            if indices is not None and not ((indices >= 0) & (indices < size)).all():
                yield "an index is out of range"
        case "PRELU" if len(x.shape) > 2 and node.inputs[1].shape == x.shape[1:2] != (1,):
            yield "OpenVINO would apply its slopes along axis 1"
        case "BATCH_MATMUL" if _is_stack_of_weights(node.inputs[1]):
            yield "OpenVINO fails to compile a batch of constant quantized matrices"
        case "STRIDED_SLICE":
            yield from _strided_slice(node)
        case "RESIZE_NEAREST_NEIGHBOR" if not all(_repeats(node, axis) for axis in (1, 2)):
            yield "OpenVINO picks other pixels, unless each is repeated a whole number of times"
        case "RESIZE_BILINEAR" if x.dtype.kind == "i" and not all(
            _is_exact(node, axis) for axis in (1, 2)
        ):
            yield "LiteRT rounds its positions to ten bits, and OpenVINO does not"


def _strided_slice(node: Node) -> Iterator[str]:
    options, begins, strides = node.options, node.inputs[1].data, node.inputs[3].data
    if begins is None or strides is None:
        return
    ellipsis, new, indexed = (options[f"{m}_mask"] for m in ("ellipsis", "new_axis", "shrink_axis"))
    if options["offset"]:
        yield "OpenVINO ignores its option offset"
    if ellipsis & (new | indexed) or ellipsis & (ellipsis - 1):
        yield "its masks contradict each other"
    if new and indexed:
        yield "it both adds and drops axes, which OpenVINO gets wrong"
    if not 0 <= ellipsis | new | indexed < 1 << begins.size:
        yield "a mask has more entries than it has indices"
    shape, axis = node.inputs[0].shape, 0
    for entry, (begin, stride) in enumerate(zip(begins.flat, strides.flat, strict=True)):
        if ellipsis >> entry & 1:
            axis = len(shape) - (begins.size - entry - 1) + (new >> entry).bit_count()
        elif not new >> entry & 1:
            is_moved = options["begin_mask"] >> entry & 1 and begin != 0
            if indexed >> entry & 1 and (stride < 0 or is_moved or begin < -shape[axis]):
                yield "an index is masked, reversed or clamped, which OpenVINO reads differently"
            axis += 1


def _is_stack_of_weights(tensor: Tensor) -> bool:
    return is_quantized(tensor) and tensor.data is not None and len(tensor.shape) > 2


def _repeats(node: Node, axis: int) -> bool:
    size, count = node.inputs[0].shape[axis], node.outputs[0].shape[axis]
    if count % size or node.options["align_corners"]:
        return False
    return np.array_equal(samples(node, axis).lower, np.arange(count) // (count // size))


def _is_exact(node: Node, axis: int) -> bool:
    size, count = node.inputs[0].shape[axis], node.outputs[0].shape[axis]
    corners = node.options["align_corners"] and count > 1
    return size == 1 or 512 * (size - corners) % (count - corners) == 0
