"""`check`: what each delegate takes, why not the rest, and whether the results are right."""

from collections.abc import Iterator, Sequence

from depute.choose import candidates, units, wording
from depute.choose.candidates import Requests
from depute.choose.results import CheckResult, Report
from depute.choose.samples import Inputs
from depute.choose.trial.trials import Progress, Trials
from depute.choose.workload import Shapes, Source, workload


def check(
    model: Source,
    *,
    delegates: Requests | None = None,
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    min_share: float | str = 0,
    tolerance: float | None = None,
    timeout: units.Duration | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Reports on these delegates, or on each that is installed.

    It passes unless one is inaccurate, fails, or takes less than `min_share` of the operators.
    """
    least, named = units.fraction(min_share, "the least share"), candidates.named(delegates)
    field = named or [each for each in candidates.installed() if each.name != "reference"]
    trials = Trials(workload(model, signature, input_shapes, inputs), tolerance, timeout, progress)
    reports = [trials.examine(candidate)[0] for candidate in field]
    trials.require_runnable(reports)
    counted = [report for report in reports if named or report.status != "unavailable"]
    failures = [*_failures(counted, least)]
    return CheckResult(trials.workload.subject, not failures, failures, reports)


def share_objection(report: Report, least: float) -> str | None:
    if not report.nodes or report.share >= least:
        return None
    return f"its share of the operators is {wording.share(report.share)}, under {least * 100:g}%"


def _failures(reports: Sequence[Report], least: float) -> Iterator[str]:
    for report in reports:
        for cause in filter(None, [report.problem, share_objection(report, least)]):
            yield f"{report.name}: {cause}"
