"""SVDF: a low-rank filter over the features of the last few steps."""

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    require,
    require_rank,
    require_real,
    require_shape,
    require_type,
)
from depute.ops.helpers.quantized import centred, is_quantized, rescale, scale_of, zero_of
from depute.ops.recurrent import sequence
from depute.ops.recurrent.sequence import Values
from depute.ops.registry import operator


def _shapes(
    node: Node,
    x: Tensor,
    features: Tensor,
    times: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
) -> list[Shape]:
    require_type(x, "FLOAT32", "INT8")
    require_real(x, node.outputs[0])
    require_rank(x, 2)
    require_rank(times, 2)
    (filters, memory), rank = times.shape, node.options["rank"]
    state = sequence.present(state, "state")
    require(rank > 0 and filters % rank == 0 and x.size, f"its rank, {rank}, does not fit")
    sequence.check_matrix(x, features, filters, x.shape[1])
    require_shape(state, x.shape[0], filters * memory)
    require_real(state)
    require_type(state, "INT16" if is_quantized(x) else "FLOAT32")
    sequence.check_matrix(state, times, filters, memory)
    if bias:
        require_type(bias, "INT32" if is_quantized(x) else "FLOAT32")
        require_shape(bias, filters // rank)
    return [(x.shape[0], filters // rank), state.shape]


@operator("SVDF", shape=_shapes, state=lambda _: (4,))
def svdf(node: Node, *arrays: np.ndarray | None) -> list[np.ndarray]:
    values, (x, features, times), state = Values(node, arrays), node.inputs[:3], node.inputs[-1]
    output, quantized = node.outputs[0], is_quantized(x)
    if quantized:
        sums = centred(x, values[x]) @ values[features].T.astype(np.int64)
        newest = rescale(sums, _ratio(x, features, state)).clip(-(2**15), 2**15 - 1)
    else:
        newest = values.product(values[x], features)
    older = values[state].reshape(x.shape[0], *times.shape)[..., 1:]
    memory = np.concatenate([older, newest[..., None]], -1)
    weighted = memory * (values[times] if quantized else values.real(times))
    sums = weighted.reshape(*output.shape, -1).sum(-1) + (0 if arrays[3] is None else arrays[3])
    if not quantized:
        return [sequence.activated(node, sums), memory]
    return [(rescale(sums, _ratio(state, times, output)) + zero_of(output)).clip(-128, 127), memory]


def _ratio(a: Tensor, b: Tensor, product: Tensor) -> float:
    return float(np.float32(scale_of(a)) * np.float32(scale_of(b)) / np.float32(scale_of(product)))
