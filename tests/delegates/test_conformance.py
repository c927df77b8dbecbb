"""Every delegate against `reference`, one operator at a time, between guard pages."""

import pytest

from depute.delegates.simd import isa
from depute.lower.primitives import TYPES
from depute.lower.rules import RULES
from tests.support import guard_pages
from tests.support.cases import CASES, instances
from tests.support.graphs import assert_close, owners

SMALL_INTEGERS = ("INT8", "UINT8", "INT16")
# What has a rule and one of the primitives' types, and yet is refused.
REFUSED = {
    *((op, type) for op in ("FLOOR_DIV", "FLOOR_MOD") for type in ("FLOAT32", *SMALL_INTEGERS)),
    *((op, "INT64") for op in "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD ARG_MAX ARG_MIN".split()),
    *[("MEAN", "INT32"), ("POW", "INT32"), ("LSTM", "FLOAT32/basic")],
    *[("LSTM", "INT8/extras"), ("UNIDIRECTIONAL_SEQUENCE_LSTM", "INT8/extras")],
}
TAKEN = [
    (op, type)
    for op, type in CASES
    if {op, f"CUSTOM:{op}"} & RULES.keys() and type.partition("/")[0] in TYPES
    if (op, type) not in REFUSED
]
TILED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}

# These change only what is done with bytes, so they skip the cases that have none.
BYTE_EXTENSIONS = ("avx-vnni", "avx512-vnni", "avx512-vbmi")

# (delegate, its environment, where its random cases start, operator, type)
TARGETS = [
    pytest.param("simd", {"DEPUTE_ISA": i.name}, 100 * n, op, type, id=f"simd-{i.name}-{op}-{type}")
    for n, i in enumerate(isa.available())
    for op, type in TAKEN
    if i.name not in BYTE_EXTENSIONS or "INT8" in type or op in TILED
]


@pytest.mark.parametrize(("delegate", "environment", "first", "op", "type"), TARGETS)
def test_operator(delegate, environment, first, op, type, monkeypatch, request):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    count = (16 if op in TILED and "/" not in type else 3) * request.config.getoption("--effort")
    for number, graph in enumerate(instances(op, type, count, first)):
        wanted = graph.runs(graph.open(delegates="reference"))
        guard_pages.install(monkeypatch, "before" if number % 3 == 2 else "after")
        interpreter = graph.open(delegates=delegate, strict=True)
        assert_close(graph.runs(interpreter), wanted, graph)
        assert owners(interpreter) == [delegate] or interpreter.delegation.folded


@pytest.mark.parametrize(("op", "type"), [case for case in CASES if case not in TAKEN])
def test_the_rest_is_refused_with_a_reason(op, type):
    for graph in instances(op, type, 2):
        interpreter = graph.open(strict=True)
        assert_close(graph.runs(interpreter), graph.runs(graph.open(delegates="reference")), graph)
        for node in interpreter.delegation.nodes:
            assert node.delegate == "simd" or node.refusals["simd"].startswith(f"{op}: ")
