"""Delegates that wrap the one under test, to observe or limit what it takes."""

from collections.abc import Collection, Sequence

from depute.model import Node
from depute.runtime.delegate import Arrays, Call, Delegate, Partition


class Wrapper(Delegate):
    """Takes the nodes that `inner` takes. Closing it does not close `inner`."""

    def __init__(self, inner: Delegate) -> None:
        self.inner, self.name = inner, inner.name
        self.max_partitions, self.min_nodes = inner.max_partitions, inner.min_nodes
        # Those that it was willing to take, whether or not its limits then let it.
        self.accepted: set[Node] = set()

    def refusals(self, nodes: Sequence[Node]) -> Sequence[str | None]:
        reasons = [*self.inner.refusals(nodes)]
        self.accepted.update(n for n, why in zip(nodes, reasons, strict=True) if why is None)
        return reasons

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        return self.inner.prepare(partition, inputs, outputs)


class DryRun(Wrapper):
    """Takes the nodes but runs nothing, so it works even where the delegate cannot run."""

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        return lambda: None


class NodeSubset(Wrapper):
    """Takes only the nodes at `places`, each a (subgraph, index)."""

    def __init__(self, inner: Delegate, places: Collection[tuple[int, int]]) -> None:
        super().__init__(inner)
        self._places = set(places)

    def refusals(self, nodes: Sequence[Node]) -> Sequence[str | None]:
        pairs = zip(nodes, super().refusals(nodes), strict=True)
        return [why if (n.subgraph, n.index) in self._places else "held back" for n, why in pairs]
