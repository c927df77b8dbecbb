"""That the benchmarks still run. What they measure is not judged here."""

import pytest

from benchmarks import runtimes, speed, timing
from tests.support.peer import published


@pytest.mark.parametrize(("type", "kind"), [("f32", "float"), ("int8", "8-bit")])
def test_a_row_of_the_table(type, kind, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    monkeypatch.setattr(runtimes, "openvino", lambda *_: None)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    result = speed.measure(published(f"mlperf_ic_resnet8_{type}.tflite"), threads=1)
    assert speed.row(result).count("|") == speed.HEADER.partition("\n")[0].count("|")
    assert next(speed.means([result])).startswith(f"{kind}: ")
