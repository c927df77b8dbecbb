"""A node in a line, for the tables of cases in this folder.

    CONV_2D DEPTHWISE_CONV_2D f F F:4 > f stride_h=2 v=3 @29

That is each operator in turn, with its inputs, outputs, options, version and API level. A tensor
is a letter of `TYPES`, in upper case for a constant, or `_` if it is omitted. It may go on with
`:2x3` for its shape (1x4x4x4 unless given), `=1,2` for its values, and `~0.5,3` for its scale and
zero point, or `~*` for a scale for each channel. The output is like the first computed input unless
given. `raw=` lists a custom operator's integers, and `reader=` and `writer=` add a neighbour.
"""

import re
import struct
from ast import literal_eval
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from depute.model import Node, Tensor
from depute.model.options import read_options
from depute.model.schema import OPERATORS, dtype_of
from depute.targets.rules import Graph, Site
from tests.support.graphs import grid

TYPES = dict(
    f="FLOAT32",
    h="FLOAT16",
    i="INT32",
    l="INT64",
    b="INT8",
    u="UINT8",
    s="INT16",
    z="BOOL",
    n="INT4",
)
ONES = "stride_h stride_w filter_height filter_width depth_multiplier beta keep_dims".split()
USUAL = dict.fromkeys(ONES, 1) | dict(block_size=2, output_type="INT32")
TENSOR = re.compile(r"([a-zA-Z])(?::([\dx]*))?(?:=([-\d,]+))?(?:~(.+))?")


@dataclass(frozen=True)
class Case:
    op: str
    text: str
    api_level: int
    version: int

    def site(self):
        indices, words = count(), self.text.split()
        options = dict(word.split("=") for word in words if re.match(r"\w\w+=", word))
        words = [word for word in words if not re.match(r"\w\w+=", word)]
        cut = words.index(">") if ">" in words else len(words)
        operands = [None if word == "_" else tensor(word, next(indices)) for word in words[:cut]]
        if "same" in options:
            operands[1] = operands[0]
        inputs = tuple(filter(None, operands))
        like = next((t for t in inputs if t.data is None), inputs[0])
        outputs = [tensor(word, next(indices)) for word in words[cut + 1 :]]
        outputs = outputs or [replace(like, index=next(indices), data=None)]
        raw = [int(value) for value in options.get("raw", "1,1,1,1,1,0").split(",")]
        defaults = {name: USUAL.get(name, value) for name, value in read_options(self.op).items()}
        if "activation" in options:
            options["fused_activation_function"] = options["activation"]
        node = Node(
            0,
            1,
            self.op,
            inputs,
            tuple(outputs),
            defaults | {name: value_of(text) for name, text in options.items()},
            omitted=tuple(i for i, operand in enumerate(operands) if operand is None),
            custom_options=None if self.op in OPERATORS else struct.pack(f"<{len(raw)}i", *raw),
            version=self.version,
        )
        nodes = [node]
        if "writer" in options:
            nodes.append(Node(0, 0, options["writer"], (), inputs[:1]))
        if "reader" in options:
            nodes.append(Node(0, 2, options["reader"], node.outputs, (tensor("f", next(indices)),)))
        return Site(node, Graph(nodes), self.api_level)

    def __str__(self):
        return f"{self.op} {self.text} v={self.version} @{self.api_level}"


def value_of(text):
    return text if text.isupper() else literal_eval(text)


def tensor(word, index):
    letter, sizes, values, scale = TENSOR.fullmatch(word).groups()
    type, values = TYPES[letter.lower()], values and [int(value) for value in values.split(",")]
    if sizes is not None:
        shape = tuple(int(size) for size in sizes.split("x") if size)
    else:
        shape = (len(values),) if values else (1, 4, 4, 4)
    data = np.resize(np.array(values or 0, dtype_of(type)), shape) if letter.isupper() else None
    quantization = grid(0.5, 0) if type in ("INT8", "UINT8", "INT16") else None
    if scale:
        quantization = grid([0.5] * shape[-1], 0) if scale == "*" else grid(*literal_eval(scale))
    return Tensor(index, word, shape, type, quantization, data)


def cases(line):
    """The API level is 33 and the version 1, unless the line says otherwise."""
    words = line.split()
    operators = [word for word in words if re.fullmatch(r"[A-Z]\w+", word)]
    level = [word for word in words if word.startswith("@")]
    version = [word for word in words if word.startswith("v=")]
    text = " ".join(word for word in words if word not in operators + level + version)
    numbers = int(level[0][1:]) if level else 33, int(version[0][2:]) if version else 1
    return [Case(op, text, *numbers) for op in operators]
