"""Who makes each tensor of a graph, and who reads it."""

from collections import defaultdict
from collections.abc import Iterable

from depute.model import Node, Tensor
from depute.ops.quantized import activation_of, dequantize

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


class Flow:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = list(nodes)
        self.makers = {tensor: node for node in self.nodes for tensor in node.outputs}
        self.readers = defaultdict[Tensor, list[Node]](list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                self.readers[tensor].append(node)

    def only_reader(self, tensor: Tensor) -> Node | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 else None


def number(tensor: Tensor) -> float | None:
    """The value of a constant that has just one."""
    if tensor.data is None or tensor.size != 1 or tensor.dtype.kind not in "fiu":
        return None
    return float(dequantize(tensor, tensor.data).item())


def scaling(node: Node) -> tuple[Tensor, float] | None:
    """(x, factor), if the node only multiplies x by a number."""
    if node.kind not in ("MUL", "DIV") or activation_of(node) != "NONE":
        return None
    a, b = node.inputs
    if factor := number(b):
        return a, factor if node.kind == "MUL" else 1 / factor
    return (b, factor) if node.kind == "MUL" and (factor := number(a)) else None
