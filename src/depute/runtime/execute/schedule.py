"""What a run does and where its tensors lie, as values with no address and no function in them."""

import textwrap
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from depute.model import Node, Shape, Tensor
from depute.runtime.delegate import Partition
from depute.runtime.resolve.resolved import Resolved


@dataclass(frozen=True)
class Buffer:
    """One tensor's memory. Steps name a buffer by its position in the schedule.

    | `kind` | Its memory | `place` |
    |---|---|---|
    | constant | The model's | |
    | own | Lasts from run to run, as an input's or an output's does | |
    | state | The interpreter's, shared by its subgraphs | Its key in `Resources` |
    | alias | That of the input which it updates | That input's position |
    | arena | Is in use only from one step to a later one | Its offset in the arena |
    """

    kind: Literal["constant", "own", "state", "alias", "arena"]
    place: Hashable
    type: str
    # None if it is known only while the model runs.
    shape: Shape | None
    tensor: Tensor = field(compare=False, repr=False)

    def __str__(self) -> str:
        shape = "[?]" if self.shape is None else [*self.shape]
        return f"{self.type} {shape} {self.kind}" + f" {self.place!r}" * (self.place is not None)


@dataclass(frozen=True)
class Step:
    """A delegate's partition, or one node that the runtime runs itself."""

    # A position in the schedule's `delegates`, or None for the runtime.
    delegate: int | None
    # The (subgraph, index, operator) of each node.
    nodes: tuple[tuple[int, int, str], ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # A loop's condition and body, or the branches.
    callees: tuple["Schedule", ...]
    partition: Partition = field(compare=False, repr=False)


@dataclass(frozen=True)
class Schedule:
    """One subgraph, for one set of input shapes and one list of delegates.

    Two are equal if they have the same steps and buffers. The nodes' options and weights are not
    compared: those are in `graph`.
    """

    subgraph: int
    delegates: tuple[str, ...]
    threads: int
    buffers: tuple[Buffer, ...]
    arena_size: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # The subgraphs that run once, before the first run.
    initializers: tuple[int, ...]
    steps: tuple[Step, ...]
    # Each buffer of state, and the one that is copied to it after a run has succeeded.
    commits: tuple[tuple[int, int], ...]
    graph: Resolved = field(compare=False, repr=False)
    # For each node, the reasons of the delegates that declined it, by their names.
    refusals: Mapping[Node, Mapping[str, str]] = field(compare=False, repr=False)

    def __str__(self) -> str:
        lines = [
            f"subgraph {self.subgraph}: {_names(self.inputs)} -> {_names(self.outputs)}",
            f"  threads: {self.threads}, arena: {self.arena_size} bytes",
            *(f"  %{number}: {buffer}" for number, buffer in enumerate(self.buffers)),
            *(f"  once: subgraph {index}" for index in self.initializers),
        ]
        for step in self.steps:
            owner = "runtime" if step.delegate is None else self.delegates[step.delegate]
            # A custom operator's name is the file's own text, so it is escaped.
            nodes = ", ".join(f"{index} {ascii(op)[1:-1]}" for _, index, op in step.nodes)
            lines.append(f"  {owner}: {_names(step.inputs)} -> {_names(step.outputs)} by {nodes}")
            lines += (textwrap.indent(str(callee), "    ") for callee in step.callees)
        return "\n".join([*lines, *(f"  commit: %{new} to %{old}" for old, new in self.commits)])


def _names(buffers: tuple[int, ...]) -> str:
    return f"({', '.join(f'%{number}' for number in buffers)})"
