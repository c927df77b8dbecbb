"""`tune`: the fastest delegate, or the least that is enough, stored for "auto"."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from depute.choose import candidates, units
from depute.choose.candidates import HALVES, SINGLES, Candidate, Requests
from depute.choose.checking import share_rejection
from depute.choose.measure.device import open_device
from depute.choose.measure.pruning import Pruner, best_ms
from depute.choose.measure.runner import RunLimits, Runner
from depute.choose.phone.trials import phone_candidates
from depute.choose.results import Measurement, Report, TuneResult
from depute.choose.samples import Inputs
from depute.choose.selection import Goal, select
from depute.choose.trial.trials import Progress, Trials
from depute.choose.workload import Shapes, Source, Workload, workload
from depute.errors import InputError
from depute.runtime.delegation.chain import LEAST_SHARE, warn
from depute.runtime.delegation.choices import Choice, Store
from depute.runtime.delegation.registry import BUILT_IN
from depute.system.machine import usable_cores

_LIMITS = RunLimits(runs=30, seconds=1, most_seconds=5)
# The seconds for judging the nodes of one that has not won yet.
_VERIFY_SECONDS = 1
# Its other cores are the slow ones.
_PHONE_THREADS = 1, 2, 4


def tune(
    model: Source,
    *,
    delegates: Requests | None = None,
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    threads: int | Iterable[int] | None = None,
    budget: units.Duration | None = None,
    sustain: units.Duration | None = None,
    runs_per_start: int | None = None,
    min_share: float | str = LEAST_SHARE,
    store: bool = True,
    adb: bool | str = False,
    benchmark_binary: str | os.PathLike | None = None,
    tolerance: float | None = None,
    timeout: units.Duration | None = None,
    progress: Progress | None = None,
) -> TuneResult:
    """Chooses among `simd` and these delegates, or all that are installed.

    If it cannot tell whether the chosen one is right, `chosen.doubt` says why.
    After Ctrl-C it returns what it has measured, and chooses nothing.
    """
    if runs_per_start is not None and runs_per_start < 1:
        raise InputError(f"there is at least 1 run for each start, not {runs_per_start!r}")
    budget_ms = None if budget is None else units.duration(budget, "the budget") * 1e3
    seconds = None if sustain is None else units.duration(sustain, "the time to sustain")
    usual = _PHONE_THREADS if adb else _powers_of_two()
    counts = candidates.thread_counts(usual if threads is None else threads)
    rejection = partial(_rejection, least=units.fraction(min_share, "the least share"))
    goal = Goal(budget_ms, runs_per_start)
    to_try = phone_candidates(delegates, is_tuning=True) if adb else _candidates(delegates)
    work = workload(model, signature, input_shapes, inputs)
    device = open_device(adb, benchmark_binary, work, tolerance, timeout, progress)
    pruner = Pruner(goal, will_sustain=bool(seconds))
    with device as trials, Runner(trials, _LIMITS, is_contender=pruner.may_win) as runner:
        for each in (each for candidate in to_try for each in runner.on_threads(candidate, counts)):
            _enter(runner, each, pruner, rejection)
        trials.require_runnable(runner.reports)
        runner.run()
        timed = [each for each in runner.timers if not each.known.rejected]
        for timer in sorted(timed, key=best_ms):
            if seconds and pruner.may_win_hot(timer, timed):
                runner.sustain(timer, seconds)
        if not adb:
            _verify_chosen(runner, trials, goal)
    measured = [_with_doubt(each.measurement(), runner.reports) for each in runner.timers]
    about = trials.workload.subject
    found = TuneResult(
        about, runner.interrupted, runner.problem, budget_ms, measured, runner.reports
    )
    if runner.interrupted:
        return found
    judged, chosen, closest = select(measured, goal)
    path = _stored(work, chosen, to_try) if chosen and store and not adb else None
    return replace(found, candidates=judged, chosen=chosen, closest=closest, stored=path)


def _enter(
    runner: Runner, candidate: Candidate, pruner: Pruner, rejection: Callable[[Report], str | None]
) -> None:
    earlier = next((each for each in runner.reports if each.name == candidate.name), None)
    if reason := pruner.skip_reason(candidate, runner.timers):
        runner.add(candidate, earlier or Report(candidate.name, precision="float16"), reason)
        return
    seconds = 0 if earlier else math.inf if _is_verified_at_once(candidate) else _VERIFY_SECONDS
    runner.enter(candidate, rejection, seconds, pruner.cutoff_ms(candidate, runner.timers))


def _is_verified_at_once(candidate: Candidate) -> bool:
    return candidate.is_named or candidate.name in BUILT_IN


def _verify_chosen(runner: Runner, trials: Trials, goal: Goal) -> None:
    """Node by node, if there was not yet time for that. If it fails, so too the next."""
    while chosen := select([each.measurement() for each in runner.timers], goal)[1]:
        own = [each for each in runner.timers if each.known.delegate == chosen.delegate]
        if _is_verified_at_once(own[0].candidate):
            return
        report = trials.evaluate(own[0].candidate).report
        runner.reports = [report if each.name == report.name else each for each in runner.reports]
        if not report.problem:
            return
        for timer in own:
            timer.record(status=report.status, rejected=report.problem, doubt=None)


def _with_doubt(found: Measurement, reports: Sequence[Report]) -> Measurement:
    """A delegate's report is of its fullest examination, and holds for any number of threads."""
    doubt = next((each.doubt for each in reports if each.name == found.delegate), None)
    if doubt and found.status in ("ok", "inconclusive"):
        return replace(found, status="inconclusive", doubt=doubt)
    return found


def _candidates(requests: Requests | None) -> list[Candidate]:
    everything = {each.name: each for each in candidates.installed()}
    if not (named := candidates.named(requests)):
        return [*everything.values()]
    to_try = {"simd": everything["simd"]}
    for each in named:
        to_try[each.name] = each
        forms = {each.name + HALVES, each.name + SINGLES} if isinstance(each.request, str) else ()
        to_try |= {
            name: replace(everything[name], is_named=True, is_implied=True)
            for name in everything
            if name in forms
        }
    return [*to_try.values()]


def _powers_of_two() -> list[int]:
    cores = usable_cores()
    return [*(2**power for power in range(cores.bit_length())), cores]


def _rejection(report: Report, least: float) -> str | None:
    if report.runs_on_cpu:  # nothing is copied to it, so any share may be a gain
        return "it takes none of the operators" if report.nodes and not report.share else None
    return share_rejection(report, least)


def _stored(work: Workload, chosen: Measurement, to_try: Sequence[Candidate]) -> str | None:
    if not any(each.request == chosen.delegate for each in to_try):
        warn(f"the choice is not stored, since 'auto' cannot make {chosen.delegate!r} by its name")
        return None
    choice = Choice(chosen.delegate, chosen.threads, chosen.device)
    shapes = [work.shapes[tensor.index] for tensor in work.model.subgraphs[work.subgraph].inputs]
    try:
        return str(Store(work.model, warn).save(work.subgraph, shapes, choice))
    except OSError as error:
        warn(f"the choice is not stored: {error}")
        return None
