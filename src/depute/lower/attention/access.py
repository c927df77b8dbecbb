"""Which element of a tensor goes with each value of some loop variables.

Exporters lay attention out in many ways. Following an access through their reshapes, transposes and
repeats reduces them all to strides.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from depute.lower.flow import RESHAPES
from depute.lower.primitives import Operand
from depute.lower.strided import dense_strides
from depute.model import Node, Shape, Tensor
from depute.ops.helpers.quantized import activation_of
from depute.ops.movement import reshaping


class Tangled(Exception):
    """No strides describe it."""


class Digit(NamedTuple):
    """`variable // unit % size` moves through the tensor in steps of `stride`."""

    variable: str
    unit: int
    size: int
    stride: int

    def split(self, lower: int) -> tuple["Digit", "Digit"]:
        if self.size % lower:
            raise Tangled
        upper = Digit(self.variable, self.unit * lower, self.size // lower, self.stride * lower)
        return self._replace(size=lower), upper


@dataclass(frozen=True)
class Access:
    """The digits that move at all reach each element once."""

    tensor: Tensor
    digits: tuple[Digit, ...] = ()

    def plus(self, variable: str, size: int, stride: int) -> "Access":
        return Access(self.tensor, _merged([*self.digits, Digit(variable, 1, size, stride)]))

    def without(self, variable: str) -> "Access":
        if any(digit.stride for digit in self.of(variable)):
            raise Tangled
        return Access(self.tensor, tuple(d for d in self.digits if d.variable != variable))

    def of(self, variable: str) -> list[Digit]:
        return [digit for digit in self.digits if digit.variable == variable]

    def stride(self, variable: str, unit: int = 1) -> int:
        found = [d.stride * (unit // d.unit) for d in self.of(variable) if d.unit <= unit]
        return found[-1] if found else 0

    def onto(self, tensor: Tensor, shape: Shape, strides: Sequence[int]) -> "Access":
        """With this tensor seen in `shape`, each axis moves through another by its stride."""
        axes = [*zip(dense_strides(shape), strides, shape, strict=True)]
        steps = {step: stride for step, stride, size in reversed(axes) if size > 1}
        digits = (part for digit in self.digits for part in _moved(digit, steps))
        return Access(tensor, _merged([*digits]))

    def in_operand(self, operand: Tensor) -> "Access":
        """Of the elementwise node that made this tensor."""
        shape = self.tensor.shape
        return self.onto(operand, shape, Operand.of(operand).broadcast(shape).strides)

    def before(self, node: Node) -> "Access | None":
        """In the input of the node that made this tensor, if it only moves or repeats values."""
        x, shape = node.inputs[0] if node.inputs else self.tensor, self.tensor.shape
        if node.kind in RESHAPES:
            return Access(x, self.digits)
        if node.kind == "TRANSPOSE":
            return self.onto(
                x, shape, Operand.of(x).transposed(reshaping.permutation(node)).strides
            )
        if node.kind == "BROADCAST_TO":
            return self.in_operand(x)
        if node.kind == "TILE" or _repeats(node):
            sizes = zip(shape, x.shape, strict=True)
            copies = tuple(n for whole, size in sizes for n in (whole // size, size))
            return self.onto(x, copies, [n for step in dense_strides(x.shape) for n in (0, step)])
        return None

    def after(self, node: Node) -> "Access | None":
        """In the output of a node that reads this tensor, if it only moves values."""
        if node.kind in RESHAPES:
            return Access(node.outputs[0], self.digits)
        if node.kind != "TRANSPOSE":
            return None
        (y,), order = node.outputs, list(reshaping.permutation(node))
        steps = dense_strides(y.shape)
        return self.onto(y, self.tensor.shape, [steps[order.index(a)] for a in range(len(order))])

    def operand(self, axes: Sequence[tuple[str, int, int]]) -> Operand:
        """Each axis is (variable, unit, size)."""
        strides = tuple(self.stride(variable, unit) for variable, unit, _ in axes)
        return Operand(self.tensor, tuple(size for _, _, size in axes), strides)


def common_axes(accesses: Sequence[Access], variable: str) -> list[tuple[str, int, int]]:
    """The fewest axes for a variable along which all the accesses have strides. Major first."""
    cuts = sorted({1, *(d.unit * d.size for access in accesses for d in access.of(variable))})
    if any(upper % lower for lower, upper in pairwise(cuts)):
        raise Tangled
    return [(variable, lower, upper // lower) for lower, upper in pairwise(cuts)][::-1]


def _repeats(node: Node) -> bool:
    is_join = node.kind == "CONCATENATION" and activation_of(node) == "NONE"
    return is_join and len({*node.inputs}) == 1


def _moved(digit: Digit, steps: dict[int, int]) -> Iterator[Digit]:
    """`steps` has the new stride for the old one of each axis, from the innermost."""
    inner = [step for step in steps if step <= digit.stride]
    if not inner:
        yield digit
        return
    outer = next((step for step in steps if step > digit.stride), None)
    if digit.stride % inner[-1] or (outer and outer % digit.stride):
        raise Tangled
    if outer and outer < digit.stride * digit.size:
        for part in digit.split(outer // digit.stride):
            yield from _moved(part, steps)
    else:
        yield digit._replace(stride=digit.stride // inner[-1] * steps[inner[-1]])


def _merged(digits: Sequence[Digit]) -> tuple[Digit, ...]:
    merged: list[Digit] = []
    for digit in sorted(digit for digit in digits if digit.size > 1):
        last = merged[-1] if merged else None
        if last and (last.variable, last.stride * last.size) == (digit.variable, digit.stride):
            digit = merged.pop()._replace(size=last.size * digit.size)
        merged.append(digit)
    return tuple(merged)
