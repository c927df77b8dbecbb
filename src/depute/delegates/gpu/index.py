"""Integer expressions in WGSL, written with Python's operators. They are all i32."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Index:
    text: str

    def __str__(self) -> str:
        return self.text

    def __add__(self, other: "Int") -> "Index":
        return self if other == 0 else Index(f"({self} + {other})")

    def __sub__(self, other: "Int") -> "Index":
        return self if other == 0 else Index(f"({self} - {other})")

    def __mul__(self, factor: "Int") -> "Int":
        return 0 if factor == 0 else self if factor == 1 else Index(f"{self} * {factor}")

    def __divmod__(self, divisor: "Int") -> tuple["Index", "Int"]:
        """For an index that is not negative. Unsigned division takes fewer instructions."""
        if divisor == 1:
            return self, 0
        quotient, rest = (Index(f"i32(u32({self}) {sign} u32({divisor}))") for sign in "/%")
        return quotient, rest

    def __rsub__(self, other: int) -> "Index":
        return Index(f"({other} - {self})")

    __rmul__ = __mul__
    __radd__ = __add__


Int = Index | int


def least(a: Int, b: Int) -> Int:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else Index(f"min({a}, {b})")


def greatest(a: Int, b: Int) -> Int:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else Index(f"max({a}, {b})")


def offset(coordinates: Sequence[Int], strides: Sequence[Int]) -> Int:
    total: Int = 0
    for coordinate, stride in zip(coordinates, strides, strict=True):
        total += coordinate * stride
    return total


def quads(count: int) -> int:
    """How many vectors of four it takes."""
    return -(-count // 4)
