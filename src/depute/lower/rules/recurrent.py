"""Recurrent layers. Their inputs meet the weights all at once; only the rest is in the loop."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from depute.lower import primitives as p
from depute.lower.builder import (
    Builder,
    Unsupported,
    constant,
    constant_values,
    like,
    rule,
    scratch,
)
from depute.lower.expression import RESULT, Const, Expr, Lookup, Result, apply, convert, load
from depute.lower.rules.integers import rescaled, saturated, shifted, steps
from depute.lower.rules.layers import dynamic_range, real_weights
from depute.model import Node, Tensor
from depute.ops.helpers.gemmlowp import logistic_table, tanh_table
from depute.ops.helpers.quantized import BOUNDS, activation_of, same_grid, scale_of, zero_of
from depute.ops.movement.slicing import along
from depute.ops.recurrent import lstm_cell, rnn
from depute.ops.recurrent.lstm import is_basic
from depute.ops.recurrent.lstm_integer import Parameters
from depute.ops.recurrent.sequence import Layout


class _Pass:
    """One direction of a layer. `b` builds what precedes the loop, and `body` the loop."""

    def __init__(self, b: Builder, node: Node, backward: bool) -> None:
        self.b, self.body, self.node = b, Builder(), node
        self.layout, self._backward = Layout.of(node, node.inputs[0]), backward
        self._items: dict[Tensor, Tensor] = {}
        self._carries: list[p.Carry] = []

    def by_step(self, x: Tensor) -> Tensor:
        """[step, batch, depth], in the order of the passes."""
        layout, b = self.layout, self.b
        if layout.time_axis:
            x = b.transpose(x, (1, 0, 2))
        x = b.reshape(x, (layout.steps, layout.batch, x.shape[-1]))
        return b.take(x, (slice(None, None, -1),)) if self._backward else x

    def each_step(self, value: Expr, depth: int) -> Expr:
        """In the body, this pass's part of a value for the whole sequence."""
        shape = self.layout.steps, self.layout.batch, depth
        item = scratch(shape[1:], value.type)
        self._items[item] = self.b.map(value, scratch(shape, value.type))
        return load(item)

    def carry(self, initial: Tensor) -> p.Carry:
        shape = self.layout.batch, initial.size // self.layout.batch
        before, after = like(initial, shape), like(initial, shape)
        history = like(initial, (self.layout.steps + 1, *shape))
        self._carries.append(p.Carry(self.b.reshape(initial, shape), before, after, history))
        return self._carries[-1]

    def close(self, states: Sequence[Tensor]) -> Tensor:
        """Fills `states` with what was carried. Returns the first one's value after each step."""
        b, layout, carries = self.b, self.layout, tuple(self._carries)
        body = tuple(self.body.primitives)
        hidden = b.add(p.Loop(carries[0].history, layout.steps, body, carries, self._items))
        for carry, state in zip(carries, states, strict=True):
            b.add(p.Reshape(state, b.take(carry.history, (slice(-1, None),))))
        each = b.take(hidden, (slice(-1, 0, -1) if self._backward else slice(1, None),))
        each = b.transpose(each, (1, 0, 2)) if layout.time_axis else each
        return b.reshape(each, layout.shape(each.shape[-1]))

    def product(self, b: Builder, x: Tensor, weights: Tensor) -> Expr:
        shape = (*x.shape[:-1], weights.shape[0])
        if weights.type == "FLOAT32":
            return load(b.add(p.MatMul(scratch(shape), RESULT, x, real_weights(weights), None)))
        asymmetric = self.node.options["asymmetric_quantize_inputs"]
        return dynamic_range(b, p.MatMul, x, (len(x.shape) - 1,), weights, shape, asymmetric)

    def activated(self, x: Expr) -> Expr:
        name = activation_of(self.node)
        if name == "SIGN_BIT":
            raise Unsupported("there is no kernel for the activation SIGN_BIT")
        if name in ("TANH", "NONE"):
            return apply("tanh", x) if name == "TANH" else x
        low, high = BOUNDS[name]
        return apply("max", low, x).clamp(-np.inf, high)


def _vector(tensor: Tensor) -> Expr:
    return load(constant(constant_values(tensor).ravel()))


def _deliver(b: Builder, node: Node, directions: Sequence[Tensor]) -> None:
    if node.options.get("merge_outputs"):
        first, second = directions
        start, axis = first.shape[-1], len(first.shape) - 1
        pieces = (
            p.Piece(x, put=along(axis, at, x.shape[-1])) for x, at in ((first, 0), (second, start))
        )
        b.add(p.Copy(node.outputs[0], tuple(pieces)))
        return
    for x, output in zip(directions, node.outputs, strict=False):
        if not same_grid(x, output):
            raise Unsupported("its output and its state differ in scale or zero point")
        b.add(p.Reshape(output, x))


def _clipped(x: Expr, limit: float | None) -> Expr:
    return apply("max", apply("min", limit, x), -limit) if limit and limit > 0 else x


@rule("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(b: Builder, node: Node) -> None:
    cells, directions = rnn.cells(node), []
    for cell, state in zip(cells, node.outputs[-len(cells) :], strict=True):
        s = _Pass(b, node, cell.backward)
        hidden = s.carry(cell.state)
        terms = (s.product(b, s.by_step(x), weights) for x, weights in cell.sources)
        fed = s.each_step(sum(terms, _vector(cell.bias)), cell.bias.size)
        s.body.map(
            s.activated(fed + s.product(s.body, hidden.before, cell.recurrent)), hidden.after
        )
        directions.append(s.close([state]))
    _deliver(b, node, directions)


@rule("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(b: Builder, node: Node) -> None:
    if is_basic(node):
        raise Unsupported("there is no kernel for the basic form")
    cells, directions = lstm_cell.cells(node), []
    states = node.outputs[-2 * len(cells) :]
    for side, cell in enumerate(cells):
        build = _integer_lstm if node.inputs[0].type == "INT8" else _float_lstm
        directions.append(build(_Pass(b, node, cell.backward), cell, states[2 * side :][:2]))
    _deliver(b, node, directions)


def _float_lstm(s: _Pass, cell: lstm_cell.Cell, states: Sequence[Tensor]) -> Tensor:
    inputs, body, options = [s.by_step(x) for x in cell.inputs], s.body, s.node.options
    hidden, memory = s.carry(cell.hidden), s.carry(cell.memory)

    def gate(name: str, seen: Tensor) -> Expr:
        g = cell.gates[name]
        terms = [s.product(s.b, x, weights) for x, weights in zip(inputs, g.weights, strict=True)]
        total = s.each_step(
            reduce(Expr.__add__, terms if g.norm else [*terms, _vector(g.bias)]), cell.size
        )
        if len(g.recurrent.shape) == 1:
            total += load(hidden.before) * _vector(real_weights(g.recurrent))
        else:
            total += s.product(body, hidden.before, g.recurrent)
        if g.peephole:
            total += load(seen) * _vector(real_weights(g.peephole))
        if g.norm:
            sums = body.map(total)
            centred = load(sums) - load(body.reduce(sums, "mean", [1]))
            variance = load(body.reduce(body.map(centred * centred), "mean", [1]))
            total = centred / apply("sqrt", variance + 1e-8) * _vector(g.norm) + _vector(g.bias)
        return load(body.map(s.activated(total) if name == "cell" else apply("logistic", total)))

    forget = gate("forget", memory.before)
    admit = gate("input", memory.before) if "input" in cell.gates else Const(1) - forget
    kept = forget * load(memory.before) + admit * gate("cell", memory.before)
    body.map(_clipped(kept, options["cell_clip"]), memory.after)
    shown = gate("output", memory.after) * s.activated(load(memory.after))
    if cell.projection:
        shown = s.product(body, body.map(shown), cell.projection)
        shown = shown + _vector(cell.projection_bias) if cell.projection_bias else shown
        shown = _clipped(shown, options["proj_clip"])
    body.map(shown, hidden.after)
    return s.close(states)


# The integer form, exactly as in `ops.recurrent.lstm_integer`.


def _sums(b: Builder, x: Tensor, weights: Tensor, bias: Tensor | None) -> Expr:
    if weights.data is None or (bias and bias.data is None):
        raise Unsupported("its weights are computed at run time")
    output = scratch((*x.shape[:-1], weights.shape[0]), "INT32")
    return load(b.add(p.MatMul(output, Result("INT32"), x, weights, bias)))


def _integer_lstm(s: _Pass, cell: lstm_cell.Cell, states: Sequence[Tensor]) -> Tensor:
    if cell.projection or any(gate.norm for gate in cell.gates.values()):
        raise Unsupported("there is no integer kernel with a projection or layer normalisation")
    q, b, body, x = Parameters.of(s.node, cell), s.b, s.body, s.by_step(cell.inputs[0])
    unit = scale_of(cell.memory)
    first = b.map(steps(cell.memory))
    hidden, memory = s.carry(cell.hidden), s.carry(first)

    def gate(name: str, seen: Tensor) -> Expr:
        g = cell.gates[name]
        fed = rescaled(_sums(b, x, g.weights[0], g.bias), q.ratio(name, g.weights[0], x))
        sums = _sums(body, hidden.before, g.recurrent, None)
        ratio = q.ratio(name, g.recurrent, cell.hidden)
        total = saturated(s.each_step(saturated(fed), cell.size) + rescaled(sums, ratio))
        if g.peephole:
            product = load(seen) * load(constant(constant_values(g.peephole).astype(np.int32)))
            total = saturated(total + rescaled(product, q.ratio(name, g.peephole, cell.memory)))
        table = tanh_table(3) if name == "cell" else logistic_table()
        return load(body.map(Lookup(total + 2**15, table)))

    forget = gate("forget", memory.before)
    admit = gate("input", memory.before) if "input" in cell.gates else forget * -1 + (2**15 - 1)
    news = shifted(admit * gate("cell", memory.before), 15 + q.memory_bits)
    kept = saturated(shifted(forget * load(memory.before), 15) + news)
    body.map(_clipped(kept, q.memory_limit), memory.after)
    squashed = Lookup(load(memory.after) + 2**15, tanh_table(q.memory_bits))
    shown = rescaled(gate("output", memory.after) * squashed, q.shown_ratio)
    centred = convert(shown + (q.shown_zero - zero_of(cell.hidden)), "FLOAT32")
    body.map(centred * scale_of(cell.hidden), hidden.after)
    last = like(first, cell.memory.shape)
    output = s.close([states[0], last])
    b.map(convert(load(last), "FLOAT32") * unit, states[1])
    return output
