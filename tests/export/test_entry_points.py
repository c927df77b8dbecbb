"""The forms for an app hold the delegate and the standalone model, or the one that can be had."""

import numpy as np
import pytest

from depute.choose.workload import workload
from depute.cli import main
from depute.export.entry_points import contents_for
from tests.support.apps import export
from tests.support.graphs import Graph


def relu():
    g = Graph()
    return g, g.add("RELU", g.input([1, 4]))


def with_text(g, count=1):
    """Adds nodes that no library can run."""
    for _ in range(count):
        words = g.random_constant([3], type="STRING")
        g.add("GATHER", words, g.feed(np.int32([1])), like=words)
    return g


def held(tmp_path, g):
    (path := tmp_path / "model.tflite").write_bytes(g.content())
    contents, notes = contents_for(workload(path, None, (), None), "net", True, True)
    return bool(contents.delegated), bool(contents.standalone), "\n".join(notes)


def test_a_model_that_needs_litert_gets_the_delegate_alone(tmp_path):
    *ways, notes = held(tmp_path, with_text(relu()[0]))
    assert ways == [True, False]
    assert "there is only the delegate" in notes and "node 1 (GATHER)" in notes
    assert "; and 12 more, which --to c lists" in held(tmp_path, with_text(relu()[0], 10))[2]


def test_a_model_that_the_delegate_cannot_take_gets_the_standalone_model_alone(tmp_path):
    g, (branch, y) = Graph(), relu()
    number, out = g.callee(branch, y), dict(shape=[1, 4])
    operands = g.feed(np.bool_([True])), g.input([1, 4])
    g.add("IF", *operands, out=out, then_subgraph_index=number, else_subgraph_index=number)
    *ways, notes = held(tmp_path, g)
    assert ways == [False, True]
    assert "there is only the standalone model" in notes and "node 0 (IF)" in notes


def refusal(tmp_path, capsys, g, status, *options):
    (model := tmp_path / "model.tflite").write_bytes(g.content())
    with pytest.raises(SystemExit, match=f"^{status}$"):
        main(["export", str(model), "-o", str(tmp_path / "out"), *options])
    assert not (tmp_path / "out").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize("form", ["android", "ios"])
def test_a_model_that_has_neither_is_refused(tmp_path, capsys, form):
    assert "node 0 (GATHER)" in refusal(tmp_path, capsys, with_text(Graph()), 1, "--to", form)


def test_options_of_other_forms_are_bad_input(tmp_path, capsys):
    said = refusal(tmp_path, capsys, relu()[0], 2, "--to", "c", "--no-standalone")
    assert "--no-standalone is for --to android or ios" in said
    said = refusal(tmp_path, capsys, relu()[0], 2, "--to", "ios", "--platform", "macos-arm64")
    assert "--platform is for --to delegate or c" in said


@pytest.mark.slow
@pytest.mark.parametrize("form", ["android", "ios"])
def test_no_standalone_leaves_out_the_weights_and_the_class(tmp_path, form):
    """It is exported over a package that had them."""
    g = Graph()
    x = g.input([1, 256])
    weights, bias = g.parameters(x, [256, 256])
    g.add("FULLY_CONNECTED", x, weights, bias)
    sample = weights.data.tobytes()[:64]
    for options, has_model in ((), True), (["--no-standalone"], False):
        exported = export(tmp_path, g, form, "net", *options)
        everything = b"".join(exported.files().values())
        assert b"class NetDelegate" in everything
        assert (b"class NetModel" in everything) == (sample in everything) == has_model
        assert ("NetModel" in "".join(exported.result["usage"])) == has_model
