"""The table of cases, and the random parts that they share."""

import zlib
from functools import partial

from flatbuffers import flexbuffers

from tests.support.graphs import Graph, grid

FLOAT, EIGHT_BIT = ("FLOAT32",), ("INT8", "UINT8")
REAL = (*FLOAT, *EIGHT_BIT, "INT16")
HALF, BOOL, INDEX, COMPLEX = ("FLOAT16",), ("BOOL",), ("INT32", "INT64"), ("COMPLEX64",)
INTEGERS = (*INDEX, "UINT32")
NUMBERS = (*REAL, *HALF, *INTEGERS)
ANY = (*NUMBERS, *BOOL, *COMPLEX, "STRING")

# (operator, tensor type) -> function
CASES = {}


def case(*operators, types=REAL):
    """A type may be followed by a slash and a variant, which the function finds in `g.variant`."""

    def register(build):
        CASES.update({(op, type): partial(build, op=op) for op in operators for type in types})
        return build

    return register


def instances(op, type, count, first=0):
    for number in range(first, first + count):
        graph = Graph(type, [zlib.crc32(f"{op} {type}".encode()), number], stale=True)
        CASES[op, type](graph)
        yield graph


def depth(g):
    """Often next to a multiple of a vector's or a tile's width."""
    return g.pick(g.number(1, 9), g.pick(8, 16, 24, 32, 48, 64, 96, 128) + g.number(-1, 1))


def shape(g, low=0, high=5):
    sizes = [g.number(1, 4) for _ in range(g.number(low, high))]
    if sizes:
        sizes[g.pick(-1, -1, g.number(0, len(sizes) - 1))] = depth(g)
    return sizes


def activation(g):
    return dict(fused_activation_function=g.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1"))


def window(g, dilated=True):
    """(taps, image size, options)"""
    taps = [g.pick(1, 1, 2, 3, 3, 3, 5, 7), g.pick(1, 1, 2, 3, 3, 3, 5, 11, 19)]
    taps = g.pick(taps, [taps[0]] * 2)
    options = dict(padding=g.pick("SAME", "VALID"), **activation(g))
    sizes = []
    for axis, count in zip("hw", taps, strict=True):
        options[f"stride_{axis}"], dilation = (
            g.pick(1, 1, 2, 3),
            g.pick(1, 1, 2, 3) if dilated else 1,
        )
        if dilated:
            options[f"dilation_{axis}_factor"] = dilation
        least = (count - 1) * dilation + 1 if options["padding"] == "VALID" else 1
        sizes.append(least + g.number(0, 8 if axis == "h" else 25))
    return taps, [g.pick(1, 1, 2), *sizes], options


def fixed_output(g, scale, unsigned_zero):
    if g.type == "INT16":
        return dict(quantization=grid(2**-15, 0))
    zero = unsigned_zero - 128 * (g.type == "INT8")
    return dict(quantization=g.type in EIGHT_BIT and grid(scale, zero))


def custom(**options):
    return dict(custom=bytes(flexbuffers.Dumps(options)))
