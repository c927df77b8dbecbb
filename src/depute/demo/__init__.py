"""A small model that names shapes. `tools/train_demo.py` makes it."""

import statistics
import timeit
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from depute.demo.shapes import NAMES, draw
from depute.interpreter import Interpreter
from depute.runtime.report import NodeReport


@dataclass(frozen=True)
class Demo:
    drawn: str
    answer: str
    score: float
    nodes: tuple[NodeReport, ...]
    # The median time of `invoke`, by the first delegate that took part.
    milliseconds: dict[str, float]


def model_content() -> bytes:
    return (files(__name__) / "shapes.tflite").read_bytes()


def run_demo(seed: int) -> tuple[np.ndarray, Demo]:
    drawn = NAMES[seed % len(NAMES)]
    picture, milliseconds = draw(drawn, np.random.default_rng(seed)), {}
    for delegates in ("reference", None):
        interpreter = Interpreter(model_content=model_content(), delegates=delegates)
        outputs = interpreter.get_signature_runner()(image=picture[None, :, :, None])
        nodes, times = (
            interpreter.delegation.nodes,
            timeit.repeat(interpreter.invoke, number=1, repeat=50),
        )
        milliseconds[nodes[0].delegate] = statistics.median(times) * 1e3
    best = int(outputs["best"][0])
    return picture, Demo(drawn, NAMES[best], float(outputs["scores"][0, best]), nodes, milliseconds)
