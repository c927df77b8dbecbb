"""Callers' device buffers that stand for a subgraph's inputs and outputs.

The delegate that owns one uses it in place. It is copied only for the steps of anything else, so a
result stays right after a refusal or a fallback.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from depute.model import Tensor
from depute.runtime.delegate import Binding, Call, Delegate
from depute.runtime.execute.plan import Plan


class Bound(NamedTuple):
    owner: Delegate
    buffer: Any
    array: np.ndarray
    binding: Binding

    @classmethod
    def of(cls, owner: Delegate, buffer: Any, array: np.ndarray) -> "Bound":
        return cls(owner, buffer, array, owner.bind(array, buffer))


def with_copies(plan: Plan, bound: Mapping[int, Bound]) -> list[Call]:
    """The plan's steps. `bound` is by the tensor's index."""
    after = defaultdict[int, list[Call]](list)
    for owner, _, array, binding in bound.values():
        tensors = {tensor for tensor, held in plan.values.items() if held is array}
        writer, step = _writer(plan, tensors)
        if writer is not owner and step >= 0:
            after[step].append(binding.to_device)
        elif tensors & {*plan.graph.new_state.values()} or any(
            delegate is not owner and tensors & {*part.inputs} for delegate, part in plan.partitions
        ):
            after[step].append(binding.to_host)
    return [*after[-1], *(s for i, step in enumerate(plan.calls) for s in (step, *after[i]))]


def _writer(plan: Plan, tensors: set[Tensor]) -> tuple[Delegate | None, int]:
    """The step is -1 for an input."""
    steps = enumerate(plan.partitions)
    return next(((d, i) for i, (d, part) in steps if tensors & {*part.outputs}), (None, -1))
