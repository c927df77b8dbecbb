"""Which candidates cannot win, so that `tune` spends little time on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depute.choose import wording
from depute.choose.candidates import HALVES, Candidate
from depute.choose.selection import Goal
from depute.choose.timing.entrant import Entrant

# Each is a multiple of the time to beat. Noise does not explain the first. Neither warming up nor
# float16 makes up for the second.
_HOPELESS, _FAR = 3.0, 9.0
_WITH_NOISE = 1.3


@dataclass(frozen=True)
class Odds:
    goal: Goal
    # Heat can slow the best so far, so then more of the others are tried.
    will_sustain: bool

    def give_up_ms(self, candidate: Candidate, field: Sequence[Entrant]) -> float:
        return math.inf if candidate.is_named else _FAR * self._to_beat(field)

    def why_not_try(self, candidate: Candidate, field: Sequence[Entrant]) -> str | None:
        name = candidate.name.removesuffix(HALVES)
        kin = [each for each in _running(field) if each.candidate.name in (name, candidate.name)]
        if candidate.is_named or not kin:
            return None
        known, ms = kin[-1].known, best_ms(kin[-1])
        if known.delegate != candidate.name:
            limit = _FAR
        else:  # as if it scaled perfectly
            margin = _HOPELESS if self.will_sustain else _WITH_NOISE
            limit = margin * candidate.threads / known.threads
        if ms <= limit * self._to_beat(field):
            return None
        name, took = wording.candidate(known), wording.time(ms)
        return f"it was not tried: {name} takes {took}, too slow to win"

    def may_win(self, entrant: Entrant, field: Sequence[Entrant]) -> bool:
        return best_ms(entrant) <= _HOPELESS * self._to_beat(field)

    def may_win_hot(self, entrant: Entrant, field: Sequence[Entrant]) -> bool:
        """Heat makes nothing faster."""
        hot = (self.goal.ms(each.measurement()) for each in _running(field) if each.hot_rounds)
        to_beat = max(min(hot, default=math.inf), self.goal.budget_ms or 0)
        return entrant.candidate.is_named or best_ms(entrant) <= _HOPELESS * to_beat

    def _to_beat(self, field: Sequence[Entrant]) -> float:
        if not (rivals := _running(field)):
            return math.inf
        times = [best_ms(each) + self.goal.start_up_ms(each.known) for each in rivals]
        budget = self.goal.budget_ms or 0
        # The first is `simd` on the fewest threads. If that is easily enough, only speed beats it.
        is_enough = rivals[0] is field[0] and _HOPELESS * times[0] < budget
        return max(min(times), 0 if is_enough else budget)


def best_ms(entrant: Entrant) -> float:
    return min(float(np.median(each.ms)) for each in entrant.rounds)


def _running(field: Sequence[Entrant]) -> list[Entrant]:
    return [each for each in field if each.rounds and not each.known.rejected]
