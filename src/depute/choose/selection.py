"""Picks one of the measured candidates, and gives each of the others its reason."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from depute.choose.reporting import wording
from depute.choose.results import Latency, Measurement

TIE = 1.05


@dataclass(frozen=True)
class Goal:
    budget_ms: float | None = None
    # If it is known, each run bears its part of the start-up.
    runs_per_start: int | None = None

    def ms(self, each: Measurement) -> float:
        """Returns the time to rank by: the p90 if there is a budget, or else the median."""
        figures = _figures(each)
        own = figures.median.ms if self.budget_ms is None else figures.p90.ms
        return own + self.start_up_ms(each)

    def start_up_ms(self, each: Measurement) -> float:
        return _until_a_result(each) / self.runs_per_start if self.runs_per_start else 0

    def is_met(self, each: Measurement) -> bool:
        return self.budget_ms is None or self.ms(each) <= self.budget_ms


def select(
    candidates: Sequence[Measurement], goal: Goal
) -> tuple[list[Measurement], Measurement | None, Measurement | None]:
    """Returns the candidates with their reasons, the chosen one, and else the closest one."""
    running = [each for each in candidates if each.latency and not each.rejected]
    enough = [each for each in running if goal.is_met(each)]
    if goal.budget_ms is not None:
        enough = [each for each in enough if _cost(each) == min(map(_cost, enough))]
    fastest = min(map(goal.ms, enough), default=0)
    tied = [each for each in enough if goal.ms(each) <= fastest * TIE]
    chosen = min(tied, key=_precedence, default=None)
    closest = None if chosen else min(running, key=goal.ms, default=None)
    judged = [
        each if each is chosen else replace(each, rejected=_reason(each, chosen, tied, goal))
        for each in candidates
    ]
    pairs = zip(candidates, judged, strict=True)
    return judged, chosen, next((after for before, after in pairs if before is closest), None)


def _figures(each: Measurement) -> Latency:
    assert each.latency
    return each.sustained.hot if each.sustained else each.latency


def _until_a_result(each: Measurement) -> float:
    return (each.start_up_ms or 0) + (each.first_run_ms or 0)


def _cost(each: Measurement) -> tuple[bool, int, bool]:
    return not each.runs_on_cpu, each.threads, each.precision != "float32"


def _precedence(each: Measurement) -> tuple:
    return each.delegate != "simd", _cost(each), _until_a_result(each)


def _reason(
    each: Measurement, chosen: Measurement | None, tied: Sequence[Measurement], goal: Goal
) -> str:
    if each.rejected or not each.latency:
        return each.rejected or "it was not timed"
    reason = _loss(each, chosen, tied, goal)
    if each.sustained and each.sustained.verdict == "throttling":
        return f"it throttles ({each.sustained.explanation}), and {reason}"
    return reason


def _loss(
    each: Measurement, chosen: Measurement | None, tied: Sequence[Measurement], goal: Goal
) -> str:
    figure = f"{'median' if goal.budget_ms is None else 'p90'} of {wording.time(goal.ms(each))}"
    figure += " when hot" * bool(each.sustained) + " with start-up" * bool(goal.runs_per_start)
    if chosen is None or not goal.is_met(each):
        return f"its {figure} is over the budget of {wording.time(goal.budget_ms)}"
    winner = wording.candidate(chosen)
    savings = "runs on the CPU", "has fewer threads", "keeps full precision"
    pairs = zip(savings, _cost(chosen), _cost(each), strict=True)
    saving = next((text for text, a, b in pairs if a != b), "starts sooner")
    if any(each is other for other in tied):
        why = "wins ties" if chosen.delegate == "simd" != each.delegate else saving
        return f"it is tied within 5% with {winner}, which {why}"
    if goal.budget_ms is not None and _cost(each) != _cost(chosen):
        return f"it is more than is needed: {winner} meets the budget too, and {saving}"
    return f"it is slower: its {figure} is {goal.ms(each) / goal.ms(chosen):.3g}x that of {winner}"
