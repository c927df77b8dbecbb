from tests.support.cases.table import (
    FLOAT,
    case,
    depth,
)
from tests.support.graphs import grid

WITH_HYBRID = (*FLOAT, "FLOAT32/INT8")


def matrix(g, x, *shape):
    return g.parameters(x, shape, per_channel=False)[0]


def state(g, *shape, **fields):
    return g.tensor(shape, is_variable=True, **fields)


def sequence(g, op, batch, depth):
    """(a function that makes an input, options)"""
    options = dict(asymmetric_quantize_inputs=g.pick(False, True))
    options["fused_activation_function"] = g.pick("TANH", "TANH", "RELU6")
    front = [batch]
    if "SEQUENCE" in op:
        # LiteRT runs this one over and over when time is the first axis.
        repeats = op == "BIDIRECTIONAL_SEQUENCE_RNN" and g.variant
        options["time_major"] = g.pick(False, not repeats)
        front.insert(not options["time_major"], g.number(1, 6))
    if op.startswith("BI"):
        # LiteRT's scratch values overwrite the other half of a merged batch.
        options["merge_outputs"] = batch == 1 and g.pick(False, True)
    count = 1 + (options.get("merge_outputs") is False)
    return lambda: g.input([*front, depth], low=-1, high=1), options | dict(count=count)


@case("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", types=WITH_HYBRID)
def rnn(g, op):
    batch, inputs, size = g.number(1, 3), g.number(1, 20), g.number(1, 20)
    make, options = sequence(g, op, batch, inputs)
    operands = [x := make()]
    for _ in range(1 + op.startswith("BI")):
        weights = matrix(g, x, size, inputs), matrix(g, x, size, size)
        operands += [*weights, g.random_constant([size], -1, 1), state(g, batch, size)]
    if op.startswith("BI"):
        extra = [make(), matrix(g, x, size, inputs), matrix(g, x, size, inputs)]
        operands += [
            *extra[: 0 if g.variant else g.pick(0, 3, int(options["time_major"]))],
            None,
            None,
            None,
        ][:3]
    g.add(op, *operands, **options)


def lstm_weights(g, x, size, output_size, coupled):
    """Operands 1 to 17."""

    def each_gate(make):
        return [None if coupled else make(), make(), make(), make()]

    def bias(count):
        return g.parameters(x, [count, x.shape[-1]], per_channel=False)[1]

    def peephole():
        if g.type == "INT8":
            return g.random_constant([size], -0.5, 0.5, grid(2**-15, 0), "INT16")
        return matrix(g, x, size)

    projects = output_size != size
    has_peepholes = g.pick(False, True) and not (projects and g.type == "INT8")
    return [
        *each_gate(lambda: matrix(g, x, size, x.shape[-1])),
        *each_gate(lambda: matrix(g, x, size, output_size)),
        *(each_gate(peephole)[:3] if has_peepholes else [None] * 3),
        *each_gate(lambda: bias(size)),
        matrix(g, x, output_size, size) if projects else None,
        g.pick(bias(output_size), None) if projects else None,
    ]


@case("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", types=(*WITH_HYBRID, "INT8", "INT8/extras"))
@case("BIDIRECTIONAL_SEQUENCE_LSTM", types=WITH_HYBRID)
def lstm(g, op):
    batch, inputs, size = g.number(1, 3), g.number(1, 20), g.number(2, 20)
    integer, coupled = g.type == "INT8", g.pick(False, True)
    plain = integer and not g.variant
    output_size = size if plain else g.pick(size, size - 1)
    make, options = sequence(g, op, batch, inputs)
    x, options = make(), options | dict(cell_clip=g.pick(0.0, 0.8), proj_clip=g.pick(0.0, 0.3))
    weights = lstm_weights(g, x, size, output_size, coupled)
    hidden = state(g, batch, output_size, reach=1)
    memory = state(
        g,
        batch,
        size,
        **dict(type="INT16", quantization=grid(2.0 ** -g.number(10, 13), 0)) if integer else {},
    )
    if op.startswith("BI"):
        backward = lstm_weights(g, x, size, output_size, coupled)
        states = hidden, memory, state(g, *hidden.shape), state(g, *memory.shape)
        extra = [make(), *(w and matrix(g, x, size, inputs) for w in weights[:4] * 2)]
        g.add(
            op,
            x,
            *weights,
            *backward,
            *states,
            *[*extra[: g.pick(0, 1, 9)], *[None] * 9][:9],
            **options,
        )
        return
    norms = [None] * 4
    if not plain and (g.pick(False, True) or (integer and output_size == size)):
        kind = (grid(2**-14, 0), "INT16") if integer else ()
        norms = [w and g.random_constant([size], 0.5, 1.5, *kind) for w in weights[:4]]
    if integer:
        shown = hidden.quantization if output_size == size else grid(1 / 128, g.number(-5, 5))
        scales = [*[grid(2**-12, 0)] * 4, shown]
        options["inner"] = [g.tensor([0], "INT16", scale) for scale in scales]
    g.add(op, x, *weights, hidden, memory, *norms, like=hidden, **options)


@case("LSTM", types=["FLOAT32/basic"])
def basic_lstm(g, op):
    batch, inputs, size = g.number(1, 3), g.number(1, 9), g.number(1, 9)
    weights = g.random_constant([4 * size, inputs + size], -0.3, 0.3), g.random_constant([4 * size])
    operands = g.input([batch, inputs]), state(g, batch, size), *weights, state(g, batch, size)
    g.add(op, *operands, count=4, kernel_type="BASIC", fused_activation_function="TANH")


@case("SVDF", types=(*WITH_HYBRID, "INT8"))
def svdf(g, op):
    batch, units, rank, memory = g.number(1, 3), g.number(1, 5), g.number(1, 3), g.number(1, 6)
    x, kind = g.input([batch, depth(g)]), dict(type="INT16") if g.type == "INT8" else {}
    features = matrix(g, x, units * rank, x.shape[1])
    times = (
        g.random_constant([units * rank, memory], -0.3, 0.3, **kind)
        if kind
        else matrix(g, x, units * rank, memory)
    )
    bias = g.parameters(x, [units, 1], per_channel=False)[1]
    options = dict(
        rank=rank, asymmetric_quantize_inputs=g.pick(False, True), fused_activation_function="RELU"
    )
    g.add(op, x, features, times, bias, state(g, batch, times.size, **kind), **options)
