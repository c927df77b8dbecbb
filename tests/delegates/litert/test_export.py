"""Exported partitions on LiteRT's builtin kernels, which have what XNNPACK lacks."""

import pytest

import depute
from depute.delegates.litert.session import Session
from depute.runtime.foreign.exportable import why_not_exportable
from tests.support.cases import instances
from tests.support.graphs import assert_close, owners
from tests.support.peer import published

pytest.importorskip("ai_edge_litert")


class Builtin(depute.Delegate):
    name = "builtin"

    def refusal(self, node):
        return why_not_exportable(node)

    def prepare(self, partition, inputs, outputs):
        return Session(partition, None, uses_xnnpack=False).step(partition, inputs, outputs)


@pytest.mark.parametrize(
    ("op", "type"),
    [
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "FLOAT32"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "INT8"),
        ("BIDIRECTIONAL_SEQUENCE_RNN", "FLOAT32"),
        ("SVDF", "FLOAT32"),
    ],
)
def test_state_is_updated_in_place_there(op, type):
    for g in instances(op, type, 3):
        it = g.open(delegates=Builtin(), strict=True)
        assert_close(g.runs(it), g.runs(g.open(delegates="reference")), g)
        assert owners(it) == ["builtin"]


def test_a_splice_keeps_its_check_of_bounds():
    path = published("captcha_ocr_while_hybrid.tflite")
    delegate = Builtin()
    delegate.prepare = lambda *_: lambda: None
    nodes = depute.Interpreter(path, delegates=[delegate, "reference"]).delegation.nodes
    assert any("stands for a splice" in node.refusals.get("builtin", "") for node in nodes)
