"""What happens to queries, keys or values between their projection and the attention itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from depute.blocks.linear import Linear, real
from depute.lower.flow import Flow
from depute.model import Node, Tensor

# Far more than norms, rotations and a cache take.
_MOST_NODES = 256


@dataclass(frozen=True)
class Upstream:
    projections: tuple[Linear, ...]
    # Those that follow from a projection, and so not the ones that only work on positions.
    nodes: tuple[Node, ...]
    is_normalised: bool
    is_rotated: bool
    # The angles' frequencies are powers of this, unless they were rescaled.
    rotary_base: float | None


def upstream(flow: Flow, tensors: Sequence[Tensor]) -> Upstream:
    earlier = flow.in_order(_earlier(flow, tensors))
    projected: set[Tensor] = set()
    for node in earlier:
        if Linear.of(node) or not projected.isdisjoint(node.inputs):
            projected.update(node.outputs)
    nodes = tuple(node for node in earlier if not projected.isdisjoint(node.outputs))
    # A rotation adds two products, each with a table that has a value for each frequency.
    tables = {
        node.outputs[0]: other
        for node in nodes
        if node.kind == "MUL"
        for other in node.inputs
        if other not in projected and other.size > 1
    }
    turns = [n for n in nodes if n.kind in ("ADD", "SUB") and tables.keys() >= {*n.inputs}]
    return Upstream(
        tuple(filter(None, map(Linear.of, nodes))),
        nodes,
        is_normalised=any(node.kind in ("RSQRT", "SQRT", "L2_NORMALIZATION") for node in nodes),
        is_rotated=bool(turns),
        rotary_base=_base(flow, tables[turns[0].inputs[0]]) if turns else None,
    )


def _earlier(flow: Flow, tensors: Sequence[Tensor]) -> Iterator[Node]:
    """The nodes that the tensors come from, back to linear ones."""
    seen, pending = set[Node](), [*tensors]
    while pending and len(seen) < _MOST_NODES:
        if (node := flow.makers.get(pending.pop(0))) and node not in seen:
            seen.add(node)
            yield node
            pending += () if Linear.of(node) else node.inputs


def _base(flow: Flow, table: Tensor) -> float | None:
    """From the constant that positions are multiplied or divided by."""
    scalings = (node for node in _earlier(flow, [table]) if node.kind in ("MUL", "DIV"))
    for constant in (t for node in scalings for t in node.inputs if t.data is not None):
        steps = np.unique(np.float64(real(constant)))
        if len(steps) > 1 and steps[0] > 0 and np.isfinite(steps[-1]):
            ratios = np.log(steps[1:] / steps[:-1])
            if np.allclose(ratios, ratios[0], rtol=1e-3) and ratios.sum() < 100:
                return float(f"{np.exp(ratios.mean() * len(steps)):.4g}")
    return None
