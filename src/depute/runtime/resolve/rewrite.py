"""Two patterns that would keep nodes off the delegates, and what they become."""

from dataclasses import replace

import numpy as np

from depute.model import Node, Tensor
from depute.ops.helpers.quantized import activation_of, same_grid
from depute.ops.resources import Resources
from depute.runtime.resolve.resolved import Resolved

# An integer as (the tensor of one element that it follows, if any; a constant to add to that).
_Term = tuple[Tensor | None, int]


def variables_as_state(graph: Resolved, resources: Resources) -> None:
    """READ_VARIABLE and ASSIGN_VARIABLE become copies, from and to tensors of state.

    That takes variables which exist, keep their shapes, and are not used in a loop or a branch.
    """
    uses = {
        node: each
        for each in graph.walk()
        for node in each.nodes
        if node.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE")
    }
    if not all(each is graph and _is_steady(node, resources) for node, each in uses.items()):
        return
    before: dict[str, Tensor] = {}
    for position, node in enumerate(graph.nodes):
        if node not in uses:
            continue
        key, value = _key(node), _value(node)
        if key not in before:
            before[key] = replace(value, index=-1, name=key, data=None, is_variable=True)
            graph.state_keys[before[key]] = key
        state = before[key]
        del graph.hosted[node]
        if node.op == "READ_VARIABLE":
            graph.nodes[position] = replace(node, inputs=(graph.new_state.get(state, state),))
        else:
            graph.new_state[state] = replace(value, index=-1, name=key, data=None)
            graph.nodes[position] = replace(
                node, inputs=(value,), outputs=(graph.new_state[state],)
            )
    if uses and not graph.hosted:
        graph.guessed = False


def is_state_copy(node: Node) -> bool:
    is_access = node.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE")
    return is_access and node.inputs[0].type != "RESOURCE"


def _key(node: Node) -> str:
    handle = node.inputs[0].data
    return "" if handle is None else handle.item()


def _value(node: Node) -> Tensor:
    return (*node.inputs, *node.outputs)[-1]


def _is_steady(node: Node, resources: Resources) -> bool:
    held, value = resources.entries.get(_key(node)), _value(node)
    if not isinstance(held, np.ndarray) or value.is_dynamic or held.dtype.hasobject:
        return False
    return (held.shape, held.dtype) == (value.shape, value.dtype)


def splice_as_update(graph: Resolved, node: Node) -> Node:
    """concatenate(x[:i], item, x[i + n:]) becomes an update of x, whose shapes do not vary.

    It is how converted loops write to an array. Nothing else may read the two slices.
    """
    if node.kind != "CONCATENATION" or len(node.inputs) != 3 or activation_of(node) != "NONE":
        return node
    slices = {each.outputs[0]: each for each in graph.hosted if each.kind == "SLICE"}
    head, item, tail = slices.get(node.inputs[0]), node.inputs[1], slices.get(node.inputs[2])
    if not head or not tail or (x := head.inputs[0]) is not tail.inputs[0]:
        return node
    rank, axis = len(x.shape), node.options["axis"]
    values = (x, *node.inputs, *node.outputs)
    alike = all(t.type == x.type and same_grid(t, x) for t in values)
    if x.is_dynamic or item.is_dynamic or not alike or not -rank <= axis < rank == len(item.shape):
        return node
    producers = {output: each for each in graph.nodes for output in each.outputs}
    vectors = [_terms(t, producers, rank) for t in (*head.inputs[1:], *tail.inputs[1:])]
    axis %= rank
    if any(len(vector) != rank for vector in vectors) or vectors[1][axis][0] is None:
        return node
    counter, offset = vectors[1][axis]
    for each, (size, part) in enumerate(zip(x.shape, item.shape, strict=True)):
        begin, taken, resume, rest = (vector[each] for vector in vectors)
        whole = (None, -1), (None, size)
        if each == axis:
            fits = resume == (counter, offset + part) and rest == (None, -1)
        else:
            fits = resume == (None, 0) and taken in whole and rest in whole and part == size
        if begin != (None, 0) or not fits:
            return node
    for removed in (head, tail):
        graph.nodes.remove(removed)
        del graph.hosted[removed]
    # The head's size serves as the start: along the other axes, any start moves to 0.
    operands, options = (x, item, head.inputs[2]), {"checked_axis": axis}
    update = Node(
        node.subgraph, node.index, "DYNAMIC_UPDATE_SLICE", operands, node.outputs, options
    )
    graph.originals[update] = [head, tail, node]
    return update


def _terms(tensor: Tensor, producers: dict[Tensor, Node], most: int, depth: int = 6) -> list[_Term]:
    """The elements of a short vector of integers. Empty if they cannot be told."""
    if tensor.is_dynamic or tensor.size > most or tensor.dtype.kind != "i":
        return []
    if tensor.data is not None:
        return [(None, value) for value in tensor.data.ravel().tolist()]
    node = producers.get(tensor)
    if node and depth and len(node.inputs) <= max(most, 2) and activation_of(node) == "NONE":
        moved = node.kind in ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
        joined = node.kind in ("CONCATENATION", "PACK") and len(tensor.shape) == 1
        if moved or joined:
            parts = node.inputs[:1] if moved else node.inputs
            return [term for part in parts for term in _terms(part, producers, most, depth - 1)]
        if node.kind == "ADD" and tensor.size == 1:
            terms = [term for part in node.inputs for term in _terms(part, producers, 1, depth - 1)]
            bases = [base for base, _ in terms if base]
            if len(terms) == 2 and len(bases) == 1:
                return [(bases[0], terms[0][1] + terms[1][1])]
    return [(tensor, 0)] if tensor.size == 1 else []
