"""The nodes of one subgraph that the delegate takes from LiteRT, and how it knows that subgraph."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from depute import ops
from depute.library.graphs import fingerprint, options
from depute.library.graphs.offline import planned, refusal
from depute.library.graphs.subsets import Subset, has_side_effect, subsets
from depute.library.payload.plan import Address, Slot
from depute.library.payload.programs import Writer
from depute.model import Model, Node, Shape, Subgraph, Tensor
from depute.runtime.delegate import Partition
from depute.runtime.report import Obstacle
from depute.runtime.resolve.resolved import Resolved
from depute.runtime.resolve.resolver import Resolver

# LiteRT knows the shapes of what these make before it runs.
_UNPACKING = "DEQUANTIZE", "DENSIFY"


@dataclass(frozen=True)
class Takeover:
    """One of LiteRT's partitions."""

    partition: Partition
    # LiteRT's index for each of the partition's inputs and outputs.
    indices: dict[Tensor, int]
    # For an output that is a variable's next value, that variable.
    commits: dict[Tensor, Tensor]


class Delegated:
    """
    Attributes:
        taken: The file's nodes that the delegate replaces.
        left: Each of the others, with the reason.
        tensors: The file's tensors that the library relies on, and so checks.
        may_vary: Whether LiteRT may find a tensor whose shape is known only as it runs.
    """

    def __init__(self, model: Model, index: int, shapes: Mapping[int, Shape]) -> None:
        self.stored = stored = model.subgraphs[index]
        graph = planned(model, index, shapes).graph
        if graph.guessed:  # a wrong guess could not be taken back
            graph = Resolver(model).resolve(index, shapes, None)
        resolved = {n.index: n for n in (*graph.nodes, *graph.folded) if n.subgraph == index}
        reasons, relied_on = _reasons(stored, graph, resolved)
        self._relied_on = [resolved[node.index] for node in relied_on]
        self.taken = [node for node in stored.nodes if node not in reasons]
        self.left = [Obstacle(n.label, reasons[n]) for n in stored.nodes if n in reasons]
        self._subsets = subsets(stored, {*self.taken})
        self._takeovers = [_takeover(graph, resolved, subset) for subset in self._subsets]
        self.tensors = _tensors(stored, relied_on, shapes)
        self.may_vary = (
            bool(graph.hosted)
            or any(node.kind not in _UNPACKING for node in graph.folded)
            or any(map(ops.why_unknown, stored.nodes))
            or any(tensor.dtype.hasobject for tensor in graph.tensors if tensor.data is None)
        )

    def fingerprint(self) -> tuple[int, int, list[int]]:
        """Returns the hashes of the tensors and the partitions, and the recipe of `delegate.h`."""
        made = {tensor.index for node in self.stored.nodes for tensor in node.outputs}
        shaped = {tensor.index for tensor in self.tensors} - made
        of_tensors, listed = fingerprint.of_tensors(self.tensors, shaped)
        lists = (x for s in self._subsets for x in ([node.index for node in s.nodes], s.outputs))
        recipe = [*fingerprint.options_recipe(self._relied_on), *listed]
        recipe += np.diff([node.index for node in self.taken], prepend=0).tolist()
        for each in self._takeovers:
            recipe.append(len(each.indices))
            for tensor, index in each.indices.items():
                recipe += index, tensor in each.partition.outputs, len(tensor.shape), *tensor.shape
        return of_tensors, fingerprint.of_lists(lists), recipe

    @property
    def partition_count(self) -> int:
        return len(self._takeovers)

    def write(self, writer: Writer) -> None:
        """Writes a routine for each partition. State stays in LiteRT's own tensors."""
        for each in self._takeovers:
            routine, partition = writer.plan.routine(), each.partition
            at = {tensor: Address(Slot.TENSORS + index) for tensor, index in each.indices.items()}
            at |= {tensor: writer.plan.allocate(tensor.nbytes) for tensor in each.commits}
            if partition.nodes:
                writer.run(
                    routine, partition, [at[t] for t in partition.inputs + partition.outputs]
                )
            for new, variable in each.commits.items():
                routine.copy(at[variable], at[new], variable.nbytes)


def _reasons(
    stored: Subgraph, graph: Resolved, resolved: Mapping[int, Node]
) -> tuple[dict[Node, str], list[Node]]:
    """Returns why each node is left to LiteRT, and the nodes whose meaning is compiled in."""
    reasons, relied_on, folded = dict[Node, str](), list[Node](), {*graph.folded}
    uses = Counter([*stored.inputs, *stored.outputs, *(t for n in stored.nodes for t in n.inputs)])
    checked = {tensor for tensor in stored.tensors if tensor.data is not None}
    for own in stored.nodes:
        node = resolved.get(own.index)
        constants = (t for t in own.inputs if graph.tensors[t.index].data is not None)
        if own.callees:
            reasons[own] = "it runs another subgraph"
        elif has_side_effect(own) or any(t.is_variable and uses[t] > 1 for t in own.inputs):
            reasons[own] = "it shares state with other nodes"
        elif node is None or node in graph.originals:
            reasons[own] = "its shapes vary from run to run"
        elif node not in folded and (reason := refusal(graph, node)):
            reasons[own] = reason
        elif not options.are_known(own) or any(t.dtype.hasobject for t in node.inputs):
            reasons[own] = "the library could not check it against the app's model"
        elif not checked.issuperset(constants):
            reasons[own] = "it reads a constant that LiteRT computes"
        else:
            relied_on.append(own)
            checked.update(own.outputs)
    needed = {*stored.outputs}
    for own in reversed(stored.nodes):
        if own not in reasons and resolved[own.index] in folded and needed & {*own.outputs}:
            reasons[own] = "it makes a constant that LiteRT needs"
        if own in reasons:
            needed.update(own.inputs)
    return reasons, relied_on


def _takeover(graph: Resolved, resolved: Mapping[int, Node], subset: Subset) -> Takeover:
    running = {*graph.nodes}
    pairs = [(own, resolved[own.index]) for own in subset.nodes if resolved[own.index] in running]
    made = {tensor for _, node in pairs for tensor in node.outputs}
    inputs, outputs = dict[Tensor, int](), dict[Tensor, int]()
    for own, node in pairs:
        read = zip(node.inputs, own.inputs, strict=True)
        inputs |= {t: given.index for t, given in read if t.data is None and t not in made}
        written = zip(node.outputs, own.outputs, strict=False)  # its state follows
        outputs |= {t: given.index for t, given in written if given.index in subset.outputs}
    commits = {new: old for old, new in graph.new_state.items() if new in made}
    partition = Partition(tuple(node for _, node in pairs), (*inputs,), (*outputs, *commits))
    return Takeover(partition, inputs | outputs, commits)


def _tensors(stored: Subgraph, nodes: list[Node], shapes: Mapping[int, Shape]) -> list[Tensor]:
    found = {*stored.inputs, *(t for n in nodes for t in (*n.inputs, *n.outputs, *n.intermediates))}
    blocks = [t.quantization.blocks for t in found if t.quantization and t.quantization.blocks]
    grids = {index for each in blocks for index in (each.scales, each.zero_points or -1)}
    listed = (t for t in stored.tensors if t in found or t.index in grids)
    return [replace(t, shape=shapes[t.index]) if t.index in shapes else t for t in listed]
