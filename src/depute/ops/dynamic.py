"""Runs a node whose shapes are known only once its inputs are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from depute.model import Node, Shape
from depute.model.validate import check_tensor
from depute.ops.helpers.checks import DynamicShape
from depute.ops.registry import evaluate, evaluate_unshaped, shaped
from depute.ops.resources import Resources

_REMEMBERED = 64


class DynamicNode:
    """A shape rule costs more than most kernels, so it is asked again only if that may matter."""

    def __init__(self, node: Node, resources: Resources | None = None) -> None:
        self._node, self._resources = node, resources
        # For the inputs' shapes: the node, and whether its rule gave the shapes of its outputs.
        # None if those depend on the inputs' values as well.
        self._known: dict[tuple[Shape, ...], tuple[Node, bool] | None] = {}

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        shapes = tuple([array.shape for array in inputs])
        if shapes not in self._known:
            if len(self._known) == _REMEMBERED:
                self._known.clear()
            node, is_shaped = self._bound(inputs, with_values=False)
            needs_values = not is_shaped and self._bound(inputs, with_values=True)[1]
            self._known[shapes] = None if needs_values else (node, is_shaped)
        node, is_shaped = self._known[shapes] or self._bound(inputs, with_values=True)
        return (evaluate if is_shaped else evaluate_unshaped)(node, inputs, self._resources)

    def _bound(self, inputs: Sequence[np.ndarray], with_values: bool) -> tuple[Node, bool]:
        tensors = tuple(
            replace(t, shape=array.shape, data=array if with_values else t.data, is_dynamic=False)
            for t, array in zip(self._node.inputs, inputs, strict=True)
        )
        for tensor in tensors:
            check_tensor(tensor)
        node = replace(self._node, inputs=tensors)
        try:
            return shaped(node), True
        except DynamicShape:
            return node, False
