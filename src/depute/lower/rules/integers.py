"""LiteRT's fixed-point arithmetic as expressions, for where a result has to be exactly its own."""

from functools import reduce

from depute.lower.builder import Builder, Unsupported
from depute.lower.expression import Expr, Lookup, apply, convert, load
from depute.lower.sums import TOO_DEEP
from depute.model import Node, Tensor
from depute.ops.helpers.integer_softmax import power_table, reciprocal_table
from depute.ops.helpers.quantized import fixed_point, scale_of


def steps(tensor: Tensor) -> Expr:
    """A quantized tensor's integers, less its zero point."""
    return convert(apply("round", load(tensor) / scale_of(tensor)), "INT32")


def saturated(x: Expr, bits: int = 16) -> Expr:
    return x.clamp(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def shifted(x: Expr, bits: int) -> Expr:
    """x / 2 ** bits, with ties away from zero."""
    if not bits:
        return x
    return apply("shift_right", x + 2 ** (bits - 1) - convert(apply("less", x, 0), x.type), bits)


def rescaled(x: Expr, real: float) -> Expr:
    """As `ops.quantized.rescale`."""
    multiplier, shift = map(int, fixed_point(real))
    if shift < -30:
        raise Unsupported("one of its scales is out of the usual range")
    wide = convert(x, "INT64")
    wide = saturated(wide * 2**shift, 32) if shift > 0 else wide
    high = apply("shift_right", wide * multiplier + 2**30, 31)
    return convert(shifted(high, max(-shift, 0)), "INT32")


def softmax_in_16_bits(b: Builder, node: Node) -> Expr:
    """As `ops.integer_softmax`."""
    x, last = b.map(steps(node.inputs[0])), [len(node.inputs[0].shape) - 1]
    if x.shape[-1] > 2**16:
        raise Unsupported(TOO_DEEP)
    powers = b.map(Lookup(load(b.reduce(x, "max", last)) - load(x), power_table(node)))
    total = load(b.reduce(powers, "sum", last))
    # The sum has 15 bits, and so many more. Its leading 17 say where to look for the reciprocal.
    most = (x.shape[-1] * 32767).bit_length()
    reached = (apply("less_equal", 2**n, total) for n in range(15, max(most, 16)))
    extra = load(b.map(reduce(Expr.__add__, reached)))
    held = apply("min", extra, 3)
    leading = _halved(apply("shift_right", total, extra - held) * 8, held)
    share = load(b.map(Lookup(leading - 2**16, reciprocal_table())))
    return convert(_halved(load(powers) * share, extra + 13), "FLOAT32") * scale_of(node.outputs[0])


def _halved(x: Expr, bits: Expr) -> Expr:
    """x / 2 ** (bits + 1), with ties going up."""
    return apply("shift_right", apply("shift_right", x, bits) + 1, 1)
