"""Draws the shapes that the demo model is trained on."""

import numpy as np
from PIL import Image, ImageDraw

SIZE = 32
_OVERSAMPLING = 4


def _spokes(radii: list[float], repeats: int) -> np.ndarray:
    """Corners, as complex numbers, evenly spaced around the origin."""
    lengths = np.tile(radii, repeats)
    return lengths * np.exp(2j * np.pi * np.arange(len(lengths)) / len(lengths))


_ARM = np.array([0.25 - 0.25j, 1 - 0.25j, 1 + 0.25j])
_OUTLINES = {
    "star": _spokes([1, 0.42], 5),
    "circle": _spokes([0.9], 40),
    "square": _spokes([1], 4),
    "triangle": _spokes([1], 3),
    "cross": np.concatenate([_ARM * 1j**turn for turn in range(4)]),
}
NAMES = tuple(_OUTLINES)


def draw(name: str, rng: np.random.Generator) -> np.ndarray:
    """A light shape on a dark ground, in a random pose: [SIZE, SIZE], from 0 to 1."""
    side = SIZE * _OVERSAMPLING
    radius = rng.uniform(0.3, 0.48)
    centre = complex(*rng.uniform(radius, 1 - radius, 2))
    corners = (_OUTLINES[name] * radius * np.exp(2j * np.pi * rng.random()) + centre) * side
    canvas = Image.new("L", (side, side))
    ImageDraw.Draw(canvas).polygon([(z.real, z.imag) for z in corners], fill=255)
    shades = np.asarray(canvas.reduce(_OVERSAMPLING)) / 255 * rng.uniform(0.6, 1)
    noise = rng.normal(0, rng.uniform(0, 0.04), shades.shape)
    return (shades + noise).clip(0, 1).astype(np.float32)
