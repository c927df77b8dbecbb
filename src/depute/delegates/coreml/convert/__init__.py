"""From operators to an ML Program. None of this needs coremltools, or a Mac."""

from depute.delegates.coreml.convert import edges, operators
from depute.delegates.coreml.convert.scope import Scope
from depute.lower import Unsupported, refusal_of
from depute.model import Node
from depute.runtime.delegate import Partition, alone


def convert(partition: Partition, precision: str) -> Scope:
    """Its inputs are named input_0 and so on, and its outputs output_0."""
    scope, lowered = Scope(), [operators.lowered(node) for node in partition.nodes]
    for number, tensor in enumerate(partition.inputs):
        if tensor.size:
            edges.add_input(scope, tensor, f"input_{number}")
    for node, primitives in zip(partition.nodes, lowered, strict=True):
        operators.add(scope, node, primitives, precision)
    for number, tensor in enumerate(partition.outputs):
        edges.add_output(scope, tensor, f"output_{number}")
    return scope


def refusal(node: Node, precision: str) -> str | None:
    """A node is tried as a partition by itself."""

    def check(node: Node) -> None:
        if not convert(alone([node]), precision).program.inputs:
            raise Unsupported("Core ML needs an input that is not constant")

    return refusal_of(node, check)
