"""LiteRT's fixed-point arithmetic as expressions, for where a result has to be exactly its own."""

from depute.lower.builder import Unsupported
from depute.lower.expression import Expr, apply, convert, load
from depute.model import Tensor
from depute.ops.quantized import fixed_point, scale_of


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
