"""`tune`: the fastest delegate, or the least that is enough, stored for "auto"."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from depute.choose import candidates, units
from depute.choose.candidates import HALVES, Candidate, Requests
from depute.choose.checking import share_objection
from depute.choose.phone.trials import phone_field
from depute.choose.results import Measurement, Report, TuneResult
from depute.choose.samples import Inputs
from depute.choose.selection import Goal, select
from depute.choose.timing.entrant import Entrant
from depute.choose.timing.race import Pace, Race
from depute.choose.trial.trials import Progress
from depute.choose.venue import venue
from depute.choose.workload import Shapes, Source, Workload, workload
from depute.errors import InputError
from depute.runtime.chain import LEAST_SHARE, warn
from depute.runtime.choices import Choice, Store
from depute.runtime.machine import usable_cores

_PACE = Pace(runs=30, seconds=1.5, most_seconds=5)
# One that is this many times slower than the best, and than the budget, is timed no further.
_HOPELESS = 3
# Its other cores are the slow ones.
_ON_A_PHONE = 1, 2, 4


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

    After Ctrl-C it returns what it has measured, and chooses nothing.
    """
    if runs_per_start is not None and runs_per_start < 1:
        raise InputError(f"there is at least 1 run for each start, not {runs_per_start!r}")
    budget_ms = None if budget is None else units.duration(budget, "the budget") * 1e3
    seconds = None if sustain is None else units.duration(sustain, "the time to sustain")
    usual = _ON_A_PHONE if adb else _doublings()
    counts = candidates.thread_counts(usual if threads is None else threads)
    objection = partial(_objection, least=units.fraction(min_share, "the least share"))
    goal = Goal(budget_ms, runs_per_start)
    field = phone_field(delegates, is_tuning=True) if adb else _field(delegates)
    work = workload(model, signature, input_shapes, inputs)
    place = venue(adb, benchmark_binary, work, tolerance, timeout, progress)
    with place as trials, Race(trials, _PACE, matters=partial(_may_win, goal)) as race:
        for candidate in field:
            limit = math.inf if candidate.is_named else _hopeless_ms(goal, race.entrants)
            race.enter(candidate, counts, objection, by_node_under_ms=limit)
        trials.require_runnable(race.reports)
        race.run()
        timed = [each for each in race.entrants if not each.known.rejected]
        for entrant in sorted(timed, key=_best_ms) if seconds else ():
            if entrant.candidate.is_named or _may_win_hot(goal, entrant, timed):
                race.sustain(entrant, seconds or 0)
    measured, about = [each.measurement() for each in race.entrants], trials.workload.subject
    found = TuneResult(about, race.interrupted, race.problem, budget_ms, measured, race.reports)
    if race.interrupted:
        return found
    judged, chosen, closest = select(measured, goal)
    path = _stored(work, chosen, field) if chosen and store and not adb else None
    return replace(found, candidates=judged, chosen=chosen, closest=closest, stored=path)


def _field(requests: Requests | None) -> list[Candidate]:
    everything = {each.name: each for each in candidates.installed()}
    if not (named := candidates.named(requests)):
        return [*everything.values()]
    field = {"simd": everything["simd"]}
    for each in named:
        field[each.name] = each
        if isinstance(each.request, str) and (halves := everything.get(each.name + HALVES)):
            field[halves.name] = replace(halves, is_named=True)
    return [*field.values()]


def _doublings() -> list[int]:
    cores = usable_cores()
    return [*(2**power for power in range(cores.bit_length())), cores]


def _objection(report: Report, least: float) -> str | None:
    if report.runs_on_cpu:  # nothing is copied to it, so any share may be a gain
        return "it takes none of the operators" if report.nodes and not report.share else None
    return share_objection(report, least)


def _best_ms(entrant: Entrant) -> float:
    return min(float(np.median(each.ms)) for each in entrant.rounds)


def _hopeless_ms(goal: Goal, field: Sequence[Entrant]) -> float:
    rivals = [each for each in field if each.rounds and not each.known.rejected]
    times, budget = [_best_ms(e) + goal.start_up_ms(e.known) for e in rivals], goal.budget_ms or 0
    if not rivals:
        return math.inf
    # The first is `simd` on the fewest threads. If that is easily enough, only speed beats it.
    is_enough = rivals[0] is field[0] and _HOPELESS * times[0] < budget
    return _HOPELESS * max(min(times), 0 if is_enough else budget)


def _may_win(goal: Goal, entrant: Entrant, field: Sequence[Entrant]) -> bool:
    return _best_ms(entrant) <= _hopeless_ms(goal, field)


def _may_win_hot(goal: Goal, entrant: Entrant, field: Sequence[Entrant]) -> bool:
    """Heat makes nothing faster."""
    hot = [each.measurement() for each in field if each.hot_rounds and not each.known.rejected]
    best = min(map(goal.ms, hot), default=math.inf)
    return _best_ms(entrant) <= _HOPELESS * max(best, goal.budget_ms or 0)


def _stored(work: Workload, chosen: Measurement, field: Sequence[Candidate]) -> str | None:
    if not any(each.request == chosen.delegate for each in field):
        warn(f"the choice is not stored, since 'auto' cannot make {chosen.delegate!r} by its name")
        return None
    choice = Choice(chosen.delegate, chosen.threads, chosen.device)
    shapes = [work.shapes[tensor.index] for tensor in work.model.subgraphs[work.subgraph].inputs]
    try:
        return str(Store(work.model, warn).save(work.subgraph, shapes, choice))
    except OSError as error:
        warn(f"the choice is not stored: {error}")
        return None
