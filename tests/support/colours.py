"""A model that names a picture's strongest colour, and pictures for it."""

import numpy as np
from PIL import Image

from tests.support.graphs import Graph, grid

COLOURS = dict(red=(200, 40, 40), green=(40, 200, 40), blue=(40, 40, 200))


def classifier(weights=None, quantization=None):
    """Its classes are red, green and blue. With a `quantization`, its input and output are int8."""
    g = Graph()
    x = g.input([1, 16, 16, 3], "INT8" if quantization else None, quantization)
    x = g.add("DEQUANTIZE", x) if quantization else x
    weights = np.float32(np.eye(3) * 6 if weights is None else weights)
    logits = g.add("FULLY_CONNECTED", g.add("MEAN", x, g.constant([1, 2])), g.constant(weights))
    scores = g.add("SOFTMAX", logits, beta=1.0)
    if quantization:
        g.add("QUANTIZE", scores, out=dict(type="INT8", quantization=grid(1 / 256, -128)))
    return g.content()


def paint(folder, files):
    """`files` has each file's colour, as a name or as numbers."""
    for name, colour in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), COLOURS.get(colour, colour)).save(folder / name)
    return folder
