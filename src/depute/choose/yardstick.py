"""The model's outputs on `reference`, which every delegate's are held against."""

from collections.abc import Sequence
from functools import cache

from depute.choose.accuracy import Shaken, Standard, Values, judged
from depute.choose.results import Difference
from depute.choose.workload import Workload, has_memory
from depute.errors import InvokeError


class Yardstick:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._shaken = workload, cache(self._shake)
        executor = workload.open(["reference"])
        self.has_memory = has_memory(executor)
        try:
            self.wanted = workload.outputs(executor)
        except InvokeError as error:
            inputs = workload.subject.inputs
            raise InvokeError(f"it cannot run on the {inputs}; give it others: {error}") from None

    def differences(self, got: Sequence[Values], standard: Standard) -> list[Difference]:
        tensors = self._workload.model.subgraphs[self._workload.subgraph].outputs
        shakes = filter(None, map(self._shaken, standard.seeds))
        return judged(tensors, got, self.wanted, standard.tolerance, shakes)

    def _shake(self, seed: int) -> Sequence[Values] | None:
        """Always at float32's rounding: that a model magnifies float16's is no excuse."""
        executor = self._workload.open([Shaken(seed), "reference"], watch=lambda _, step: step)
        try:
            return self._workload.outputs(executor)
        except InvokeError:  # the noise has pushed an index out of range
            return None
