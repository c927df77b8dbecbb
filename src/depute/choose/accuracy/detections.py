"""Matches a detector's boxes, since rounding reorders those with low scores."""

from collections.abc import Sequence

import numpy as np

from depute.choose.accuracy.compare import Values
from depute.model import Subgraph

_MIN_SCORE = 0.5


class Detections:
    """The boxes that score highly on `reference`, among the outputs of SSD's post-processing."""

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
