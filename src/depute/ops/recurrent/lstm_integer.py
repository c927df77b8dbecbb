"""The LSTM with 8-bit inputs and weights, and 16-bit gates and memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from depute.model import Node, Tensor
from depute.ops.helpers.checks import require, require_quantization
from depute.ops.helpers.gemmlowp import (
    inverse_square_root,
    logistic_table,
    saturated,
    shifted,
    tanh_table,
)
from depute.ops.helpers.quantized import centred, fixed_point, multiply, rescale, scale_of, zero_of
from depute.ops.recurrent.lstm_cell import GATES, Cell
from depute.ops.recurrent.sequence import Values

_F = np.float32


@dataclass(frozen=True)
class Parameters:
    gate_scales: dict[str, float]
    # Of the output gate times tanh(memory), which is the hidden state unless it is projected.
    shown_scale: float
    shown_zero: int
    memory_bits: int  # its integer bits
    memory_limit: int | None
    projection_limit: int | None

    @classmethod
    def of(cls, node: Node, cell: Cell) -> "Parameters":
        count = len(node.intermediates)
        require(count == 5, f"it has {count} intermediates; only the 8x8->16 form, with 5, runs")
        require(len(cell.inputs) == 1 and not cell.backward, "it has no integer kernel")
        scales = dict.fromkeys(cell.gates, 2.0**-12)
        for name, gate in cell.gates.items():
            for weights in (*gate.weights, gate.recurrent, cell.projection or gate.recurrent):
                require_quantization(weights)
                require(not zero_of(weights), "its weights have a zero point")
            if gate.norm:
                scales[name] = _grid(node.intermediates[GATES.index(name)])[0]
        bits = 15 + round(math.log2(scale_of(cell.memory)))
        require(0 <= bits <= 6, "the scale of its cell state is not 2^-15 to 2^-9")
        memory = _limit(node.options["cell_clip"], cell.memory, 2**15 - 1)
        projection = _limit(node.options["proj_clip"], node.outputs[0], 127)
        return cls(scales, *_grid(node.intermediates[4]), bits, memory, projection)

    def ratio(self, gate: str, weights: Tensor, x: Tensor) -> float:
        """LiteRT works these out in float32."""
        return float(_F(scale_of(weights)) * _F(scale_of(x)) / _F(self.gate_scales[gate]))

    @property
    def shown_ratio(self) -> float:
        return float(_F(2.0**-30 / self.shown_scale))

    def projection_ratio(self, weights: Tensor, hidden: Tensor) -> float:
        return float(_F(scale_of(weights)) * _F(self.shown_scale) / _F(scale_of(hidden)))


def _grid(intermediate: Tensor) -> tuple[float, int]:
    """Converters give intermediates any type."""
    q = intermediate.quantization
    require(q and q.per_tensor and 0 < q.scale < math.inf, "an intermediate has no scale")
    assert q
    require(abs(q.zero_point) <= 128, "an intermediate's zero point is out of range")
    return q.scale, q.zero_point


def _limit(clip: float, tensor: Tensor, most: int) -> int | None:
    with np.errstate(all="ignore"):
        return (
            (int(min(float(_F(clip) / _F(scale_of(tensor))), most)) or None) if clip > 0 else None
        )


def step(node: Node, cell: Cell, values: Values) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    p, (x,) = Parameters.of(node, cell), cell.inputs

    def times(rows: np.ndarray, weights: Tensor) -> np.ndarray:
        return (rows @ values[weights].T.astype(np.float64)).astype(np.int64)

    def gate(name: str, inputs: np.ndarray, hidden: np.ndarray, memory: np.ndarray) -> np.ndarray:
        g = cell.gates[name]
        sums = times(inputs, g.weights[0]) + (0 if g.norm else values[g.bias].ravel())
        total = saturated(rescale(sums, p.ratio(name, g.weights[0], x)))
        ratio = p.ratio(name, g.recurrent, cell.hidden)
        total = saturated(total + rescale(times(hidden, g.recurrent), ratio))
        if g.peephole:
            ratio = p.ratio(name, g.peephole, cell.memory)
            total = saturated(total + rescale(memory * values[g.peephole], ratio))
        if g.norm:
            total = _normalised(total, g.norm, values[g.norm].ravel(), values[g.bias].ravel())
        table = tanh_table(3) if name == "cell" else logistic_table()
        return table[total + 2**15].astype(np.int64)

    def advance(
        inputs: list[np.ndarray], hidden: np.ndarray, memory: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        seen = centred(x, inputs[0]), centred(cell.hidden, hidden)
        memory = memory.astype(np.int64)
        forget = gate("forget", *seen, memory)
        admit = gate("input", *seen, memory) if "input" in cell.gates else 2**15 - 1 - forget
        news = shifted(admit * gate("cell", *seen, memory), 15 + p.memory_bits)
        memory = _clipped(saturated(shifted(forget * memory, 15) + news), p.memory_limit)
        product = gate("output", *seen, memory) * tanh_table(p.memory_bits)[memory + 2**15]
        if not cell.projection:
            return saturated(rescale(product, p.shown_ratio) + p.shown_zero, 8), memory
        shown = saturated(rescale(product, p.shown_ratio) - p.shown_zero, 8) + p.shown_zero
        bias = values[cell.projection_bias].ravel() if cell.projection_bias else 0
        ratio = p.projection_ratio(cell.projection, cell.hidden)
        hidden = rescale(times(shown, cell.projection) + bias, ratio) + zero_of(cell.hidden)
        return _clipped(saturated(hidden, 8), p.projection_limit), memory

    return advance


def _clipped(x: np.ndarray, limit: int | None) -> np.ndarray:
    return x.clip(-limit, limit) if limit else x


def _divided(x: np.ndarray, divisor: int) -> np.ndarray:
    return np.sign(x) * (np.abs(x) // divisor)


def _normalised(x: np.ndarray, norm: Tensor, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    count, guard = x.shape[1], max(int(min(10000 * scale_of(norm), 2**30)), 1)
    means = _divided(x.sum(1) * 1024, count)
    variances = _divided(np.square(x).sum(1) * (2**20 // count) - means**2, 2**20)
    roots = inverse_square_root(np.where(variances >= 1, variances, guard)[:, None])
    unit = multiply(1024 * x - means[:, None], *roots)
    multiplier, shift = fixed_point(scale_of(norm))
    return saturated(multiply(shifted(unit * weights + bias, 10), multiplier, shift + 12))
