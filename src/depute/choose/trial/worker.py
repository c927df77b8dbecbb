"""What a trial does with its delegate, in the child process."""

import time
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from depute.choose.accuracy import drift
from depute.choose.accuracy.compare import Criteria, Values, difference
from depute.choose.placement.summary import Placement, placed
from depute.choose.placement.wrappers import DryRun
from depute.choose.results import Fault, PlacedNode, Report
from depute.choose.samples import Sample
from depute.choose.timing.latency import Round
from depute.choose.trial import profile
from depute.choose.workload import Workload, has_state, run
from depute.ops.resources import FirstState
from depute.runtime.delegation import registry
from depute.runtime.delegation.chain import Request, create, device_of
from depute.runtime.execute.plan import Plan
from depute.system import memory

_MOST_TIMES_KEPT = 512
# The first run may compile, so it says little.
_FEWEST_RUNS = 3
# After a pause, one run fills the caches again, unless it is too long for that to matter.
_PAUSE, _LONG_RUN = 0.01, 0.1
# Two runs on one input that differ by more than this are not both right.
_CHANGED = 0.1


class Worker:
    """`note` tells the parent what begins now, which shows that the child is alive."""

    def __init__(self, workload: Workload, threads: int, note: Callable[[str], None]) -> None:
        self._workload, self._threads, self._note = workload, threads, note
        self._start_up = self._last_run = self._idle_since = 0.0
        self._first_state = FirstState()

    def create(self, request: Request) -> None:
        self._note("starting")
        start = time.perf_counter()
        self._delegate = create(registry.factory(request) if isinstance(request, str) else request)
        self._start_up = time.perf_counter() - start

    def describe(self, report: Report) -> Report:
        start = time.perf_counter()
        device = device_of(self._delegate)
        self._start_up += time.perf_counter() - start
        precision, on_cpu = str(self._delegate.precision), bool(self._delegate.runs_on_cpu)
        return replace(report, device=device, precision=precision, runs_on_cpu=on_cpu)

    def prepare(self) -> float:
        """Returns the milliseconds that it took to start, from nothing to ready."""
        self._note("preparing")
        start = time.perf_counter()
        self._executor = self._workload.open([self._delegate], self._threads)
        return (self._start_up + time.perf_counter() - start) * 1e3

    def place(self, report: Report) -> Report:
        self._note("choosing its nodes")
        tried, others = DryRun(self._delegate), list[DryRun]()
        if tried.name not in registry.BUILT_IN:
            with suppress(ModuleNotFoundError):
                others.append(DryRun(registry.factory("simd")()))
        top = self._workload.open([tried, *others, "reference"]).allocate()
        report = placed(report, [_placement(plan, tried) for plan in top.walk(set())])
        units = self._delegate.units()
        nodes = [replace(n, unit=units.get((n.subgraph, n.index))) for n in report.nodes]
        return replace(report, nodes=nodes)

    def outputs(self) -> Sequence[Values]:
        starts = []

        def begin() -> None:
            self._note("running")
            starts.append(time.perf_counter())

        values = self._workload.outputs(self._executor, begin)
        for _ in range(max(_FEWEST_RUNS - len(starts), 1)):  # timing repeats an input too
            begin()
            run(self._executor, self._workload.samples[-1])
        self._first_runs = np.diff([*starts, time.perf_counter()]) * 1e3
        return values

    def run_alone(self, sample: Sample) -> list[np.ndarray]:
        """Runs on a sample of any shape, from the state that the model began with."""
        self._note("running")
        executor = self._executor
        for index, value in sample.items():
            executor.resize(index, value.shape)
        executor.allocate()
        self._first_state.restore(executor._context.resources)
        return run(executor, sample)

    def first_runs(self) -> np.ndarray:
        """Returns the milliseconds of each run that `outputs` made."""
        return self._first_runs

    def verify_nodes(self, criteria: Criteria, seconds: float) -> tuple[int, list[Fault]]:
        return drift.verify_nodes(self._workload, self._delegate, criteria, seconds, self._note)

    def first_drifting_node(
        self, nodes: Sequence[PlacedNode], wanted: Sequence[Values], allowed: Sequence[float]
    ) -> Fault | None:
        with suppress(Exception):  # it may not take less than all. The outputs still tell
            work, delegate = self._workload, self._delegate
            return drift.first_drifting_node(work, delegate, nodes, wanted, allowed, self._note)
        return None

    def first_run(self) -> float:
        self._note("running")
        start = time.perf_counter()
        self._first = run(self._executor, self._workload.samples[0])
        self._last_run = time.perf_counter() - start
        return self._last_run * 1e3

    def time(self, seconds: float) -> Round:
        """Times runs for `seconds`, and at least one."""
        executor, sample, clock = self._executor, self._workload.samples[0], time.perf_counter
        if clock() - self._idle_since > _PAUSE and self._last_run < _LONG_RUN:
            run(executor, sample)
        times, waited = array("d"), _seconds_waited()
        began = now = clock()
        while not times or now < began + seconds:
            start = clock()
            outputs = run(executor, sample)
            now = clock()
            times.append(now - start)
        waited = _seconds_waited() - waited
        self._last_run, self._latest, self._idle_since = times[-1], outputs, now
        kept = np.array(times[:: -(-len(times) // _MOST_TIMES_KEPT)], np.float32) * 1000
        return Round(0, now - began, len(times), kept, waited)

    def changed_output(self) -> str | None:
        """Names an output that differs between the first and last runs of a stateless model."""
        if not has_state(self._executor):
            outputs = self._executor.stored.outputs
            for tensor, last, first in zip(outputs, self._latest, self._first, strict=True):
                if difference(tensor, [last], [first]).error > _CHANGED:
                    return tensor.name
        return None

    def profile(self) -> profile.Profile:
        return profile.profile(self._workload, self._delegate, self._threads, self._note)

    def peak_memory(self) -> int | None:
        return memory.peak()

    def close(self) -> None:
        if hasattr(self, "_delegate"):
            self._delegate.close()


def _seconds_waited() -> float:
    """Returns how long this thread has waited for a core, where Linux tells."""
    with suppress(OSError, IndexError, ValueError), open("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1]) / 1e9
    return 0


def _placement(plan: Plan, tried: DryRun) -> Placement:
    owners = {node: owner for owner, partition in plan.partitions for node in partition.nodes}
    left = [node for node in plan.graph.nodes if owners[node] is not tried]
    return Placement(
        plan.graph.nodes,
        [partition.nodes for owner, partition in plan.partitions if owner is tried],
        {node: plan.refusals(node)[tried.name] for node in left},
        {node: getattr(owners[node], "name", "reference") for node in left},
        {node for node in left if node not in tried.accepted},
        plan.graph.originals,
    )
