"""What a delegate is, and what it is given."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from depute.model import Node, Tensor


@dataclass(frozen=True, eq=False)
class Partition:
    """Nodes that one delegate runs together, in an order that they can run in."""

    nodes: tuple[Node, ...]
    # What the nodes read from outside, apart from constants, which carry their `data`.
    inputs: tuple[Tensor, ...]
    # What is read after them. One of the nodes may read it too.
    outputs: tuple[Tensor, ...]
    num_threads: int = 1


class Binding(Protocol):
    """Ties a caller's device buffer to an array, for as long as this object lives."""

    def to_host(self) -> None: ...

    def to_device(self) -> None: ...


class Delegate:
    """Takes over some of a model's operators. Subclasses set `name` and write two methods."""

    name: str
    # Of the partitions with `min_nodes` or more, the delegate gets the `max_partitions` largest.
    max_partitions: int | None = None
    min_nodes: int = 1
    # Whether DYNAMIC_UPDATE_SLICE may be given one array as its input and its output, as a KV cache
    # is. It must then write only the slice, even if it fails, so that the run can be repeated.
    updates_in_place: bool = False

    def __init_subclass__(cls, **arguments: Any) -> None:
        """A promise about one `prepare` does not pass to another."""
        super().__init_subclass__(**arguments)
        if "prepare" in vars(cls) and "updates_in_place" not in vars(cls):
            cls.updates_in_place = False

    def refusal(self, node: Node) -> str | None:
        """Why this delegate does not take the node, or None if it does."""
        raise NotImplementedError(f"{type(self).__name__} has no refusal method")

    def refusals(self, nodes: Sequence[Node]) -> Sequence[str | None]:
        """`refusal` for each node. Override it if a driver answers for a whole graph at once."""
        return [self.refusal(node) for node in nodes]

    def prepare(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        """Returns the function that reads `inputs` and fills `outputs`.

        The arrays match the partition's tensors. They are C-contiguous, stay where they are for
        as long as the function is used, and hold nothing of use until it is called.
        """
        raise NotImplementedError(f"{type(self).__name__} has no prepare method")

    def bind(self, array: np.ndarray, buffer: Any) -> Binding:
        """Has what was prepared on this array use the buffer instead. It is optional."""
        raise NotImplementedError(f"{type(self).__name__} takes no buffers")

    def close(self) -> None:
        """Frees what `prepare` took. Called once no interpreter uses the delegate."""


class Claim(NamedTuple):
    """Nodes, in order, of which only the last has readers outside."""

    nodes: tuple[Node, ...]
    # Earlier tensors that the partition gets as inputs, though no node of it reads them.
    reads: tuple[Tensor, ...]


class Claiming(Delegate):
    """Picks whole partitions before any delegate is offered a node. It is not public."""

    def claims(self, nodes: Sequence[Node], kept: Collection[Tensor]) -> Iterable[Claim]:
        raise NotImplementedError
