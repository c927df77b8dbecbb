"""Compares the start of a long run with its end, and tells throttling from noise.

Noise comes and goes, or comes with other programs taking the core. Throttling stays, or comes
with a slower clock.
"""

from collections.abc import Sequence

import numpy as np

from depute.choose.reporting import wording
from depute.choose.results import Moment, Sustained, Verdict
from depute.choose.timing.latency import Round, latency, moment, timeline

# Cold is the first fifth, but no more than this many seconds. Hot is the last quarter.
_COLD_SECONDS = 2
_LEAST_ROUNDS = 8
_SLOWER = 1.1
# With no sensor to bear it out, a smaller slowdown is what any shared machine does.
_MUCH_SLOWER = 1.3
_CLOCK_FELL, _DEGREES_ROSE = 0.95, 5


def sustained(rounds: Sequence[Round]) -> Sustained:
    seconds = rounds[-1].start + rounds[-1].seconds
    cold = [each for each in rounds if each.start < min(seconds / 5, _COLD_SECONDS)] or rounds[:1]
    hot = [each for each in rounds if each.start + each.seconds > seconds * 0.75]
    before, after = moment(cold), moment(hot)
    verdict, why = _verdict(rounds, cold, hot)
    change = f"{wording.time(before.median_ms)} cold, {wording.time(after.median_ms)} hot"
    explanation = "; ".join([change, why, *_readings(before, after)])
    slowdown = after.median_ms / before.median_ms
    return Sustained(
        seconds, latency(cold), latency(hot), slowdown, verdict, explanation, timeline(rounds)
    )


def _verdict(
    rounds: Sequence[Round], cold: Sequence[Round], hot: Sequence[Round]
) -> tuple[Verdict, str]:
    if len(rounds) < _LEAST_ROUNDS:
        return "too short", "there were too few runs to tell a trend"
    before, after = moment(cold), moment(hot)
    slowdown = after.median_ms / before.median_ms
    if slowdown < _SLOWER:
        low, high = np.quantile(_medians(rounds), [0.1, 0.9])
        if high / low < _MUCH_SLOWER:
            return "steady", "it keeps its speed"
        return "noise", f"its speed wanders by {high / low - 1:.0%}, but it ends no slower"
    if _fell(before.megahertz, after.megahertz):
        return "throttling", "it slowed with the clock"
    crowding = _running_share(cold) / _running_share(hot)
    if crowding >= _SLOWER and slowdown / crowding < _MUCH_SLOWER:
        return "noise", f"other programs had its core {1 - _running_share(hot):.0%} of the time"
    lasting = float(np.quantile(_medians(hot), 0.1) / np.quantile(_medians(cold), 0.75))
    if lasting >= (_SLOWER if _rose(before.celsius, after.celsius) else _MUCH_SLOWER):
        return "throttling", "it slowed down and stayed slow"
    if lasting >= _SLOWER:
        return "noise", "a busy host does as much, and no sensor shows heat"
    return "noise", "the slowdown comes and goes"


def _medians(rounds: Sequence[Round]) -> list[float]:
    return [float(np.median(each.ms)) for each in rounds]


def _running_share(rounds: Sequence[Round]) -> float:
    return max(1 - sum(r.waited for r in rounds) / sum(r.seconds for r in rounds), 0.01)


def _fell(before: float | None, after: float | None) -> bool:
    return before is not None and after is not None and after < before * _CLOCK_FELL


def _rose(before: float | None, after: float | None) -> bool:
    return before is not None and after is not None and after >= before + _DEGREES_ROSE


def _readings(before: Moment, after: Moment) -> list[str]:
    pairs = {"°C": (before.celsius, after.celsius), "MHz": (before.megahertz, after.megahertz)}
    return [f"{a:.0f} to {b:.0f} {unit}" for unit, (a, b) in pairs.items() if a and b]
