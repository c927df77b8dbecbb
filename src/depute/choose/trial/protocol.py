"""What a benchmark needs of a trial, whether that runs in a child process or on a phone."""

from collections.abc import Callable
from typing import Protocol

from depute.choose.results import Status
from depute.choose.timing.latency import Round
from depute.choose.trial.profile import Profile


class TrialError(Exception):
    """The delegate cannot be used. `problem` says why, in words for the user."""

    def __init__(self, status: Status, problem: str) -> None:
        super().__init__(status, problem)
        self.status, self.problem = status, problem


class Trial(Protocol):
    """One candidate, running the model. Any method but `close` may raise `TrialError`."""

    def start(self) -> tuple[float, float]:
        """Returns the milliseconds of start-up, and those of the first run."""

    def begin_round(self, seconds: float) -> Callable[[], Round]:
        """Begins to time runs for `seconds`, and returns the function that waits for them."""

    def peak_memory(self) -> int | None:
        """Returns the most bytes used so far, if that is known."""

    def changed_output(self) -> str | None:
        """Names an output that was seen to change between runs on the same input."""

    def profile(self) -> Profile | None:
        """Times each node, where that can be done."""

    def close(self) -> None: ...
