"""Runs one of the two models on its delegate."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from depute.choose import candidates
from depute.choose.candidates import Candidate, Requests
from depute.choose.results import Latency, Report
from depute.choose.samples import Sample
from depute.choose.timing.latency import Round, latency
from depute.choose.trial.child import LocalTrial
from depute.choose.trial.protocol import TrialError
from depute.choose.trial.worker import Worker
from depute.choose.workload import Workload
from depute.errors import DelegateError, InputError, InvokeError, PrepareError
from depute.ops.helpers.quantized import dequantize
from depute.runtime.delegation.chain import listed
from depute.runtime.delegation.registry import BUILT_IN

_SECONDS_FOR_A_STEP = 300
_TURNS = 5


def delegates_for(requests: Requests | None, is_one_model: bool) -> tuple[Candidate, Candidate]:
    """Returns the delegates of A and B. One model on one delegate is held against `reference`."""
    named = [candidates.named([request])[0] for request in listed(requests)]
    if len(named) > 2:
        raise InputError(f"there are {len(named)} delegates: give one for both, or one for each")
    if not named and is_one_model:
        raise InputError("there is nothing to compare: give a second model, or a --delegate")
    if not named:
        usual = "simd" if find_spec("llvmlite") else "reference"
        named = [Candidate(usual, usual, is_named=False)]
    if len(named) == 1 and is_one_model:
        return Candidate("reference", "reference", is_named=False), named[0]
    return named[0], named[-1]


class Runner:
    """Any delegate but depute's own two runs in a child process, since a driver may crash."""

    def __init__(self, work: Workload, candidate: Candidate, first: Sample) -> None:
        shapes = {index: value.shape for index, value in first.items()}
        self.work, self.candidate = replace(work, shapes=shapes, samples=[first]), candidate
        self._place: Worker | LocalTrial
        if candidate.request in BUILT_IN:
            self._place = Worker(self.work, 1, lambda _: None)
        else:
            self._place = LocalTrial(self.work, candidate, _SECONDS_FOR_A_STEP, lambda _: None)

    def start(self) -> Report:
        """Prepares the model, and returns what the delegate takes of it."""
        self.call(Worker.create, self.candidate.request)
        report = self.call(Worker.describe, Report(self.candidate.name))
        self.call(Worker.prepare)
        return self.call(Worker.place, report)

    def run(self, sample: Sample) -> list[np.ndarray]:
        """Returns the outputs as real values."""
        outputs = self.work.model.subgraphs[self.work.subgraph].outputs
        return [*map(dequantize, outputs, map(np.asarray, self.call(Worker.run_alone, sample)))]

    def call(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            if isinstance(self._place, Worker):
                return method(self._place, *arguments)
            return self._place.call(method, *arguments)
        except (TrialError, DelegateError, InvokeError, PrepareError) as error:
            cause = error.problem if isinstance(error, TrialError) else error
            model = self.work.subject.model
            raise InputError(f"{model} on {self.candidate.name}: {cause}") from None

    def close(self) -> None:
        with suppress(TrialError):
            self._place.close()


def latencies(runners: Sequence[Runner], seconds: float) -> list[Latency]:
    """Times each on the first input, in turns, so that the machine's noise affects all alike."""
    rounds = [list[Round]() for _ in runners]
    for runner in runners:
        runner.run(runner.work.samples[0])
    for _ in range(_TURNS):
        for runner, own in zip(runners, rounds, strict=True):
            own.append(runner.call(Worker.time, seconds / _TURNS))
    return [*map(latency, rounds)]
