"""Two small models that are exported for one app, with names that are awkward there."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from depute.cli import main
from tests.support.graphs import Graph

# It would end a string, a comment or a line, or be evaluated, unless it is escaped.
ODD_NAME = 'a"b\\(c) ${d} $e */ @name\n\u00e9\U0001f600'


def layers():
    """An int8 network, which has other kernels on each of Arm's instruction sets."""
    g = Graph("INT8")
    x = g.input([1, 12, 12, 16], name="image")
    window = dict(stride_h=1, stride_w=1, padding="SAME")
    x = g.add("CONV_2D", x, *g.parameters(x, [24, 1, 1, 16]), **window)
    weights = g.parameters(x, [1, 3, 3, 24], axis=3)
    g.add("DEPTHWISE_CONV_2D", x, *weights, depth_multiplier=1, **window)
    return g


def streaming():
    """It has state, two inputs and two outputs, and fails if its second input is 5 or more."""
    g = Graph()
    x, index = g.input([1, 3], name=ODD_NAME), g.feed(np.int32([2]))
    weights = [g.random_constant(shape, -0.5, 0.5) for shape in ([4, 3], [4, 4], [4])]
    state = g.tensor([1, 4], is_variable=True)
    g.add("RNN", x, *weights, state, out=dict(shape=[1, 4]), fused_activation_function="TANH")
    g.add("GATHER", g.random_constant([5, 2]), index)
    return g


@dataclass(frozen=True)
class Export:
    graph: Graph
    model: Path
    folder: Path
    result: dict

    def files(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in paths}


def export(parent, graph, form, name, *options):
    (model := parent / f"{name}.tflite").write_bytes(graph.content(signature="serve"))
    folder = parent / f"{name}_{form}"
    arguments = ["export", str(model), "--to", form, "-o", str(folder), "--json", "--no-check"]
    with redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit, match=r"^0$"):
        main([*arguments, *options])
    return Export(graph, model, folder, json.loads(printed.getvalue()))
