"""The model's outputs on `reference`, which each delegate's are compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from depute.choose.accuracy.compare import (
    Criteria,
    NoisyReference,
    Values,
    compare_tensors,
    difference,
)
from depute.choose.results import Difference
from depute.choose.workload import Workload, has_state
from depute.errors import InvokeError
from depute.model import Subgraph, Tensor
from depute.ops.helpers.quantized import is_quantized, zero_of

_MIN_SCORE = 0.5


class Baseline:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._with_noise = workload, cache(self._run_with_noise)
        self._graph = workload.model.subgraphs[workload.subgraph]
        executor = workload.open(["reference"])
        self.has_state = has_state(executor)
        try:
            self.wanted = workload.outputs(executor)
        except InvokeError as error:
            inputs = workload.subject.inputs
            raise InvokeError(f"it cannot run on the {inputs}; give it others: {error}") from None

    def differences(self, got: Sequence[Values], criteria: Criteria) -> list[Difference]:
        """Compares each output. One that shows neither right nor wrong has a `doubt`."""
        tensors = self._graph.outputs
        found = compare_tensors(
            tensors, got, self.wanted, criteria.tolerance, self._noisy_runs(criteria)
        )
        if self._are_blank(got) and not any(map(self._are_blank, self._noisy_runs(criteria))):
            # Rounding moves values, but does not wipe them out.
            pairs = zip(tensors, found, strict=True)
            found = [replace(each, doubt=None) if _is_real(t) else each for t, each in pairs]
        found = [*map(_unless_a_constant_passes, tensors, self.wanted, found)]
        return self._by_confident_boxes(found, got, criteria)

    def unless_any_input_passes(self, found: list[Difference]) -> list[Difference]:
        """Marks the outputs inconclusive if the result for an input of zeros would pass too."""
        if not all(each.is_allowed for each in found) or not self._on_zeros:
            return found
        allowed = [each.allowed for each in found]
        blind = map(difference, self._graph.outputs, self._on_zeros, self.wanted, allowed)
        if not all(each.is_allowed for each in blind):
            return found
        doubt = "the result for an input of zeros would pass too"
        return [replace(each, doubt=each.doubt or doubt) for each in found]

    @cached_property
    def _on_zeros(self) -> Sequence[Values] | None:
        work, inputs = self._workload, self._graph.inputs
        sample = work.samples[0]
        zeros = {t.index: _filled(sample[t.index], zero_of(t)) for t in inputs}
        work = replace(work, samples=[zeros] * len(work.samples))
        try:
            return work.outputs(work.open(["reference"])) if inputs else None
        except InvokeError:
            return None

    def _by_confident_boxes(
        self, found: list[Difference], got: Sequence[Values], criteria: Criteria
    ) -> list[Difference]:
        """Passes a detector's boxes and classes if those with a high score match."""
        detections = Detections.of(self._graph, self.wanted)
        if not detections or not any(found[place].doubt for place in detections.places):
            return found
        tensors = [self._graph.outputs[place] for place in detections.places]
        own, wanted = detections.matched(got), detections.matched(self.wanted)
        noisy_runs = map(detections.matched, self._noisy_runs(criteria))
        boxes, classes = compare_tensors(tensors, own, wanted, criteria.tolerance, noisy_runs)
        if not boxes.is_allowed or classes.error:
            return found
        settled = dict(zip(detections.places, (boxes, classes), strict=True))
        return [
            settled.get(place, each) if each.doubt and np.any(got[place]) else each
            for place, each in enumerate(found)
        ]

    def _are_blank(self, outputs: Sequence[Values]) -> bool:
        return all(
            any(all(np.all(x == _filled(x, zero)) for x in values) for zero in {0, zero_of(tensor)})
            for tensor, values in zip(self._graph.outputs, outputs, strict=True)
        )

    def _noisy_runs(self, criteria: Criteria) -> Iterator[Sequence[Values]]:
        return filter(None, map(self._with_noise, criteria.seeds))

    def _run_with_noise(self, seed: int) -> Sequence[Values] | None:
        """Returns the outputs with float32's rounding noise. float16's would excuse too much."""
        executor = self._workload.open(
            [NoisyReference(seed), "reference"], watch=lambda _, step: step
        )
        try:
            return self._workload.outputs(executor)
        except InvokeError:  # the noise has pushed an index out of range
            return None


def _unless_a_constant_passes(tensor: Tensor, wanted: Values, found: Difference) -> Difference:
    """Marks an output inconclusive if one that is filled with a constant would pass too."""
    values = np.concatenate([np.ravel(x) for x in wanted])
    if not found.is_allowed or not values.size:
        return found
    constants = {"zeros": 0, "its zero point": zero_of(tensor)}
    if _is_real(tensor) and values.size > len(wanted):
        constants["one value"] = np.sort(values)[values.size // 2]
    for name, value in constants.items():
        filled = [_filled(x, value) for x in wanted]
        if difference(tensor, filled, wanted, found.allowed).is_allowed:
            return replace(found, doubt=f"an output filled with {name} would pass too")
    return found


def _filled(like: np.ndarray, value: float) -> np.ndarray:
    return np.full_like(like, b"" if np.asarray(like).dtype.hasobject else value)


def _is_real(tensor: Tensor) -> bool:
    return is_quantized(tensor) or tensor.dtype.kind in "fc"


class Detections:
    """The boxes that score highly on `reference`, among the outputs of SSD's post-processing.

    They are matched by position, since rounding reorders those with low scores.
    """

    def __init__(self, places: Sequence[int], wanted: Sequence[Values]) -> None:
        # Among the model's outputs: those of the boxes and of their classes.
        self.places = places[:2]
        runs = zip(*(wanted[place] for place in places), strict=True)
        self._confident = [(b[s >= _MIN_SCORE], c[s >= _MIN_SCORE]) for b, c, s in runs]

    @classmethod
    def of(cls, graph: Subgraph, wanted: Sequence[Values]) -> "Detections | None":
        for node in graph.nodes:
            if node.op == "TFLite_Detection_PostProcess" and {*node.outputs} <= {*graph.outputs}:
                found = cls([*map(graph.outputs.index, node.outputs[:3])], wanted)
                return found if any(len(boxes) for boxes, _ in found._confident) else None
        return None

    def matched(self, outputs: Sequence[Values]) -> list[Values]:
        """Returns the box and class in `outputs` nearest to each, preferring the same class."""
        runs = []
        for i, (wanted_boxes, wanted_classes) in enumerate(self._confident):
            boxes, classes = (outputs[place][i][0] for place in self.places)
            distances = np.abs(wanted_boxes[:, None] - boxes).mean(-1)
            nearest = np.argmin(distances + (wanted_classes[:, None] != classes), axis=1)
            runs.append((boxes[nearest], classes[nearest]))
        return [*zip(*runs, strict=True)]
