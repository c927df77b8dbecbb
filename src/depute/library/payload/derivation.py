"""Finds how an array follows from one of the model's constants, so that it need not be stored.

Loading widens, densifies, dequantizes and transposes weights, and combines scales, in many places.
Rather than track them all, this tries those steps on the constants, and compares the bytes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np

from depute.delegates.simd.native import digest
from depute.model import Node, Subgraph, Tensor
from depute.model.packed import unpacked
from depute.ops.helpers.quantized import dequantize, is_quantized

NARROW = "FLOAT16", "BFLOAT16", "INT4", "UINT4", "INT2"
_CONVERTIBLE = "INT8", "UINT8", "INT16", "INT32"
_MAX_TRANSPOSED_RANK = 5
# How many values are compared before all of them are.
_SAMPLE = 64


@dataclass(frozen=True, eq=False)
class Derivation:
    """The steps are taken in the order of the fields."""

    # As the file has it.
    constant: Tensor
    # The same constant, dense and widened. With None its bytes serve as they are.
    plain: Tensor | None = None
    is_dequantized: bool = False
    order: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Rescaling:
    """(factor * scales) / divisor, of a constant that has a scale for each channel."""

    constant: Tensor
    factor: np.float32
    divisor: np.float32


class Derivations:
    def __init__(self, sources: Iterable[tuple[Subgraph, Collection[Tensor]]]) -> None:
        """Each subgraph comes with those of its tensors that the library will have."""
        self._by_size = defaultdict[int, list[tuple[Tensor, Sequence[Tensor]]]](list)
        self._known: dict[bytes, Derivation | Rescaling | None] = {}
        for subgraph, tensors in sources:
            constants = {t: None for t in tensors if t.data is not None and t.type != "STRING"}
            for constant in constants:
                self._known.setdefault(digest.of_values(constant), Derivation(constant))
                self._by_size[constant.size].append((constant, subgraph.tensors))
            for key, each in (pair for n in subgraph.nodes for pair in _rescalings(n, constants)):
                self._known.setdefault(key, each)

    def find(self, key: bytes, content: np.ndarray) -> Derivation | Rescaling | None:
        """`content` is an array of bytes, and `key` its digest."""
        if key not in self._known:
            sizes = (content.size // item for item in (4, 2, 1) if not content.size % item)
            candidates = (pair for size in sizes for pair in self._by_size.get(size, ()))
            matches = (found for pair in candidates for found in _matches(*pair, content))
            self._known[key] = next(matches, None)
        return self._known[key]


def _rescalings(node: Node, constants: Collection[Tensor]) -> Iterator[tuple[bytes, Rescaling]]:
    """Yields what a layer may requantize by, with its digest."""
    grids = [t.quantization for t in (*node.inputs[:3], *node.outputs[:1]) if t.quantization]
    numbers = [np.float32(1), *(np.float32(grid.scale) for grid in grids if grid.per_tensor)]
    for weights in node.inputs:
        if weights in constants and (grid := weights.quantization) and len(grid.scales) > 1:
            for factor, divisor in product(numbers, numbers):
                with np.errstate(all="ignore"):
                    key = hashlib.sha256(factor * grid.scales / divisor).digest()
                yield key, Rescaling(weights, factor, divisor)


def _matches(
    constant: Tensor, neighbours: Sequence[Tensor], content: np.ndarray
) -> Iterator[Derivation]:
    if constant.is_opaque and constant.type not in NARROW:
        return
    plain = unpacked(constant, neighbours)
    assert plain.data is not None
    if plain.type == "FLOAT16":
        plain = replace(plain, type="FLOAT32", data=plain.data.astype(np.float32))
    assert plain.data is not None
    for order in _orders(plain.data, content):
        yield Derivation(constant, plain, order=order)
    if plain.type in _CONVERTIBLE and is_quantized(plain) and content.size == 4 * plain.size:
        for order in _orders(dequantize(plain, plain.data).astype(np.float32), content):
            yield Derivation(constant, plain, is_dequantized=True, order=order)


def _orders(values: np.ndarray, content: np.ndarray) -> Iterator[tuple[int, ...]]:
    """Yields each order of the axes in which the values have those bytes, their own first."""
    if values.nbytes != content.size:
        return
    axes = range(values.ndim)
    for order in permutations(axes) if values.ndim <= _MAX_TRANSPOSED_RANK else [tuple(axes)]:
        turned = values.transpose(order)
        sample = turned.flat[:_SAMPLE].tobytes()
        if sample == content[: len(sample)].tobytes() and (digest.raw(turned) == content).all():
            yield order
