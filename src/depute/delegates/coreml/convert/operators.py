"""Adds an operator's primitives to a program. They are not fused, since Core ML does that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from depute.delegates.coreml.convert import indexing, layers, movement
from depute.delegates.coreml.convert.epilogue import finish
from depute.delegates.coreml.convert.layout import View
from depute.delegates.coreml.convert.precision import needs_float32
from depute.delegates.coreml.convert.resize import resize
from depute.delegates.coreml.convert.scope import Scope
from depute.delegates.coreml.program import MAX_RANK
from depute.lower import Capabilities, Unsupported, lower_node
from depute.lower import primitives as p
from depute.lower.rules.layers import real_weights
from depute.model import Node

# For one operator. A recurrent layer is unrolled, and compiling takes time for each operation.
MAX_OPERATIONS = 20_000

_LAYERS: dict[type, Callable[[Scope, Any], View]] = {
    p.MatMul: layers.matmul,
    p.BatchMatMul: layers.batch_matmul,
    p.Conv: layers.conv,
    p.Depthwise: layers.conv,
    p.TransposedConv: layers.transposed_conv,
    p.Pool: layers.pool,
    p.Reduce: layers.reduce,
    p.Softmax: layers.softmax,
    p.Resize: resize,
    p.Gather: indexing.gather,
    p.Slice: indexing.take_slice,
}


def lowered(node: Node) -> list[p.Primitive]:
    primitives = lower_node(node, Capabilities())
    rank = max(len(tensor.shape) for tensor in (*node.inputs, *node.outputs))
    if rank > MAX_RANK:
        raise Unsupported(f"it has a tensor of rank {rank}, and Core ML has {MAX_RANK}")
    return primitives


def add(scope: Scope, node: Node, primitives: list[p.Primitive], precision: str) -> None:
    in_halves = precision == "float16" and not needs_float32(primitives)
    scope.program.node, scope.real = node, "fp16" if in_halves else "fp32"
    if any(isinstance(each, p.Weighted) for each in primitives) and node.outputs[0].type == "INT16":
        scope.quantized |= {  # `lower` has made a 16x8 layer a float one
            real_weights(t): t for t in node.inputs if t.type == "INT8" and t.data is not None
        }
    limit = len(scope.program.operations) + MAX_OPERATIONS
    try:
        with np.errstate(all="ignore"):
            for primitive in primitives:
                _add(scope, primitive, limit)
    finally:
        scope.program.node, scope.real = None, "fp32"


def _add(scope: Scope, primitive: p.Primitive, limit: int) -> None:
    match primitive:
        case p.Reshape():
            scope.write(primitive.output, scope.read(primitive.input, as_index=True))
            if primitive.input not in scope.narrow:
                scope.narrow.remove(primitive.output)
        case p.Copy():
            movement.copy(scope, primitive)
        case p.UpdateSlice():
            indexing.update_slice(scope, primitive)
        case p.Loop():
            _unroll(scope, primitive, limit)
        case p.Map():
            finish(scope, primitive.output, primitive.epilogue)
        case p.Layer() if type(primitive) in _LAYERS:
            result = _LAYERS[type(primitive)](scope, primitive)
            finish(scope, primitive.output, primitive.epilogue, result)
        case _:
            raise Unsupported(f"there is no operation for {type(primitive).__name__}")
    if len(scope.program.operations) > limit:
        raise Unsupported(f"it would take over {MAX_OPERATIONS:,} operations")


def _unroll(scope: Scope, loop: p.Loop, limit: int) -> None:
    program = scope.program
    histories = {carry: [scope.read(carry.initial)] for carry in loop.carries}
    for step in range(loop.passes):
        for item, sequence in loop.items.items():
            scope.write(
                item, movement.take(program, scope.read(sequence), (slice(step, step + 1),))
            )
        for carry, history in histories.items():
            scope.write(carry.before, history[-1])
        for primitive in loop.body:
            _add(scope, primitive, limit)
        for carry, history in histories.items():
            history.append(scope.read(carry.after))
    for carry, history in histories.items():
        whole = program.concat([view.laid(program, range(len(view.shape))) for view in history], 0)
        scope.write(carry.history, View.plain(whole, carry.history.shape))
