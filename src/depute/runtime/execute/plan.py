"""A resolved subgraph as a flat list of steps, on arrays that stay where they are."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from depute.errors import InvokeError, PrepareError
from depute.model import Node, Tensor
from depute.ops.memory import OverLimit, check_room
from depute.runtime import arena
from depute.runtime.delegate import Claiming, Delegate, Partition
from depute.runtime.delegation.chain import LEAST_SHARE, Lineup
from depute.runtime.delegation.partition import Partitioner
from depute.runtime.delegation.registry import BUILT_IN
from depute.runtime.execute import host
from depute.runtime.execute.context import Context
from depute.runtime.execute.host import Step, Values
from depute.runtime.reference import Reference
from depute.runtime.report import Delegation, NodeReport
from depute.runtime.resolve.resolved import Resolved


class Failure(Exception):
    """A delegate raised `error` at some stage."""

    def __init__(self, delegate: Delegate, stage: str, error: Exception) -> None:
        self.delegate, self.stage, self.error = delegate, stage, error


class Plan:
    def __init__(
        self,
        context: Context,
        graph: Resolved,
        given: Values,
        lineup: Lineup,
        carried: Collection[tuple[Tensor, Tensor]] = (),
    ) -> None:
        """`given` has the arrays that the caller wants some of the tensors in.

        `carried` pairs one of those with an output that may be written over it, where that is safe.
        """
        self.graph, self.lineup = graph, lineup
        # The plan is out of date once the chain has another tuple.
        self.delegates = context.chain.delegates
        self._context, self._callees = context, dict[Node, list[Plan]]()
        self._partitioner = self._offered()
        updated = {new: given[old] for old, new in self._in_place(carried)}
        self.values = self._lasting(given | updated)
        # The tensors whose arrays still hold their values after a run.
        self.lasting = frozenset(self.values)
        if context.watch:
            self._partitioner.separate()
        # One for each step.
        self.partitions = partitions = self._partitioner.partitions(self.lasting, lineup.threads)
        self.values |= _between(
            [p for _, p in partitions], self.values, context.memory[graph.index]
        )
        self.steps: list[Step] = []
        self._node_owners: dict[Node, str] = {}
        for delegate, partition in partitions:
            first = partition.nodes[0]
            step = self._hosted(first) if delegate is None else self._prepared(delegate, partition)
            self.steps.append(context.watch(first, step) if context.watch else step)
            if delegate is not None:
                self._node_owners.update(dict.fromkeys(partition.nodes, delegate.name))

    def run(self) -> None:
        """As a callee. Its state changes at once, in a way that can be taken back."""
        for step in self.steps:
            try:
                step()
            except Exception as error:
                raise self.blame(step, error) from error.__cause__
        if self.graph.new_state:
            for before, after in self.graph.new_state.items():
                self._context.resources.overwrite(self.values[before], self.values[after])

    def blame(self, step: Step, error: Exception) -> Exception:
        pairs = zip(self.steps, self.partitions, strict=False)
        owner = next((delegate for own, (delegate, _) in pairs if own is step), None)
        if owner is None or type(owner) is Reference or isinstance(error, InvokeError):
            return (
                InvokeError("there is not enough memory") if type(error) is MemoryError else error
            )
        return Failure(owner, "run", error)

    def release(self) -> None:
        self.steps.clear()
        for plans in self._callees.values():
            for plan in plans:
                plan.release()

    def delegation(self) -> Delegation:
        nodes, folded = list[NodeReport](), list[NodeReport]()
        for plan in self.walk(set()):
            nodes += plan._reports()
            folded += (
                NodeReport(n.subgraph, n.index, n.op, "reference", {}) for n in plan.graph.folded
            )
        return Delegation(tuple(nodes), tuple(folded))

    def walk(self, seen: set[int]) -> Iterator["Plan"]:
        """A subgraph that is called from several places counts once."""
        if self.graph.index not in seen:
            seen.add(self.graph.index)
            yield self
            for callee in (plan for plans in self._callees.values() for plan in plans):
                yield from callee.walk(seen)

    def refusals(self, node: Node) -> dict[str, str]:
        refusals = self._partitioner.refusals[node]
        if (reason := self.graph.hosted.get(node)) and node not in self._node_owners:
            others = [delegate.name for delegate in self.lineup.delegates[:-1]]
            refusals = dict.fromkeys(others, f"{node.op}: {reason}") | refusals
        return self._context.chain.failures | refusals

    def _reports(self) -> Iterator[NodeReport]:
        for node in self.graph.nodes:
            owner = self._node_owners.get(node, "reference")
            for n in self.graph.originals.get(node, [node]):
                yield NodeReport(n.subgraph, n.index, n.op, owner, self.refusals(node))

    def _offered(self) -> Partitioner:
        partitioner = Partitioner(self.graph.nodes, self.graph.hosted)
        kept = {*self.graph.outputs, *self.graph.new_state.values()}
        for claiming in (each for each in self.lineup.delegates if isinstance(each, Claiming)):
            for claim in claiming.claims(self.graph.nodes, kept):
                partitioner.grant(claiming, claim)
        for delegate in self.lineup.delegates:
            try:
                also = () if delegate.name in BUILT_IN else self.graph.replaceable
                least = LEAST_SHARE if delegate is self.lineup.unproven else 0
                partitioner.offer(delegate, also, least)
            except Exception as error:
                raise Failure(delegate, "choose its nodes", error) from None
        if orphans := partitioner.unclaimed():
            first, others = orphans[0], sorted({node.op for node in orphans} - {orphans[0].op})
            rest = f" (also unsupported: {', '.join(others)})" if others else ""
            failures = self._context.chain.failures.items()
            rest += "".join(f"; the delegate {name!r} {cause}" for name, cause in failures)
            raise PrepareError(f"{first.label}: {partitioner.refusals[first]['reference']}{rest}")
        return partitioner

    def _in_place(self, carried: Collection[tuple[Tensor, Tensor]]) -> set[tuple[Tensor, Tensor]]:
        """The pairs whose update does no harm if the run then fails and starts over."""
        if not carried:
            return set()
        groups = (g for g in self._partitioner.groups if g.delegate and g.delegate.updates_in_place)
        safe = {tensor for group in groups for node in group.nodes for tensor in node.outputs}
        return {(old, new) for new, old in self.graph.updates().items() if new in safe} & {*carried}

    def _lasting(self, given: Values) -> Values:
        """The arrays that outlive a run."""
        graph, values = self.graph, dict(given)
        for tensor, key in graph.state_keys.items():
            entries = self._context.resources.entries
            if entries.get(key) is None:
                entries[key] = cleared(new_array(tensor), key)
            values[tensor] = entries[key]
        written = {tensor for node in graph.nodes for tensor in node.outputs}
        read = (tensor for node in graph.nodes for tensor in node.inputs if tensor not in written)
        kept = {*graph.inputs, *graph.outputs, *graph.new_state.values(), *read}
        kept.update(
            t for t in written if self._context.keep_all or t.is_dynamic or t.dtype.hasobject
        )
        check_room(sum(tensor.nbytes for tensor in kept if tensor.data is None))
        return {
            t: new_array(t) if t.data is None else t.data for t in kept - values.keys()
        } | values

    def _prepared(self, delegate: Delegate, partition: Partition) -> Step:
        inputs = [_read_only(self.values[tensor]) for tensor in partition.inputs]
        outputs = [self.values[tensor].view() for tensor in partition.outputs]
        try:
            step = delegate.prepare(partition, inputs, outputs)
            if not callable(step):
                raise TypeError(f"prepare returned {step!r}, not a function")
        except OverLimit:
            raise
        except Exception as error:
            raise Failure(delegate, "prepare", error) from None
        return step

    def _hosted(self, node: Node) -> Step:
        context, graphs = self._context, self.graph.callees.get(node)
        if graphs is None:
            return host.operator(context, node, self.values)
        if node.op != "WHILE":
            self._callees[node] = [Plan(context, graph, {}, self.lineup) for graph in graphs]
            return host.branch(context, node, self.values, self._callees[node])
        body = Plan(context, graphs[1], {}, self.lineup)
        shared = zip(graphs[0].inputs, graphs[1].inputs, strict=True)
        given = {own: body.values[other] for own, other in shared}
        test = Plan(context, graphs[0], given, self.lineup)
        self._callees[node] = [test, body]
        return host.loop(context, node, self.values, test, body)


def new_array(tensor: Tensor, reused: arena.Reused | None = None) -> np.ndarray:
    if tensor.is_opaque:
        raise PrepareError(f"tensor {tensor.index}: {tensor.type} is supported only for constants")
    if tensor.dtype.hasobject:
        check_room(tensor.nbytes)
        return np.full(tensor.shape, np.array(b"", object))
    return _typed(reused.take(tensor.nbytes) if reused else arena.aligned(tensor.nbytes), tensor)


def cleared(array: np.ndarray, key: object) -> np.ndarray:
    """Resets a variable tensor, whose key ends in its zero point. Other state is left alone."""
    if isinstance(key, tuple) and key[0] == "tensor" and not array.dtype.hasobject:
        array[...] = np.array(key[-1]).astype(array.dtype)
    return array


def _between(partitions: Sequence[Partition], kept: Values, reused: arena.Reused) -> Values:
    """Arrays for the tensors that only pass from one partition to others."""
    last = {t: step for step, partition in enumerate(partitions) for t in partition.inputs}
    blocks = {
        tensor: arena.Block(tensor.nbytes, step, last.get(tensor, step))
        for step, partition in enumerate(partitions)
        for tensor in partition.outputs
        if tensor not in kept
    }
    memory = arena.allocate(list(blocks.values()), reused)
    return {tensor: _typed(raw, tensor) for tensor, raw in zip(blocks, memory, strict=True)}


def _typed(memory: np.ndarray, tensor: Tensor) -> np.ndarray:
    return memory.view(tensor.dtype).reshape(tensor.shape)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
