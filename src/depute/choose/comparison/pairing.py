"""Finds which of B's inputs and outputs stands for each of A's."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from depute.choose.comparison.measures import error_of
from depute.errors import InputError
from depute.model import Model, Shape, Tensor
from depute.run.inputs import takes_pictures


def names_of(view: Model, end: str) -> list[str]:
    """Returns the names of the "inputs" or "outputs": the signature's, or else the tensors'."""
    keys = {index: key for s in view.signatures for key, index in getattr(s, end).items()}
    return [keys.get(tensor.index, tensor.name) for tensor in getattr(view.subgraphs[0], end)]


def pair_inputs(a: Model, b: Model) -> list[int]:
    """Returns B's position for each of A's inputs."""
    ours, theirs = a.subgraphs[0].inputs, b.subgraphs[0].inputs

    def fits(i: int, j: int) -> bool:
        x, y = ours[i], theirs[j]
        if x.dtype.hasobject != y.dtype.hasobject:
            return False
        is_free = any(-1 in (t.shape_signature or ())[1:] for t in (x, y))
        is_alike = _squeezed(x.shape) == _squeezed(y.shape)
        return is_alike or is_free or (takes_pictures(x) and takes_pictures(y))

    def cost(i: int, j: int) -> float:
        return (ours[i].shape != theirs[j].shape) * 2 + (ours[i].dtype != theirs[j].dtype)

    order = _by_name(a, b, "inputs", fits) or _cheapest(len(ours), len(theirs), fits, cost)
    if order is None:
        shapes = [[tensor.shape for tensor in tensors] for tensors in (ours, theirs)]
        raise _mismatch("take", a, b, "inputs", shapes)
    return order


def pair_outputs(
    a: Model, b: Model, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
) -> tuple[list[int], str | None]:
    """Returns B's position for each of A's outputs, and a note if that took a guess.

    `ours` and `theirs` are their values on one input, since stored shapes may be stale.
    """

    def fits(i: int, j: int) -> bool:
        x, y = ours[i], theirs[j]
        return _squeezed(x.shape) == _squeezed(y.shape) and x.dtype.hasobject == y.dtype.hasobject

    if order := _by_name(a, b, "outputs", fits):
        return order, None
    nearest = _cheapest(len(ours), len(theirs), fits, lambda i, j: error_of(ours[i], theirs[j]))
    if nearest is None:
        raise _mismatch("give", a, b, "outputs", [[x.shape for x in v] for v in (ours, theirs)])
    if len(nearest) < 2:
        return nearest, None
    names, others = names_of(a, "outputs"), names_of(b, "outputs")
    pairs = ", ".join(f"{names[i]!r} with {others[j]!r}" for i, j in enumerate(nearest))
    return nearest, f"the outputs' names differ, so they are paired by shape and value: {pairs}"


def _by_name(a: Model, b: Model, end: str, fits: Callable[[int, int], bool]) -> list[int] | None:
    tensors: list[Sequence[Tensor]] = [getattr(view.subgraphs[0], end) for view in (a, b)]
    plain = [[tensor.name for tensor in each] for each in tensors]
    for ours, theirs in ([names_of(a, end), names_of(b, end)], plain):
        if sorted(ours) == sorted(theirs) and (ours == theirs or len({*ours}) == len(ours)):
            order = [*range(len(ours))] if ours == theirs else [*map(theirs.index, ours)]
            if all(fits(i, j) for i, j in enumerate(order)):
                return order
    return None


def _cheapest(
    count: int, other: int, fits: Callable[[int, int], bool], cost: Callable[[int, int], float]
) -> list[int] | None:
    """Pairs those that fit, the cheapest first. Among equals it keeps their order."""
    found: dict[int, int] = {}
    pairs = [pair for pair in product(range(count), range(other)) if fits(*pair)]
    for i, j in sorted(pairs, key=lambda pair: cost(*pair)):
        if i not in found and j not in found.values():
            found[i] = j
    return [found[i] for i in range(count)] if len(found) == count == other else None


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _mismatch(
    verb: str, a: Model, b: Model, end: str, shapes: Sequence[Sequence[Shape]]
) -> InputError:
    ours, theirs = (
        ", ".join(f"{n[:60]!r} {list(s)}" for n, s in zip(names_of(view, end), own, strict=True))
        for view, own in zip((a, b), shapes, strict=True)
    )
    return InputError(
        f"their {end} do not match: A {verb}s {ours or 'none'}, and B {verb}s {theirs or 'none'}"
    )
