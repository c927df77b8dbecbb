"""The time of each node. Each runs by itself, so nothing is fused."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable

from depute.choose.results import NodeTime
from depute.choose.workload import Workload, run
from depute.model import Node
from depute.runtime.delegate import Delegate
from depute.runtime.plan import Plan

_SECONDS, _LEAST_RUNS, _MOST_RUNS = 1, 3, 200


def profile(
    workload: Workload, delegate: Delegate, threads: int, note: Callable[[str], None]
) -> list[NodeTime]:
    """A node in a loop has the sum of its passes, and the loop itself is left out."""
    spent, runs = defaultdict[tuple[int, int], float](float), list[dict[tuple[int, int], float]]()

    def timed(node: Node, step: Callable[[], None]) -> Callable[[], None]:
        note("preparing each node by itself")
        place = node.subgraph, node.index

        def run_timed() -> None:
            start = time.perf_counter()
            step()
            spent[place] += time.perf_counter() - start

        return run_timed

    executor = workload.open([delegate], threads, timed)
    run(executor, workload.samples[0])
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or (time.perf_counter() < end and len(runs) < _MOST_RUNS):
        note("timing each node by itself")
        spent.clear()
        run(executor, workload.samples[0])
        runs.append(dict(spent))
    return [
        NodeTime(*place, op, owner, statistics.median(each.get(place, 0) for each in runs) * 1e3)
        for place, (op, owner) in _owners(executor.allocate()).items()
    ]


def _owners(top: Plan) -> dict[tuple[int, int], tuple[str, str]]:
    return {
        (node.subgraph, node.index): (node.op, owner.name if owner else "reference")
        for plan in top.walk(set())
        for owner, partition in plan.partitions
        for node in partition.nodes
        if node not in plan.graph.callees
    }
