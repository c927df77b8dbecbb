"""The graph of a `.tflite` file: its types, and reading, validating and writing it."""

from depute.model.graph import Model, Node, Quantization, Shape, Signature, Subgraph, Tensor
from depute.model.read import load, parse

__all__ = [
    "Model",
    "Node",
    "Quantization",
    "Shape",
    "Signature",
    "Subgraph",
    "Tensor",
    "load",
    "parse",
]
