"""Random instances of each operator on the stand-in, against `reference`."""

import re

import numpy as np
import pytest

from depute.delegates import Nnapi
from depute.delegates.nnapi.rules import RULES
from tests.stand_ins.nnapi.control import LEVELS
from tests.support.cases import CASES, instances
from tests.support.conformance import until_taken
from tests.support.graphs import Graph, assert_close, grid, owners
from tests.support.mutation import exercise, rewritten

TYPES = "FLOAT32", "UINT8", "INT8"
WITH_RULES = [(op, type) for op, type in CASES if {op, f"CUSTOM:{op}"} & RULES.keys()]
# Their random cases are mostly of kinds that are refused, so they have their own tests.
COVERED = [(op, t) for op, t in WITH_RULES if t in TYPES and op not in ("CAST", "GATHER")]
# The other cases of which NNAPI takes some instances.
ALSO_TAKEN = [
    *((op, "INT32") for op in ("ARG_MAX", "ARG_MIN", "CAST")),
    *((op, "INT8/INT4") for op in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")),
    *((op, "FLOAT32/computed") for op in ("FULLY_CONNECTED", "POW")),
    *[("CAST", "UINT8"), ("FULLY_CONNECTED", "INT8/INT2")],
]
# All that may be said against a covered operator, at the newest level.
EXCUSES = {
    "CONV_2D": "no dilation for groups",
    "TRANSPOSE_CONV": "reaches past its last window",
    "RESIZE_BILINEAR": "would sample int8 elsewhere",
    "QUANTIZE": "INT16 is not supported",
}


def refusal(graph):
    """Of the graph's one node. If there is none, the results are checked."""
    interpreter = graph.open(delegates=[Nnapi(), "reference"], strict=True)
    results = graph.run(interpreter)
    (node,) = interpreter.delegation.nodes
    assert (node.delegate == "nnapi") == ("nnapi" not in node.refusals)
    if node.delegate == "nnapi":
        assert_close(results, graph.expected(), graph)
    return node.refusals.get("nnapi")


def with_a_node(graphs):
    return (g for g in graphs if any(t.data is None for t in g.nodes[0].inputs))


def check_operator(op, type, level, count):
    excuse = rf"{op}: .*(has rank [5-9]|{EXCUSES.get(op, '$^')}"
    excuse += r"|needs API level \d+, and this is 2\d)"
    reasons = [refusal(graph) for graph in with_a_node(instances(op, type, count, 100 * level))]
    assert [reason for reason in reasons if reason and not re.match(excuse, reason)] == []
    return reasons


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_every_operator(level, android, request):
    android(level)
    count = (12 if level == 31 else 4) * request.config.getoption("--effort")
    for op, type in COVERED:
        reasons = check_operator(op, type, level, count)
        assert level < 31 or None in reasons, (op, type)


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD"])
@pytest.mark.parametrize("level", [29, 31])
def test_the_main_layers(op, level, android):
    android(level)
    for type in TYPES:
        assert None in check_operator(op, type, level, 3)


@pytest.mark.slow
def test_other_types_that_are_taken(android):
    android()
    for op, type in ALSO_TAKEN:
        until_taken(op, type, 1, 0, lambda _, graph: refusal(graph) is None)


@pytest.mark.slow
def test_the_remaining_types_are_refused(android):
    android()
    excuse = "is not supported|is computed at run time|and its input float|has rank [5-9]"
    for op, type in sorted({*WITH_RULES} - {*COVERED, *ALSO_TAKEN}):
        for graph in with_a_node(instances(op, type, 1)):
            assert re.match(f"{op}: .*({excuse})", refusal(graph) or "taken"), (op, type)


@pytest.mark.slow
def test_a_damaged_model_is_refused_before_nnapi_can_reject_it(android, monkeypatch):
    monkeypatch.setenv("DEPUTE_MAX_MEMORY", "32M")
    rng, stages = np.random.default_rng(0), set()
    for number, (op, type) in enumerate(COVERED):
        android(LEVELS[number % len(LEVELS)])
        content = next(instances(op, type, 1)).content()
        stages.update(exercise(rewritten(content, rng), [Nnapi(), "reference"]) for _ in range(8))
    assert "ran" in stages


def conv(g, per_channel=False, groups=1, **options):
    x = g.input([1, 6, 6, 4])
    parameters = g.parameters(x, [4, 3, 3, 4 // groups], per_channel=per_channel)
    g.add("CONV_2D", x, *parameters, stride_h=1, stride_w=1, **options)


def fine_conv(g):
    x = g.input([1, 2, 2, 1], quantization=grid(1, 128))
    weights = g.constant(np.full((1, 1, 1, 1), 129, np.uint8), grid(1, 128))
    g.add("CONV_2D", x, weights, stride_h=1, stride_w=1, out=dict(quantization=grid(0.5, 128)))


def resize(g, size=(8, 8), **options):
    x = g.input([1, 4, 4, 2])
    g.add("RESIZE_BILINEAR", x, g.constant(list(size)), like=x, **options)


def pad(g):
    g.add("PAD", x := g.input([2, 3]), g.constant([[1, 0], [0, 2]]), like=x)


def wide_average(g):
    x, sizes = g.input([1, 17, 17, 2]), dict(filter_height=17, filter_width=17)
    g.add("AVERAGE_POOL_2D", x, like=x, stride_h=1, stride_w=1, padding="VALID", **sizes)


def mean(g):
    g.add("MEAN", g.input([1, 7, 7, 8]), g.constant([1, 2]), out=dict(reach=0.6))


def softmax(g):
    g.add("SOFTMAX", g.input([2, 3, 5]), beta=1.0, out=dict(quantization=grid(1 / 256, -128)))


@pytest.mark.parametrize(
    ("first", "type", "build"),
    [
        (27, "FLOAT32", conv),
        (27, "UINT8", conv),
        (27, "INT8", conv),
        (27, "INT8", mean),
        (27, "INT8", softmax),
        (27, "FLOAT32", resize),
        (27, "FLOAT32", lambda g: g.add("HARD_SWISH", g.input([9]))),
        (27, "INT8", lambda g: g.add("QUANTIZE", g.input([9]), out=dict(type="UINT8"))),
        (28, "FLOAT32", pad),
        (28, "FLOAT32", mean),
        (28, "FLOAT32", lambda g: g.add("SUB", g.input([9]), g.input([]))),
        (29, "UINT8", lambda g: g.add("SUB", g.input([9]), g.input([]))),
        (29, "UINT8", pad),
        (29, "UINT8", fine_conv),
        (29, "UINT8", wide_average),
        (29, "UINT8", resize),
        (29, "FLOAT32", lambda g: resize(g, (8, 6))),
        (29, "INT8", lambda g: conv(g, per_channel=True)),
        (29, "FLOAT32", lambda g: conv(g, dilation_h_factor=2)),
        (29, "FLOAT32", lambda g: conv(g, groups=2)),
        (29, "UINT8", lambda g: g.add("CAST", g.input([9]), out=dict(type="FLOAT32"))),
        (29, "INT32", lambda g: g.add("CAST", g.input([9]), out=dict(type="FLOAT32"))),
        (29, "INT8", lambda g: g.add("GATHER", x := g.input([4, 3]), g.constant([[3, 0]]), like=x)),
        (29, "FLOAT32", lambda g: g.add("GATHER", g.input([4, 3]), g.constant(2), axis=1)),
        (30, "INT8", lambda g: resize(g, half_pixel_centers=True)),
        (30, "FLOAT32", lambda g: resize(g, align_corners=True)),
    ],
)
def test_the_first_level_that_takes_it(first, type, build, android):
    build(graph := Graph(type))
    for level in LEVELS:
        android(level)
        if level >= first:
            assert refusal(graph) is None
        else:
            assert f"needs API level {first}, and this is {level}" in refusal(graph)


def plain_bytes(g):
    a = g.input([4], "UINT8", quantization=False, low=0)
    g.add("ADD", a, a, like=a)


def computed_padding(g):
    g.add("PADV2", g.input([3]), g.constant([[1, 1]]), g.input([1]))


def dynamic_range(g):
    g.variant = "INT8"
    conv(g)


@pytest.mark.parametrize(
    ("type", "build", "reason"),
    [
        ("FLOAT32", lambda g: g.add("GELU", g.input([3])), "no translation"),
        ("FLOAT32", lambda g: g.add("RELU", g.input([0, 3])), "is empty"),
        ("FLOAT32", lambda g: g.add("RELU", g.input([1, 2, 1, 2, 3])), "has rank 5"),
        ("FLOAT32", lambda g: g.add("SOFTMAX", g.input([3]), beta=0.0), "its beta is 0"),
        ("FLOAT32", computed_padding, "value is computed at run time"),
        ("FLOAT32", dynamic_range, "its weights are INT8"),
        ("FLOAT32", lambda g: conv(g, dilation_w_factor=2**30), "too large"),
        ("FLOAT32", lambda g: resize(g, align_corners=True, half_pixel_centers=True), "both"),
        ("UINT8", plain_bytes, "no scale"),
        ("UINT8", lambda g: g.add("LOGISTIC", g.input([3])), "not 0 to 1 in 256 steps"),
        ("INT8", lambda g: g.add("TANH", g.input([3])), "not -1 to 1 in 256 steps"),
        ("INT8", lambda g: g.add("SQUEEZE", g.input([1, 3])), "scale or zero point differs"),
        ("INT16", lambda g: g.add("RELU", g.input([3])), "INT16 is not supported"),
    ],
)
def test_refusal(type, build, reason, android):
    android()
    build(graph := Graph(type))
    assert reason in refusal(graph)


def test_a_pruned_channel(android):
    android()
    g = Graph("INT8")
    weights, bias = g.parameters(x := g.input([5, 40]), [3, 40])
    pruned = grid(weights.quantization.scales * [1, 0, 1], 0)
    g.add("FULLY_CONNECTED", x, g.constant(weights.data, pruned), bias)
    assert refusal(g) is None


def test_a_bias_whose_stored_scale_is_off(android):
    android()
    g = Graph("UINT8")
    weights, bias = g.parameters(x := g.input([5, 40]), [3, 40])
    g.add("FULLY_CONNECTED", x, weights, g.constant(bias.data, grid(0.5, 0)))
    assert refusal(g) is None


def test_a_product_on_a_finer_grid_than_nnapi_allows(android):
    android()
    g = Graph("UINT8")
    a, b = (g.input([50], quantization=grid(0.5, 128)) for _ in range(2))
    g.add("MUL", a, b, out=dict(quantization=grid(0.2, 128)))
    assert refusal(g) is None


def test_a_constant_whose_real_value_overflows(android):
    android()
    g = Graph("UINT8")
    g.add("DIV", g.input([5]), g.constant(np.uint8([200]), grid(3e38, 0)))
    assert refusal(g) is None


def test_weights_that_are_computed(android):
    android()
    assert {refusal(g) for g in instances("FULLY_CONNECTED", "FLOAT32/computed", 3)} == {None}


@pytest.mark.parametrize("level", [28, 31])
def test_results_that_are_unused_or_used_twice(level, android):
    android(level)
    g = Graph("INT8")
    x = g.input([4, 6])
    first, _ = g.add("SPLIT", g.constant(1), x, like=x, count=2, num_splits=2)
    copy = g.add("RESHAPE", first, g.constant([4, 3]), like=x)
    outputs = first, copy, g.add("ADD", copy, copy)
    interpreter = g.open(*outputs, delegates="nnapi", strict=True)
    assert_close(g.run(interpreter), g.expected(*outputs))
    assert owners(interpreter) == ["nnapi"] * 3
