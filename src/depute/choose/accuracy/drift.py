"""Finds the first node at which a delegate's results differ from those of `reference`."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import count

import numpy as np

from depute.choose.accuracy.compare import (
    Criteria,
    NoisyReference,
    Values,
    compare_tensors,
    difference,
)
from depute.choose.placement.wrappers import NodeSubset, Wrapper
from depute.choose.results import Difference, Fault, PlacedNode
from depute.choose.workload import Workload, run
from depute.model import Node
from depute.runtime.delegate import Arrays, Call, Delegate, Partition
from depute.runtime.execute.plan import new_array
from depute.runtime.reference import Reference

# A node in a loop runs many times for each input.
_MOST_CALLS_VERIFIED = 16

Note = Callable[[str], None]


class _OutOfTime(BaseException):
    """It is no failure of the delegate's, so the runtime must let it through."""


def verify_nodes(
    workload: Workload, delegate: Delegate, criteria: Criteria, seconds: float, note: Note
) -> tuple[int, list[Fault]]:
    """Runs each node by itself. Returns how many there was time for, and the wrong ones."""
    verifier, end = _NodeVerifier(delegate, criteria), time.monotonic() + seconds

    def announced(node: Node, step: Call) -> Call:
        calls = count()

        def run_announced() -> None:
            if time.monotonic() > end:
                raise _OutOfTime
            if (call := next(calls)) < _MOST_CALLS_VERIFIED or call % 256 == 0:
                note(f"running {node.label} by itself")
            step()

        return run_announced

    executor = workload.open([verifier, "reference"], watch=announced)
    with suppress(_OutOfTime):
        for sample in workload.samples:
            note("running each node by itself")
            verifier.calls.clear()
            run(executor, sample)
    return len(verifier.verdicts), [fault for fault in verifier.verdicts.values() if fault]


def first_drifting_node(
    workload: Workload,
    delegate: Delegate,
    nodes: Sequence[PlacedNode],
    wanted: Sequence[Values],
    allowed: Sequence[float],
    note: Note,
) -> Fault | None:
    """Finds where the outputs begin to drift, by bisecting how many nodes the delegate gets.

    This catches errors that add up, and faults in fusion.
    """

    @cache
    def drift(last: int) -> Difference | None:
        note("running a part of the model")
        places = [(node.subgraph, node.index) for node in nodes[: last + 1]]
        executor = workload.open([NodeSubset(delegate, places), "reference"])
        got = workload.outputs(executor, lambda: note("running a part of the model"))
        found = map(difference, executor.stored.outputs, got, wanted, allowed)
        return next((each for each in found if not each.is_allowed), None)

    last = bisect_left(range(len(nodes)), True, key=lambda i: drift(i) is not None)
    if last < len(nodes) and (found := drift(last)):
        return Fault(nodes[last].subgraph, nodes[last].index, nodes[last].op, False, found)
    return None


class _NodeVerifier(Wrapper):
    """Checks each node, and passes on the results of `reference` so that errors do not spread."""

    def __init__(self, inner: Delegate, criteria: Criteria) -> None:
        super().__init__(inner)
        self._criteria = criteria
        # By (subgraph, index), in running order.
        self.verdicts: dict[tuple[int, int], Fault | None] = {}
        self.calls = Counter[tuple[int, int]]()

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        (node,), got = partition.nodes, [*map(new_array, partition.outputs)]
        exact, place = Reference().prepare(partition, inputs, outputs), (node.subgraph, node.index)

        @cache
        def tested() -> Call | None:
            with suppress(Exception):  # it may take this node only as a part of a pattern
                return self.inner.prepare(partition, inputs, got)
            return None

        def step() -> None:
            exact()
            self.calls[place] += 1
            is_open = self.calls[place] <= _MOST_CALLS_VERIFIED and not self.verdicts.get(place)
            if is_open and (run_tested := tested()):
                run_tested()
                tolerance, noisy = self._criteria.tolerance, self._noisy_runs(partition, inputs)
                tensors, wanted = partition.outputs, _once(outputs)
                found = compare_tensors(tensors, _once(got), wanted, tolerance, noisy)
                faults = (Fault(*place, node.op, True, d) for d in found if d.is_wrong)
                self.verdicts[place] = next(faults, None)

        return step

    def _noisy_runs(self, partition: Partition, inputs: list[np.ndarray]) -> Iterator[list[Values]]:
        for seed in self._criteria.seeds:
            moved = [*map(new_array, partition.outputs)]
            noisy = NoisyReference(seed, self._criteria.rounding, moves_steps=False)
            noisy.prepare(partition, inputs, moved)()
            yield _once(moved)


def _once(arrays: Sequence[np.ndarray]) -> list[Values]:
    return [[array] for array in arrays]
