"""Some of a resolved subgraph's nodes as a small `.tflite` file, for another runtime to run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from depute.model import Model, Node, Quantization, Subgraph, Tensor
from depute.model.graph import Blocks
from depute.model.write import serialize
from depute.runtime.delegate import Partition, alone
from depute.runtime.resolve.resolver import updated_by
from depute.runtime.resolve.rewrite import is_state_copy

# The other runtime is handed a copy in memory, with the weights inside its FlatBuffer.
MAX_WEIGHT_BYTES = 2000 << 20


@dataclass(frozen=True)
class Exported:
    content: bytes
    # Each tensor's index in the file, which is its name there too. State is updated in place, so
    # it has one index for before and after.
    indices: dict[Tensor, int]


def export(partition: Partition) -> Exported:
    """Its nodes keep their order. Shapes are the resolved ones, with no open dimension."""
    constants = {t for node in partition.nodes for t in node.inputs if t.data is not None}
    if sum(tensor.nbytes for tensor in constants) > MAX_WEIGHT_BYTES:
        raise ValueError("the weights are over the 2 GiB that one file holds")
    file = _File({tensor for node in partition.nodes for tensor in updated_by(node)})
    inputs = file.own(tensor for tensor in partition.inputs if tensor not in file.state)
    nodes = tuple(map(file.node, partition.nodes))
    # A result that nothing reads is still computed, so it needs somewhere to go.
    results = file.own(dict.fromkeys((*partition.outputs, *alone(partition.nodes).outputs)))
    outputs = tuple(tensor for tensor in results if not tensor.is_variable)
    content = serialize(Model((Subgraph(tuple(file.tensors), nodes, inputs, outputs),)))
    return Exported(content, {tensor: own.index for tensor, own in file.copies.items()})


class _File:
    def __init__(self, state: set[Tensor]) -> None:
        self.state = state
        self.tensors: list[Tensor] = []
        self.copies: dict[Tensor, Tensor] = {}

    def own(self, tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.copies.get(tensor) or self._copy(tensor) for tensor in tensors)

    def node(self, node: Node) -> Node:
        if node.kind == "RESHAPE" or is_state_copy(node):  # a file has no operator that just copies
            return self._reshape(node)
        inputs, outputs = self.own(node.inputs), node.outputs
        if state := updated_by(node):
            self.copies.update(zip(outputs[-len(state) :], self.own(state), strict=True))
            outputs = outputs[: -len(state)]
        inner = self.own(node.intermediates)
        outputs = self.own(outputs)
        return replace(node, inputs=inputs, outputs=outputs, intermediates=inner, stored=None)

    def _reshape(self, node: Node) -> Node:
        """Some runtimes read the shape from the operand, and others from the options."""
        shape = node.outputs[0].shape
        sizes = self._add(Tensor(0, "", (len(shape),), "INT32", data=np.array(shape, np.int32)))
        inputs = *self.own(node.inputs[:1]), sizes
        return Node(0, node.index, "RESHAPE", inputs, self.own(node.outputs), {"new_shape": shape})

    def _copy(self, tensor: Tensor) -> Tensor:
        # The other runtime gets what was checked here, and nothing else that the file stored.
        own = replace(tensor, shape_signature=None, is_variable=tensor in self.state, stored=None)
        if (grid := tensor.quantization) and grid.blocks and tensor.data is not None:
            own = self._in_blocks(own, tensor.data, grid.scales, grid.blocks.size)
        elif grid and grid.per_tensor:
            own = replace(own, quantization=replace(grid, axis=0))
        self.copies[tensor] = self._add(own)
        return self.copies[tensor]

    def _in_blocks(self, tensor: Tensor, data: np.ndarray, scales: np.ndarray, size: int) -> Tensor:
        """Packs again what was expanded at load, since the format has only 4-bit blocks."""
        halves = scales.astype(np.float16).reshape(*tensor.shape[:-1], -1)
        holder = self._add(Tensor(0, "", halves.shape, "FLOAT16", data=halves))
        grid = Quantization(np.empty(0), np.empty(0), 0, Blocks(holder.index, -1, size))
        low, high = data.reshape(-1, 2).view(np.uint8).T
        return replace(tensor, type="INT4", quantization=grid, data=low & 15 | high << 4)

    def _add(self, tensor: Tensor) -> Tensor:
        index = len(self.tensors)
        self.tensors.append(replace(tensor, index=index, name=str(index)))
        return self.tensors[-1]
