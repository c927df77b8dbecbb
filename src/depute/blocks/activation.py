"""The elementwise middle of a feed-forward block. It is named by what it computes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from depute import ops
from depute.lower.flow import RESHAPES, number
from depute.model import Node, Tensor
from depute.ops.helpers.quantized import BOUNDS, activation_of

UNCHANGING = (*RESHAPES, "QUANTIZE", "DEQUANTIZE")
ELEMENTWISE = (
    *UNCHANGING,
    *"""ADD SUB MUL DIV POW SQUARE SQRT RSQRT NEG ABS EXP LOG MAXIMUM MINIMUM SIGN LOGISTIC TANH
    GELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 LEAKY_RELU ELU HARD_SWISH""".split(),
)
PROBES = np.linspace(-7, 7, 113, dtype=np.float32)

_KNOWN: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda x: x,
    "ReLU": lambda x: x.clip(0),
    "ReLU6": lambda x: x.clip(0, 6),
    "squared ReLU": lambda x: x.clip(0) ** 2,
    "SiLU": lambda x: x / (1 + np.exp(-x)),
    # Its approximation by tanh is within the tolerance.
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "quick GELU": lambda x: x / (1 + np.exp(-1.702 * x)),
    "hard swish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


def name_of(function: Callable[[np.ndarray], np.ndarray]) -> str:
    values = function(PROBES)
    alike = (
        name for name, known in _KNOWN.items() if np.allclose(values, known(PROBES), atol=2e-3)
    )
    return next(alike, "other")


def evaluate(nodes: Sequence[Node], given: Mapping[Tensor, np.ndarray], last: Tensor) -> np.ndarray:
    """On real values of any one shape, whatever the tensors' own shapes and types."""
    values, shape = dict(given), next(iter(given.values())).shape
    whole, single = Tensor(-1, "", shape, "FLOAT32"), Tensor(-1, "", (), "FLOAT32")
    for node in nodes:
        if node.kind in UNCHANGING:
            values[node.outputs[0]] = values[node.inputs[0]]
            continue
        inputs = tuple(whole if tensor in values else single for tensor in node.inputs)
        arrays = [
            values[t] if t in values else np.array(number(t), np.float32) for t in node.inputs
        ]
        plain = replace(node, inputs=inputs, outputs=(whole,))
        (values[node.outputs[0]],) = ops.evaluate(plain, arrays)
    return values[last]


def fused(node: Node, x: np.ndarray) -> np.ndarray:
    """What the node's fused activation makes of its result."""
    name = activation_of(node)
    return x if name == "NONE" else x.clip(*BOUNDS[name])
