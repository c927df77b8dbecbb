"""Every delegate against `reference`, one operator at a time, between guard pages."""

import pytest

from depute.delegates.simd import isa
from tests.support import guard_pages
from tests.support.cases import CASES, REAL, instances
from tests.support.graphs import assert_close, owners

NOT_LOWERED = {"ARG_MAX", "ARG_MIN", "GATHER", "GATHER_ND", "FLOOR_DIV", "RFFT2D", "COMPLEX_ABS"}
NOT_LOWERED |= {"SHAPE", "TFLite_Detection_PostProcess"}
LOWERED = [
    (op, type)
    for op, type in CASES
    if type in REAL and op not in NOT_LOWERED and (op, type) != ("CAST", "FLOAT32")
]
TILED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}

# (delegate, its environment)
TARGETS = [
    pytest.param("simd", {"DEPUTE_ISA": i.name}, id=f"simd-{i.name}") for i in isa.available()
]


@pytest.mark.parametrize(("op", "type"), LOWERED)
@pytest.mark.parametrize(("delegate", "environment"), TARGETS)
def test_operator(delegate, environment, op, type, monkeypatch, request):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    count = (24 if op in TILED else 6) * request.config.getoption("--effort")
    for number, graph in enumerate(instances(op, type, count)):
        wanted = graph.expected()
        guard_pages.install(monkeypatch, "before" if number % 3 == 2 else "after")
        interpreter = graph.open(delegates=delegate, strict=True)
        assert_close(graph.run(interpreter), wanted, graph)
        assert owners(interpreter) == [delegate]


@pytest.mark.parametrize(("op", "type"), [case for case in CASES if case not in LOWERED])
def test_the_rest_is_right_or_refused_with_a_reason(op, type):
    for graph in instances(op, type, 3):
        interpreter = graph.open(strict=True)
        assert_close(graph.run(interpreter), graph.expected(), graph)
        for node in interpreter.delegation.nodes:
            assert node.delegate == "simd" or node.refusals["simd"].startswith(f"{op}: ")
