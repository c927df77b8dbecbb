"""The delegate of last resort: each operator's own NumPy kernel."""

from collections.abc import Callable

import numpy as np

from depute import ops
from depute.model import Node
from depute.runtime.delegate import Delegate, Partition


class Reference(Delegate):
    """NumPy kernels that follow LiteRT's reference arithmetic."""

    name = "reference"
    device = f"NumPy {np.__version__}"

    def refusal(self, node: Node) -> str | None:
        return ops.why_unknown(node)

    def prepare(
        self, partition: Partition, inputs: list[np.ndarray], outputs: list[np.ndarray]
    ) -> Callable[[], None]:
        given = dict(zip(partition.inputs, inputs, strict=True))
        wanted = dict(zip(partition.outputs, outputs, strict=True))
        last_reader = {tensor: node for node in partition.nodes for tensor in node.inputs}

        def run() -> None:
            values = dict(given)
            for node in partition.nodes:
                try:
                    results = ops.evaluate(node, [values.get(t, t.data) for t in node.inputs])
                except RuntimeError as error:
                    raise RuntimeError(f"{node.label}: {error}") from None
                for tensor, result in zip(node.outputs, results, strict=True):
                    values[tensor] = result
                    if tensor in wanted:
                        wanted[tensor][...] = result
                for tensor in node.inputs:
                    if last_reader[tensor] is node:
                        values.pop(tensor, None)

        return run
