"""NaN and infinities: `reference` against LiteRT, and the rules where LiteRT has none.

The conformance suite holds `simd` to `reference` on such inputs too.
"""

import numpy as np
import pytest

from tests.ops.test_against_litert import BEYOND, peer
from tests.support.cases import CASES, instances
from tests.support.graphs import Graph, assert_close, assert_identical, grid, on_simd
from tests.support.nonfinite import KINDS, blurred, has_floats, sown

NAN, INF = np.nan, np.inf
SEARCHES = "ARG_MAX", "ARG_MIN", "REDUCE_MAX", "REDUCE_MIN"
WINDOWS = "REDUCE_WINDOW", "STABLEHLO_REDUCE_WINDOW"
SUPPRESSIONS = "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"
# Where LiteRT's result is undefined, or an accident. It is in dynamic-range layers too.
ACCIDENTS = {
    (op, kind): reason
    for operators, kinds, reason in [
        (["QUANTIZE", "CAST", "RANGE"], KINDS, "C leaves the conversion to an integer undefined"),
        (["LOCAL_RESPONSE_NORMALIZATION"], KINDS, "its running sum spoils every later channel"),
        (SUPPRESSIONS, KINDS, "it picks a box that has no area over and over"),
        (SEARCHES, ["nan"], "it passes over NaN, but not at every size"),
        (WINDOWS, ["nan"], "a NaN hides the values before it, and is hidden by any after"),
        (["UNIQUE"], ["nan"], "a NaN breaks the order of its map"),
        (["ADD_N", "BIDIRECTIONAL_SEQUENCE_LSTM"], ["infinity"], "its partial sums are clamped"),
    ]
    for op in operators
    for kind in kinds
}
# In these, the order of the arithmetic decides between an infinity and NaN.
REORDERED = ("RESIZE_BILINEAR", "RFFT2D", "AudioSpectrogram", "Mfcc")


def held(results):
    """LiteRT's own kernels clamp some infinities to the largest float. XNNPACK does not."""
    return [
        x.clip(-np.finfo(x.dtype).max, np.finfo(x.dtype).max) if x.dtype.kind == "f" else x
        for x in results
    ]


def cases():
    for op, type in CASES:
        is_float = type.startswith("FLOAT32") and "INT" not in type and "blocks" not in type
        if is_float and (op, type) not in BEYOND and has_floats(next(instances(op, type, 1))):
            for kind in (kind for kind in KINDS if (op, kind) not in ACCIDENTS):
                is_quick = kind == "nan" and any(word in op for word in ("MAX", "MIN", "RELU"))
                yield pytest.param(op, type, kind, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(("op", "type", "kind"), [*cases()])
def test_operator(op, type, kind, request):
    seen = blurred if op in REORDERED else held
    for g in instances(op, type, 3 * request.config.getoption("--effort")):
        g.feeds = sown(g, kind)
        assert_close(seen(g.runs(g.open(delegates="reference"))), seen(peer(g, op)), g)


def on_both(g):
    return [*g.expected(), *on_simd(g)]


@pytest.mark.parametrize("type", ["INT8", "UINT8", "INT16"])
@pytest.mark.parametrize("is_fused", [False, True])
def test_nan_is_quantized_to_zero(type, is_fused):
    g, limits, zero = Graph(), np.iinfo(type.lower()), 0 if type == "INT16" else 7
    x = g.feed(np.float32([NAN, INF, -INF, 1]))
    y = g.add("QUANTIZE", x, out=dict(type=type, quantization=grid(0.5, zero)))
    wanted = np.array([zero, limits.max, limits.min, zero + 2], limits.dtype)
    if is_fused:
        g.add("DEQUANTIZE", y, out=dict(type="FLOAT32"))
        wanted = (np.float32(wanted) - zero) / 2
    assert_identical(on_both(g), [wanted] * 2)


def test_a_quantized_division_by_zero():
    g, unit = Graph("INT8"), grid(1, 0)
    a, b = (g.feed(np.int8(values), unit) for values in ([0, 3, -3, 6], [0, 0, 0, 2]))
    g.add("DIV", a, b, out=dict(quantization=grid(1, 5)))
    assert_identical(on_both(g), [np.int8([5, 127, -128, 8])] * 2)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_a_dynamic_range_layer_counts_nan_as_zero_and_has_no_result_for_infinity(asymmetric):
    g = Graph("FLOAT32/INT8")
    x = g.feed(np.float32([[1, 0, -2], [1, NAN, -2], [1, INF, -2], [1, -INF, -2]]))
    parameters = g.parameters(x, [5, 3], per_channel=False)
    g.add("FULLY_CONNECTED", x, *parameters, asymmetric_quantize_inputs=asymmetric)
    for result in on_both(g):
        assert_close([result[0], result[1]], [peer(g, "FULLY_CONNECTED")[0][0]] * 2)
        assert np.isnan(result[2:]).all()


@pytest.mark.parametrize("op", SUPPRESSIONS)
def test_a_box_whose_score_is_nan_is_not_picked(op):
    for g in instances(op, "FLOAT32", 4):
        g.feeds[g.nodes[0].inputs[1]][::3] = NAN
        assert_close(g.expected(), peer(g, op)[: len(g.nodes[0].outputs)], g)


def test_all_nans_are_one_unique_value():
    g = Graph(stale=True)
    g.add("UNIQUE", g.feed(np.float32([2, NAN, 1, NAN, 2])), out=[{}, dict(type="INT32")])
    assert_identical(g.expected(), [np.float32([2, NAN, 1]), np.int32([0, 1, 2, 1, 0])])


@pytest.mark.parametrize("op", SEARCHES)
def test_searches_pass_over_nan(op):
    """So they give what LiteRT gives with the worst value in its place."""
    for g in instances(op, "FLOAT32", 6):
        g.feeds = sown(g, "nan")
        got, worst = g.expected(), -INF if "MAX" in op else INF
        g.feeds = {tensor: np.nan_to_num(x, nan=worst) for tensor, x in g.feeds.items()}
        assert_identical(held(got), held(peer(g, op)[:1]), g)


@pytest.mark.parametrize("op", ["ARG_MAX", "ARG_MIN"])
def test_searching_rows_of_nothing_but_special_values(op):
    """At this length, LiteRT passes over NaN."""
    g, values = Graph(), np.float32([NAN, INF, -INF, 1])
    rows = np.stack(np.meshgrid(values, values, values), -1).reshape(-1, 3)
    g.add(op, g.feed(rows), g.constant(1), out=dict(type="INT32"), output_type="INT32")
    assert_identical(on_both(g), peer(g, op))


def test_powers_of_special_values():
    g, values = Graph(), np.float32([NAN, INF, -INF, 0, 1, -1, 0.5, -0.5, 2, -2, 3, -3])
    g.add("POW", *(g.feed(x.copy()) for x in np.meshgrid(values, values)))
    assert_close(on_both(g), peer(g, "POW"))
