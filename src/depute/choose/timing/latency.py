"""From rounds of timed runs to percentiles, with their uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depute.choose.results import Estimate, Latency, Moment

_BATCHES = 10
# For 95% of a normal distribution, and of Student's with nine degrees of freedom.
_Z, _T = 1.96, 2.262
_MOST_MOMENTS = 300


@dataclass(frozen=True)
class Round:
    # In seconds, since the first round began.
    start: float
    seconds: float
    runs: int
    # Of all the runs, or of an even sample of them.
    ms: np.ndarray
    # The seconds that it was ready to run, while something else had the core.
    waited: float = 0
    celsius: float | None = None
    megahertz: float | None = None


def latency(rounds: Sequence[Round]) -> Latency:
    times = _times(rounds)
    return Latency(sum(r.runs for r in rounds), *(_estimate(times, q) for q in (0.5, 0.9, 0.99)))


def _times(rounds: Sequence[Round]) -> np.ndarray:
    return np.concatenate([each.ms for each in rounds], dtype=np.float64)


def _estimate(times: np.ndarray, q: float) -> Estimate:
    """Returns the quantile `q`, with the wider of two 95% intervals.

    That between order statistics holds for any distribution, but takes the runs to be independent.
    Slow runs come in bursts, which the spread between consecutive batches shows.
    """
    n, ordered, value = len(times), np.sort(times), float(np.quantile(times, q))
    reach, spread = _Z * math.sqrt(n * q * (1 - q)), 0.0
    if n >= 2 * _BATCHES:
        batches = [np.quantile(batch, q) for batch in np.array_split(times, _BATCHES)]
        spread = _T * float(np.std(batches, ddof=1)) / math.sqrt(_BATCHES)
    below, above = math.floor(n * q - reach) - 1, math.ceil(n * q + reach)
    low = float(max(min(ordered[below], value - spread), ordered[0])) if below >= 0 else None
    high = float(min(max(ordered[above], value + spread), ordered[-1])) if above < n else None
    return Estimate(value, low, high)


def timeline(rounds: Sequence[Round]) -> list[Moment]:
    size = max(math.ceil(len(rounds) / _MOST_MOMENTS), 1)
    return [moment(rounds[i : i + size]) for i in range(0, len(rounds), size)]


def moment(rounds: Sequence[Round]) -> Moment:
    median, p90 = map(float, np.quantile(_times(rounds), [0.5, 0.9]))
    middle = (rounds[0].start + rounds[-1].start + rounds[-1].seconds) / 2
    celsius = _median([each.celsius for each in rounds])
    megahertz = _median([each.megahertz for each in rounds])
    return Moment(middle, median, p90, celsius, megahertz)


def _median(readings: Sequence[float | None]) -> float | None:
    known = [reading for reading in readings if reading is not None]
    return float(np.median(known)) if known else None
