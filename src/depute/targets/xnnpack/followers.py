"""Nodes that XNNPACK takes along with others: those that unpack weights, and variables' handles.

This follows Delegate::PrepareOpsToDelegate.
"""

from depute.model import Node, Tensor
from depute.targets import checks as c
from depute.targets.rules import Check, Graph, Site


def unpacks(graph: Graph, node: Node | None) -> bool:
    """Whether it makes plain weights of sparse, float16 or int8 ones."""
    if node is None or len(node.inputs) != 1 or len(node.outputs) != 1:
        return False
    (source,), (result,) = node.inputs, node.outputs
    if node.kind == "DENSIFY":
        is_sparse = source.data is not None and source.sparsity is not None
        return is_sparse and source.type == result.type in ("FLOAT32", "FLOAT16", "INT8")
    is_packed = source.type == "FLOAT16" or (source.type == "INT8" and source.quantization)
    if node.kind != "DEQUANTIZE" or not is_packed or source.sparsity or result.type != "FLOAT32":
        return False
    return source.data is not None or unpacks(graph, graph.writer(source))


def static(where: c.Where) -> Check:
    """Requires a constant, or one that XNNPACK unpacks."""

    def check(site: Site) -> str | None:
        def fault(tensor: Tensor) -> str | None:
            is_static = tensor.data is not None or unpacks(site.graph, site.graph.writer(tensor))
            return None if is_static else "is not a constant"

        return c.each(where, fault)(site)

    return check


def stored_type(graph: Graph, tensor: Tensor) -> str:
    """Returns the type that XNNPACK sees. Float16 weights stay so if only layers read them."""
    writer = graph.writer(tensor)
    if not (writer and unpacks(graph, writer) and writer.inputs[0].type == "FLOAT16"):
        return tensor.type
    layers = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    stays = all(
        n.kind in layers and n.inputs[0].index != tensor.index for n in graph.readers(tensor)
    )
    return "FLOAT16" if stays else tensor.type


def settle(graph: Graph, facts: dict[int, str]) -> None:
    for handle in (node for node in graph.nodes if node.kind == "VAR_HANDLE"):
        _settle_variable(graph, handle, facts)
    unpackers = {node.index: node for node in graph.nodes if unpacks(graph, node)}
    refused = facts.keys() - unpackers.keys()
    for index, node in unpackers.items():
        facts.pop(index, None)
        if reader := next((n for n in graph.readers(node.outputs[0]) if n.index in refused), None):
            facts[index] = f"node {reader.index}, which reads its output, is not delegated"


def _settle_variable(graph: Graph, handle: Node, facts: dict[int, str]) -> None:
    first = None
    for node in (n for output in handle.outputs[:1] for n in graph.readers(output)):
        if node.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") and node.index not in facts:
            value = node.outputs[0] if node.kind == "READ_VARIABLE" else node.inputs[1]
            first = first or (value.type, value.shape)
            if first != (value.type, value.shape):
                facts[node.index] = "the variable changes its type or shape"
    if first is None:
        facts[handle.index] = "nothing that uses the variable is delegated"
