"""Infers every shape from those of the inputs, and folds what is known before the model runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from depute import ops
from depute.errors import ModelError, PrepareError
from depute.model import Node, Shape, Subgraph, Tensor
from depute.model.sparse import densify
from depute.model.validate import check_shape, check_tensor


@dataclass(frozen=True)
class Resolved:
    # Its tensors keep the file's indices. Its nodes are those that are left to run.
    graph: Subgraph
    folded: tuple[Node, ...]


class Resolver:
    """Remembers what it folded, so that new input shapes reuse the same weights."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._dense: dict[Tensor, Tensor] = {}
        self._folded: dict[Node, Node] = {}

    def resolve(self, input_shapes: Mapping[int, Shape]) -> Resolved:
        stored = self._subgraph
        tensors = list(stored.tensors)
        for index, shape in input_shapes.items():
            tensors[index] = replace(tensors[index], shape=shape)
        nodes: list[Node] = []
        folded: list[Node] = []
        for original in stored.nodes:
            try:
                inputs = tuple(self._densified(tensors[t.index]) for t in original.inputs)
                node, is_folded = self._node(original, inputs)
            except (PrepareError, ModelError, MemoryError) as error:
                # After an unknown operator, shapes are guesses: that one is the likelier cause.
                culprit = next((n for n in (*nodes, original) if ops.why_unknown(n)), original)
                cause = ops.why_unknown(culprit) or str(error) or "out of memory"
                raise PrepareError(f"{culprit.label}: {cause}") from None
            (folded if is_folded else nodes).append(node)
            for tensor in (*node.inputs, *node.outputs):
                tensors[tensor.index] = tensor
        inputs, outputs = (
            tuple(self._densified(tensors[t.index]) for t in ends)
            for ends in (stored.inputs, stored.outputs)
        )
        graph = Subgraph(tuple(tensors), tuple(nodes), inputs, outputs, stored.name)
        return Resolved(graph, tuple(folded))

    def _node(self, original: Node, inputs: tuple[Tensor, ...]) -> tuple[Node, bool]:
        if (earlier := self._folded.get(original)) and earlier.inputs == inputs:
            return earlier, True
        node = replace(original, inputs=inputs)
        if ops.why_unknown(node) and not any(t.is_opaque for t in (*inputs, *node.outputs)):
            return node, False  # a delegate may know it, so the stored shapes have to do
        shapes = ops.infer_shapes(node)
        outputs = [replace(t, shape=shape) for t, shape in zip(node.outputs, shapes, strict=True)]
        for output in outputs:
            check_shape(output.shape)
            check_tensor(output)
        node = replace(node, outputs=tuple(outputs))
        if not ops.is_constant(node):
            return node, False
        try:
            values = ops.evaluate(node, [tensor.data for tensor in inputs])
        except RuntimeError as error:
            raise PrepareError(str(error)) from None
        constants = (_constant(t, value) for t, value in zip(outputs, values, strict=True))
        self._folded[original] = replace(node, outputs=tuple(constants))
        return self._folded[original], True

    def _densified(self, tensor: Tensor) -> Tensor:
        if tensor.sparsity is None or tensor.data is None or tensor.is_opaque:
            return tensor
        if tensor not in self._dense:
            dense = densify(tensor.data, tensor.shape, tensor.sparsity)
            self._dense[tensor] = _constant(tensor, dense)
        return self._dense[tensor]


def _constant(tensor: Tensor, value: np.ndarray) -> Tensor:
    data = np.asarray(value, order="C").view()
    data.flags.writeable = False
    return replace(tensor, data=data, sparsity=None)
