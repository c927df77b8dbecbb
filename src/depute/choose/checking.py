"""`check`: what each delegate takes, why not the rest, and whether the results are right."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from depute.choose import candidates, units
from depute.choose.candidates import Requests
from depute.choose.placement.predicting import predictions
from depute.choose.reporting import wording
from depute.choose.results import CheckResult, Report
from depute.choose.samples import Inputs
from depute.choose.trial.trials import Progress, Trials
from depute.choose.workload import Shapes, Source, workload
from depute.errors import InputError
from depute.targets.results import Advice


def check(
    model: Source,
    *,
    delegates: Requests | None = None,
    targets: str | Sequence[str] = (),
    api_level: int | None = None,
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    min_share: float | str = 0,
    tolerance: float | None = None,
    timeout: units.Duration | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Reports on these delegates, or on each that is installed, or predicts for `targets`.

    It passes unless one is inaccurate, fails, or takes less than `min_share` of the operators.
    Those that were shown neither right nor wrong do not fail it, and are in `inconclusive`.
    """
    least, named = units.fraction(min_share, "the least share"), candidates.named(delegates)
    work = workload(model, signature, input_shapes, inputs)
    wanted = [targets] if isinstance(targets, str) else targets
    about, reports, advice = work.subject, list[Report](), list[Advice]()
    if wanted:
        reports, advice = predictions(work, wanted, api_level)
    elif api_level is not None:
        raise InputError("an API level is for the targets litert-nnapi and android")
    if wanted and not named:
        about = replace(about, inputs="nothing was run")
    else:
        to_try = named or [each for each in candidates.installed() if each.name != "reference"]
        trials = Trials(work, tolerance, timeout, progress)
        tried = [trials.evaluate(candidate).report for candidate in to_try]
        trials.require_runnable(tried)
        reports += tried
    failures = [*_failures(reports, least, bool(named))]
    doubts = [f"{report.name}: {report.doubt}" for report in reports if report.doubt]
    return CheckResult(about, not failures, failures, reports, advice, doubts)


def share_rejection(report: Report, least: float) -> str | None:
    if not report.nodes or report.share >= least:
        return None
    return f"its share of the operators is {wording.share(report.share)}, under {least * 100:g}%"


def _failures(reports: Sequence[Report], least: float, are_named: bool) -> Iterator[str]:
    """One that cannot run here may still say what it would take, which is worth a gate."""
    for report in reports:
        is_excused = report.status == "unavailable" and (report.nodes or not are_named)
        problem = None if is_excused else report.problem
        for cause in filter(None, [problem, share_rejection(report, least)]):
            yield f"{report.name}: {cause}"
