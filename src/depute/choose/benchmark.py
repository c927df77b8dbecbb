"""`bench`: how fast each delegate is, cold and hot."""

import os
from collections.abc import Iterable
from functools import partial

from depute.choose import candidates, units
from depute.choose.candidates import Requests
from depute.choose.checking import share_objection
from depute.choose.phone.trials import phone_field
from depute.choose.results import BenchResult
from depute.choose.samples import Inputs
from depute.choose.timing.race import Pace, Race
from depute.choose.trial.trials import Progress
from depute.choose.venue import venue
from depute.choose.workload import Shapes, Source, workload
from depute.errors import InputError

# With fewer runs, the p99 has no upper bound.
_PACE = Pace(runs=600, seconds=2, most_seconds=6)
# Whoever asks for a number of runs will wait for them, as long as `benchmark_model` would.
_PATIENCE = 150


def bench(
    model: Source,
    *,
    delegates: Requests | None = None,
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    threads: int | Iterable[int] = 1,
    runs: int | None = None,
    warm_up_runs: int = 1,
    min_time: units.Duration | None = None,
    max_time: units.Duration | None = None,
    sustain: units.Duration | None = None,
    profile: bool = False,
    min_share: float | str = 0,
    adb: bool | str = False,
    benchmark_binary: str | os.PathLike | None = None,
    tolerance: float | None = None,
    timeout: units.Duration | None = None,
    progress: Progress | None = None,
) -> BenchResult:
    """Times these delegates, or each that is installed. After Ctrl-C it returns what it has."""
    pace, counts = _pace(runs, warm_up_runs, min_time, max_time), candidates.thread_counts(threads)
    seconds = None if sustain is None else units.duration(sustain, "the time to sustain")
    objection = partial(share_objection, least=units.fraction(min_share, "the least share"))
    if adb and profile:
        raise InputError("--profile is not for a phone, where a delegate's nodes run as one")
    if adb:
        field = phone_field(delegates, is_tuning=False)
    else:
        field = candidates.named(delegates) or candidates.installed()
    work = workload(model, signature, input_shapes, inputs)
    place = venue(adb, benchmark_binary, work, tolerance, timeout, progress)
    with place as trials, Race(trials, pace, profile) as race:
        for candidate in field:
            for each in race.on_threads(candidate, counts):
                race.enter(each, objection)
        trials.require_runnable(race.reports)
        race.run()
        for entrant in race.entrants:
            is_wanted = entrant.candidate.is_named or entrant.candidate.name != "reference"
            if seconds and is_wanted and not entrant.known.rejected:
                race.sustain(entrant, seconds)
    measurements = [entrant.measurement() for entrant in race.entrants]
    about = trials.workload.subject
    return BenchResult(about, race.interrupted, race.problem, measurements, race.reports)


def _pace(
    runs: int | None, warm_up: int, least: units.Duration | None, most: units.Duration | None
) -> Pace:
    if (runs is not None and runs < 1) or warm_up < 0:
        raise InputError("it takes at least 1 run, and no fewer than 0 to warm up")
    seconds = _PACE.seconds if least is None else units.duration(least, "the least time")
    usual = max(seconds, _PATIENCE if runs else _PACE.most_seconds)
    longest = usual if most is None else units.duration(most, "the most time")
    return Pace(runs or _PACE.runs, min(seconds, longest), longest, warm_up)
