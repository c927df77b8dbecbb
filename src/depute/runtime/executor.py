"""Runs one subgraph as a flat list of steps, and plans it again when a delegate fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from depute.errors import PrepareError
from depute.model import Shape, Subgraph, Tensor
from depute.ops.quantized import zero_of
from depute.runtime import arena
from depute.runtime.chain import Chain
from depute.runtime.delegate import Delegate, Partition
from depute.runtime.partition import Partitioner
from depute.runtime.reference import Reference
from depute.runtime.report import Delegation, NodeReport
from depute.runtime.resolve import Resolved, Resolver


@dataclass(frozen=True)
class _Plan:
    delegates: tuple[Delegate, ...]
    steps: list[tuple[Delegate, Callable[[], None]]]
    delegation: Delegation
    # Held here, since a step may keep only their addresses.
    arrays: dict[Tensor, np.ndarray]


class Executor:
    def __init__(self, subgraph: Subgraph, chain: Chain, threads: int, keep_all: bool) -> None:
        self.stored = subgraph
        # The tensors that outlive a run, by index. A fallback does not move them.
        self.buffers: dict[int, np.ndarray] = {}
        # None until `allocate`, and again after a resize.
        self.resolved: Resolved | None = None
        self._chain, self._threads, self._keep_all = chain, threads, keep_all
        self._resolver = Resolver(subgraph)
        self._input_shapes: dict[int, Shape] = {}
        self._plan: _Plan | None = None

    def shape(self, index: int) -> Shape:
        graph = self.resolved.graph if self.resolved else self.stored
        return self._input_shapes.get(index, graph.tensors[index].shape)

    def resize(self, index: int, shape: Shape) -> None:
        if shape != self.shape(index):
            self._input_shapes[index] = shape
            self.resolved = self._plan = None

    def allocate(self) -> Delegation:
        """Does nothing unless a shape or the delegates changed."""
        return self._current_plan().delegation

    def invoke(self) -> None:
        while not self._run(self._current_plan()):
            pass

    def reset_variables(self) -> None:
        for tensor in self.stored.tensors:
            if tensor.is_variable and tensor.index in self.buffers:
                self.buffers[tensor.index][...] = zero_of(tensor)

    def release(self) -> None:
        self._plan = None

    def _run(self, plan: _Plan) -> bool:
        for delegate, step in plan.steps:
            try:
                step()
            except Exception as error:
                self._fail(delegate, "run", error)
                return False  # no step writes to the inputs, so starting over is safe
        return True

    def _fail(self, delegate: Delegate, stage: str, error: Exception) -> None:
        if type(delegate) is Reference:  # nothing is left to fall back on
            raise error
        self._chain.drop(delegate, stage, error)

    def _current_plan(self) -> _Plan:
        while self._plan is None or self._plan.delegates is not self._chain.delegates:
            if not self._chain.delegates:
                raise RuntimeError("the interpreter is closed")
            try:
                self._plan = self._try_plan(self.resolved or self._resolve())
            except MemoryError:
                raise PrepareError("there is not enough memory for the model's tensors") from None
        return self._plan

    def _resolve(self) -> Resolved:
        resolved = self._resolver.resolve(self._input_shapes)
        graph = resolved.graph
        written = {tensor for node in graph.nodes for tensor in node.outputs}
        read = (tensor for node in graph.nodes for tensor in node.inputs)
        kept = {*graph.inputs, *graph.outputs, *(t for t in read if t not in written)}
        kept.update(t for t in graph.tensors if t.is_variable or (self._keep_all and t in written))
        self.buffers = {t.index: self._buffer(t) for t in kept if t.data is None}
        self.reset_variables()
        self.resolved = resolved
        return resolved

    def _buffer(self, tensor: Tensor) -> np.ndarray:
        if tensor.is_opaque:
            raise PrepareError(f"tensor {tensor.index}: {tensor.type} tensors are not supported")
        old = self.buffers.get(tensor.index)
        if old is not None and old.shape == tensor.shape:
            return old
        return _typed(arena.aligned(tensor.nbytes), tensor)

    def _try_plan(self, resolved: Resolved) -> _Plan | None:
        """None if a delegate failed, and was dropped."""
        delegates, partitioner = self._chain.delegates, Partitioner(resolved.graph.nodes)
        for delegate in delegates:
            try:
                partitioner.offer(delegate)
            except Exception as error:
                self._fail(delegate, "choose its nodes", error)
                return None
        if orphans := partitioner.unclaimed():
            self.resolved = None
            first, others = orphans[0], sorted({node.op for node in orphans} - {orphans[0].op})
            also = f" (also unsupported: {', '.join(others)})" if others else ""
            raise PrepareError(f"{first.label}: {partitioner.refusals[first]['reference']}{also}")

        kept = {resolved.graph.tensors[index]: array for index, array in self.buffers.items()}
        partitions = partitioner.partitions(kept, self._threads)
        arrays = kept | _between([partition for _, partition in partitions], kept)
        steps = []
        for delegate, partition in partitions:
            inputs = [_read_only(arrays[tensor]) for tensor in partition.inputs]
            outputs = [arrays[tensor].view() for tensor in partition.outputs]
            try:
                step = delegate.prepare(partition, inputs, outputs)
                if not callable(step):
                    raise TypeError(f"prepare returned {step!r}, not a function")
            except Exception as error:
                self._fail(delegate, "prepare", error)
                return None
            steps.append((delegate, step))
        return _Plan(delegates, steps, self._report(resolved, partitioner, partitions), arrays)

    def _report(
        self,
        resolved: Resolved,
        partitioner: Partitioner,
        partitions: Sequence[tuple[Delegate, Partition]],
    ) -> Delegation:
        owners = {node: owner.name for owner, partition in partitions for node in partition.nodes}
        failures, refusals = self._chain.failures, partitioner.refusals
        nodes = (
            NodeReport(node.subgraph, node.index, node.op, owners[node], failures | refusals[node])
            for node in resolved.graph.nodes
        )
        folded = (NodeReport(n.subgraph, n.index, n.op, "reference", {}) for n in resolved.folded)
        return Delegation(tuple(nodes), tuple(folded))


def _between(
    partitions: Sequence[Partition], kept: dict[Tensor, np.ndarray]
) -> dict[Tensor, np.ndarray]:
    """Arrays for the tensors that only pass from one partition to others."""
    last = {t: step for step, partition in enumerate(partitions) for t in partition.inputs}
    blocks = {
        tensor: arena.Block(tensor.nbytes, step, last[tensor])
        for step, partition in enumerate(partitions)
        for tensor in partition.outputs
        if tensor not in kept
    }
    memory = arena.allocate(list(blocks.values()))
    return {tensor: _typed(raw, tensor) for tensor, raw in zip(blocks, memory, strict=True)}


def _typed(memory: np.ndarray, tensor: Tensor) -> np.ndarray:
    return memory.view(tensor.dtype).reshape(tensor.shape)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
