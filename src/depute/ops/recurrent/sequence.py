"""What recurrent layers share: the order of their axes, their activations and their products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers import hybrid
from depute.ops.helpers.checks import describe, require, require_shape, require_type
from depute.ops.helpers.quantized import BOUNDS, activation_of
from depute.ops.helpers.weighted import check_weights


class Values:
    """The array of each of a node's inputs."""

    def __init__(self, node: Node, arrays: Sequence[np.ndarray | None]) -> None:
        self._arrays = {t: x for t, x in zip(node.operands, arrays, strict=True) if x is not None}
        self._asymmetric = node.options["asymmetric_quantize_inputs"]
        self._real: dict[Tensor, np.ndarray] = {}

    def __getitem__(self, tensor: Tensor | None) -> np.ndarray:
        return self._arrays[tensor]

    def real(self, tensor: Tensor) -> np.ndarray:
        if tensor not in self._real:
            self._real[tensor] = hybrid.real_weights(tensor, self[tensor])
        return self._real[tensor]

    def product(self, rows: np.ndarray, weights: Tensor) -> np.ndarray:
        if weights.dtype.kind != "f":
            rows = hybrid.rounded(rows, weights.shape[-1], self._asymmetric).astype(np.float32)
        return rows @ self.real(weights).T


@dataclass(frozen=True)
class Layout:
    """A single step is [batch, depth]. A sequence has time as its first or its second axis."""

    steps: int
    batch: int
    time_axis: int | None

    @classmethod
    def of(cls, node: Node, x: Tensor) -> "Layout":
        rank = 3 if "SEQUENCE" in node.op else 2
        require(len(x.shape) == rank and x.size, f"expected rank {rank}, got {describe(x)}")
        if rank == 2:
            return cls(1, x.shape[0], None)
        axis = 0 if node.options["time_major"] else 1
        return cls(x.shape[axis], x.shape[1 - axis], axis)

    def shape(self, depth: int) -> Shape:
        if self.time_axis is None:
            return self.batch, depth
        return (
            (self.batch, self.steps, depth) if self.time_axis else (self.steps, self.batch, depth)
        )

    def by_step(self, x: np.ndarray) -> np.ndarray:
        return x[None] if self.time_axis is None else x.swapaxes(0, self.time_axis)

    def joined(self, steps: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(steps, self.time_axis or 0)


def present(tensor: Tensor | None, name: str) -> Tensor:
    require(tensor, f"it lacks its {name}")
    assert tensor
    return tensor


def check_matrix(x: Tensor, weights: Tensor, *shape: int) -> None:
    require_shape(weights, *shape)
    require(weights.size, "its weights are empty")
    check_weights(x, weights)


def check_float(tensor: Tensor, size: int, name: str) -> None:
    require_type(tensor, "FLOAT32")
    require(tensor.size == size, f"its {name}, {describe(tensor)}, should have {size} values")


def activated(node: Node, x: np.ndarray) -> np.ndarray:
    name = activation_of(node)
    if name == "SIGN_BIT":
        return np.signbit(x).astype(x.dtype)
    if name in ("TANH", "NONE"):
        return np.tanh(x) if name == "TANH" else x
    low, high = BOUNDS[name]
    return np.minimum(np.fmax(x, low), high)  # in these layers, LiteRT's clamps end a NaN


def both_directions(node: Node, outputs: list[np.ndarray]) -> list[np.ndarray]:
    return [np.concatenate(outputs, -1)] if node.options.get("merge_outputs") else outputs


def output_shapes(node: Node, layout: Layout, depths: list[int]) -> list[Shape]:
    merged = [sum(depths)] if node.options.get("merge_outputs") else depths
    return [layout.shape(depth) for depth in merged]


def check_input(layout: Layout, x: Tensor, kind: str) -> None:
    require_type(x, kind)
    require(x.shape and x.size, "an input is a scalar, or empty")
    require_shape(x, *layout.shape(x.shape[-1]))
