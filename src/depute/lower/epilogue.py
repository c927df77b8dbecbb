"""A fused expression, with the views that it reads and writes. A back end adds how to emit it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from depute.lower.expression import Expr
from depute.lower.strided import S, collapse
from depute.model import Tensor

E = TypeVar("E", bound="PlacedExpression")


@dataclass(frozen=True)
class PlacedExpression(Generic[S]):
    output: S
    root: Expr
    # A view in the output's shape for each tensor that the expression loads.
    operands: Mapping[Tensor, S] = field(default_factory=dict)

    def each_view(self: E, change: Callable[[S], S]) -> E:
        return self._with([change(view) for view in self.views()])

    def collapsed(self: E, start: int = 0, stop: int | None = None) -> E:
        return self._with(collapse(self.views(), start, stop))

    def views(self) -> list[S]:
        return [self.output, *self.operands.values()]

    def _with(self: E, views: Sequence[Any]) -> E:
        operands = dict(zip(self.operands, views[1:], strict=True))
        return replace(self, output=views[0], operands=operands)
