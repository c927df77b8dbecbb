"""Custom operators for which the user supplies an MLX function or a Metal kernel."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx

from depute.delegates.metal.arithmetic import DTYPES
from depute.lower import Unsupported
from depute.lower.primitives import Primitive
from depute.model import Node, Tensor

CustomOps = Mapping[str, Callable[..., Any]]

# The threads in a group of a Metal kernel, which every Apple GPU allows.
_GROUP = 256


@dataclass(frozen=True, eq=False)
class Custom(Primitive):
    """It writes all of the node's outputs; `output` is the first."""

    node: Node
    function: Callable[..., Any]

    def reads(self) -> list[Tensor]:
        return [*self.node.inputs]

    def call(self, inputs: Sequence[mx.array]) -> list[mx.array]:
        found = self.function(*inputs)
        found = [*found] if isinstance(found, list | tuple) else [found]
        wanted = [_described(tensor.shape, DTYPES[tensor.type]) for tensor in self.node.outputs]
        given = [
            _described(x.shape, x.dtype) if isinstance(x, mx.array) else f"a {type(x).__name__}"
            for x in found
        ]
        if given != wanted:
            raise ValueError(f"it gave {', '.join(given) or 'nothing'} for {', '.join(wanted)}")
        return found


def lower_custom(node: Node, function: Callable[..., Any], has_metal: bool) -> Custom:
    if not node.outputs:
        raise Unsupported(f"{node.op}: it has no output")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.type not in DTYPES or not tensor.size:
            fact = f"of {tensor.type}" if tensor.size else "that is empty"
            raise Unsupported(f"{node.op}: an MLX function gets no tensor {fact}")
    if _is_metal_kernel(function):
        if not has_metal:
            raise Unsupported(f"{node.op}: it is a Metal kernel, and MLX is not running on Metal")
        function = partial(_launch, function, node)
    elif _wants_node(function):
        function = partial(function, node=node)
    return Custom(node.outputs[0], node, function)


def try_out(custom: Custom) -> None:
    """Traces it, which computes nothing."""
    blanks = [mx.zeros(tensor.shape, DTYPES[tensor.type]) for tensor in custom.node.inputs]
    try:
        mx.compile(lambda inputs: custom.call(inputs))(blanks)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise Unsupported(f"{custom.node.op}: its function cannot be traced: {cause}") from None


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
