import runpy
import sys

from depute.demo import model_content
from tests.support.cases import instances
from tests.support.graphs import assert_close, owners
from tests.support.peer import ROOT

DELEGATE = str(ROOT / "examples" / "matmul_delegate.py")


def test_the_example_delegate_is_right():
    blas, taken = runpy.run_path(DELEGATE)["Blas"], []
    for graph in instances("FULLY_CONNECTED", "FLOAT32", 20):
        interpreter = graph.open(delegates=blas(), strict=True)
        assert_close(graph.run(interpreter), graph.expected(), graph)
        taken += owners(interpreter)
    assert set(taken) == {"blas", "simd"}


def test_the_example_delegate_as_a_script(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "model.tflite").write_bytes(model_content())
    monkeypatch.setattr(sys, "argv", [DELEGATE, str(path)])
    runpy.run_path(DELEGATE, run_name="__main__")
    assert "FULLY_CONNECTED\tblas" in capsys.readouterr().out
