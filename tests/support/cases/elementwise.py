import numpy as np

from tests.support.cases.table import (
    BOOL,
    COMPLEX,
    EIGHT_BIT,
    FLOAT,
    HALF,
    INDEX,
    INTEGERS,
    NUMBERS,
    REAL,
    activation,
    case,
    fixed_output,
    shape,
)
from tests.support.graphs import grid


def broadcastable(g, full):
    part = [g.pick(size, 1) for size in full][g.number(0, len(full)) :]
    return g.pick(full, part)


@case("ADD", "SUB", "MUL", types=(*NUMBERS, *COMPLEX))
@case("DIV", "FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE", types=NUMBERS)
def arithmetic(g, op):
    full, divides = shape(g, high=4), "DIV" in op or "MOD" in op
    plain = False if op.startswith("FLOOR") else None
    a, low = (
        g.input(
            broadcastable(g, full),
            quantization=plain,
            low=1 if op == "DIV" and g.type in EIGHT_BIT else -4,
        ),
        1 if divides else -4,
    )
    make = (
        g.random_constant if divides and a.dtype.kind == "i" else g.pick(g.input, g.random_constant)
    )
    b = make(broadcastable(g, full), low=low, quantization=plain)
    options = (
        activation(g) if op in ("ADD", "SUB", "MUL", "DIV") and g.type in (*REAL, *INDEX) else {}
    )
    operands = (a, b) if divides else g.pick((a, b), (b, a))
    g.add(op, *operands, out=dict(quantization=plain), pot_scale_int16=False, **options)


@case("MAXIMUM", "MINIMUM", types=NUMBERS)
def extreme(g, op):
    full = shape(g, high=4)
    a = g.input(broadcastable(g, full))
    g.add(op, a, g.input(broadcastable(g, full), quantization=a.quantization), like=a)


@case("PRELU")
def prelu(g, op):
    x = g.input(shape(g, 2, 4))
    g.add(
        op,
        x,
        g.random_constant(
            broadcastable(g, x.shape[1:]) or [1], -1, 1, type=g.type.replace("16", "8")
        ),
    )


@case("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", types=(*REAL, *HALF))
@case("ABS", "NEG", "SQUARE", "SIGN", types=NUMBERS)
@case("EXP", "ELU", "SIN", "COS", "FLOOR", "CEIL", "ROUND", types=(*REAL, *HALF))
def unary(g, op):
    x = g.input(shape(g), low=-2 if op == "NEG" else -4, high=2 if op == "NEG" else 4)
    q = x.quantization
    # LiteRT negates stored values, which is right only on the mirrored grid.
    mirrored = op == "NEG" and q and g.type != "UINT8"
    g.add(op, x, out=dict(quantization=grid(q.scale, -q.zero_point) if mirrored else None))


@case("LOG", "SQRT", "RSQRT", types=(*REAL, *HALF))
def positive_unary(g, op):
    g.add(op, g.input(shape(g), low=0.05))


@case("LEAKY_RELU")
def leaky_relu(g, op):
    g.add(op, g.input(shape(g)), alpha=float(np.float32(g.rng.uniform(0, 1.5))))


@case("LOGISTIC", "TANH", types=(*REAL, *HALF))
def squash(g, op):
    out = fixed_output(g, 1 / 256, 0) if op == "LOGISTIC" else fixed_output(g, 1 / 128, 128)
    g.add(op, g.input(shape(g)), out=out)


@case("QUANTIZE")
def quantize(g, op):
    g.add(
        op,
        g.input(shape(g)),
        out=dict(type=g.pick(*(("INT8", "INT16") if g.type == "INT16" else (*EIGHT_BIT, "INT16")))),
    )


@case("DEQUANTIZE", types=(*EIGHT_BIT, "INT16", "FLOAT16"))
def dequantize(g, op):
    g.add(op, g.input(shape(g)), out=dict(type="FLOAT32"))


@case("CAST", types=(*NUMBERS, *BOOL, *COMPLEX))
def cast(g, op):
    target = g.pick("INT32", "INT64", "BOOL", "FLOAT32")
    x = g.input(shape(g), quantization=False, low=0 if g.type == "UINT8" else -100, high=100)
    g.add(op, x, out=dict(type=target))


@case("COMPLEX_ABS", "REAL", "IMAG", types=COMPLEX)
def complex_abs(g, op):
    g.add(op, g.input(shape(g, 1)), out=dict(type="FLOAT32"))


@case("GELU", types=(*REAL, *HALF))
def gelu(g, op):
    g.add(op, g.input(shape(g)), approximate=g.pick(False, True))


@case("POW", types=(*FLOAT, *HALF, "INT32"))
def power(g, op):
    exponent = g.pick(2, 3) if g.type == "INT32" else g.pick(2, -1, 3, 0.5, -1.7)
    x = g.input(shape(g, 1, 4), low=0.1 if exponent % 1 or exponent < 0 else -4)
    g.add(op, x, g.constant(np.array(exponent, x.dtype)))


@case("ATAN2", "ADD_N", types=(*FLOAT, *HALF))
@case("ADD_N", types=["INT32"])
@case(
    "STABLEHLO_ADD",
    "STABLEHLO_MULTIPLY",
    "STABLEHLO_MAXIMUM",
    "STABLEHLO_MINIMUM",
    types=(*FLOAT, *INDEX),
)
@case("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "STABLEHLO_AND", types=BOOL)
@case(
    "BITWISE_XOR",
    "RIGHT_SHIFT",
    "STABLEHLO_AND",
    "STABLEHLO_SHIFT_LEFT",
    types=(*INTEGERS, *EIGHT_BIT, "INT16"),
)
def on_equal_shapes(g, op):
    sizes, count = shape(g, 1, 4), {"LOGICAL_NOT": 1, "ADD_N": 3}.get(op, 2)
    low = 0 if "SHIFT" in op or g.type == "UINT8" else -4
    operands = [g.input(sizes, quantization=False, low=low) for _ in range(count)]
    g.add(op, *operands, like=operands[0])


@case("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", types=NUMBERS)
@case("EQUAL", "NOT_EQUAL", types=(*NUMBERS, *BOOL, "STRING"))
def comparison(g, op):
    full = shape(g, high=4)
    g.add(op, *(g.input(broadcastable(g, full)) for _ in range(2)), out=dict(type="BOOL"))


@case("SELECT", "SELECT_V2", types=(*NUMBERS, *BOOL))
def select(g, op):
    g.stale = False  # LiteRT keeps the stored shape when every input has one element
    a = g.input(shape(g, 1, 4))
    if op == "SELECT":
        sizes = g.pick(a.shape, a.shape[:1], ()), a.shape
    else:
        sizes = broadcastable(g, a.shape), broadcastable(g, a.shape)
    g.add(op, g.input(sizes[0], "BOOL"), a, g.input(sizes[1], quantization=a.quantization), like=a)


@case("BUCKETIZE", types=(*FLOAT, *INDEX))
def bucketize(g, op):
    g.add(op, g.input(shape(g)), out=dict(type="INT32"), boundaries=(-2.0, 0.0, 0.5, 3.0))


@case("FAKE_QUANT", types=FLOAT)
def fake_quant(g, op):
    g.add(op, g.input(shape(g)), min=g.pick(-3.1, 0.0), max=2.5, num_bits=g.pick(4, 8))


@case("BITCAST", types=(*FLOAT, *INTEGERS, "INT16", "UINT8"))
def bitcast(g, op):
    target = g.pick("UINT8", "INT16", "UINT32", "INT64")
    parts = np.dtype(target.lower()).itemsize // np.dtype(g.type.lower()).itemsize
    x = g.input([*shape(g), parts or 3], quantization=False, low=0)
    g.add(op, x, out=dict(type=target, quantization=False))


@case("ONE_HOT", types=(*FLOAT, *INDEX, *BOOL))
def one_hot(g, op):
    indices = g.input(shape(g, 0, 3), g.pick(*INDEX), low=-2, high=8)
    axis = g.number(-1, len(indices.shape))
    g.add(op, indices, g.constant(g.number(1, 20)), g.input([]), g.random_constant([]), axis=axis)


@case("POW", types=["FLOAT32/computed"])
def computed_power(g, op):
    """Negative bases meet whole exponents, and fractions, which give NaN."""
    sizes = shape(g, 1, 3)
    x, y = (g.feed(np.float32(g.rng.integers(-6, 7, sizes) / 2)) for _ in range(2))
    g.add(op, x, y)
