"""A detector's results in a form that can be compared. Rounding reorders its unsure boxes."""

from collections.abc import Sequence

import numpy as np

from depute.choose.accuracy import Values
from depute.model import Subgraph

_SURE = 0.5


class Detections:
    """The boxes that `reference` is sure of, among the outputs of SSD's post-processing."""

    def __init__(self, places: Sequence[int], wanted: Sequence[Values]) -> None:
        # Among the model's outputs: those of the boxes and of their classes.
        self.places = places[:2]
        runs = zip(*(wanted[place] for place in places), strict=True)
        self._sure = [(b[s >= _SURE], c[s >= _SURE]) for b, c, s in runs]

    @classmethod
    def of(cls, graph: Subgraph, wanted: Sequence[Values]) -> "Detections | None":
        for node in graph.nodes:
            if node.op == "TFLite_Detection_PostProcess" and {*node.outputs} <= {*graph.outputs}:
                found = cls([*map(graph.outputs.index, node.outputs[:3])], wanted)
                return found if any(len(boxes) for boxes, _ in found._sure) else None
        return None

    def matched(self, outputs: Sequence[Values]) -> list[Values]:
        """For each sure box, the nearest box in `outputs` and its class. The same class wins."""
        runs = []
        for i, (sure_boxes, sure_classes) in enumerate(self._sure):
            boxes, classes = (outputs[place][i][0] for place in self.places)
            distances = np.abs(sure_boxes[:, None] - boxes).mean(-1)
            nearest = np.argmin(distances + (sure_classes[:, None] != classes), axis=1)
            runs.append((boxes[nearest], classes[nearest]))
        return [*zip(*runs, strict=True)]
