"""Custom operators for which the user supplies an MLX function or a Metal kernel."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import mlx.core as mx

from depute.delegates.metal.arithmetic import DTYPES
from depute.lower import Unsupported
from depute.lower.primitives import Custom
from depute.model import Node

CustomOps = Mapping[str, Callable[..., Any]]

# The threads in a group of a Metal kernel, which every Apple GPU allows.
_GROUP = 256


def call(custom: Custom, inputs: Sequence[mx.array]) -> list[mx.array]:
    """Returns the user's function's results, which must match the node's outputs."""
    found = custom.code(*inputs)
    found = [*found] if isinstance(found, list | tuple) else [found]
    wanted = [_described(tensor.shape, DTYPES[tensor.type]) for tensor in custom.node.outputs]
    given = [
        _described(x.shape, x.dtype) if isinstance(x, mx.array) else f"a {type(x).__name__}"
        for x in found
    ]
    if given != wanted:
        raise ValueError(f"it gave {', '.join(given) or 'nothing'} for {', '.join(wanted)}")
    return found


def custom_code(custom_ops: CustomOps, has_metal: bool, node: Node) -> Callable[..., Any] | None:
    if (function := custom_ops.get(node.op)) is None:
        return None
    if not node.outputs:
        raise Unsupported("it has no output")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.type not in DTYPES or not tensor.size:
            fact = f"of {tensor.type}" if tensor.size else "that is empty"
            raise Unsupported(f"an MLX function gets no tensor {fact}")
    if _is_metal_kernel(function):
        if not has_metal:
            raise Unsupported("it is a Metal kernel, and MLX is not running on Metal")
        return partial(_launch, function, node)
    return partial(function, node=node) if _wants_node(function) else function


def try_out(custom: Custom) -> None:
    """Traces it, which computes nothing."""
    blanks = [mx.zeros(tensor.shape, DTYPES[tensor.type]) for tensor in custom.node.inputs]
    try:
        mx.compile(lambda inputs: call(custom, inputs))(blanks)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise Unsupported(f"its function cannot be traced: {cause}") from None


def _is_metal_kernel(function: Callable[..., Any]) -> bool:
    """What `mx.fast.metal_kernel` returns has no class of its own."""
    return type(function) is type(mx.add) and "threadgroup:" in (function.__doc__ or "")


def _wants_node(function: Callable[..., Any]) -> bool:
    with suppress(TypeError, ValueError):  # MLX's own functions have no signature
        return "node" in inspect.signature(function).parameters
    return False


def _launch(kernel: Callable[..., Any], node: Node, *inputs: mx.array) -> list[mx.array]:
    """With a thread for each element of the first output."""
    first = node.outputs[0]
    return kernel(
        inputs=[*inputs],
        template=[("T", DTYPES[first.type])],
        grid=(first.size, 1, 1),
        threadgroup=(min(first.size, _GROUP), 1, 1),
        output_shapes=[tensor.shape for tensor in node.outputs],
        output_dtypes=[DTYPES[tensor.type] for tensor in node.outputs],
    )


def _described(shape: Sequence[int], dtype: mx.Dtype) -> str:
    return f"{dtype} {[*shape]}"
