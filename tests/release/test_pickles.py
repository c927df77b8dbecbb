"""What a release pickled opens whole. `pickles.py` says what each file holds."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import depute
from tests.release import pickles
from tests.support.graphs import owners

FOLDER = Path(__file__).parent / "stored/6fd4d05/pickles"
LITERT = json.loads((FOLDER / "litert.json").read_text())


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def assert_holds(interpreter, details, wanted):
    for each, values in zip(details, wanted, strict=True):
        got = interpreter.get_tensor(each["index"])
        assert got.shape == np.shape(values)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, values, rtol=1e-4, atol=1e-5)
        elif got.dtype == np.int8:
            np.testing.assert_allclose(got.astype(int), values, rtol=0, atol=1)
        else:
            assert pickles.plain(got) == values


def settings(delegate):
    """All that would go into a new pickle."""
    return delegate.__reduce_ex__(4)


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    pickles.build_vendor(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", LITERT)
def test_it_goes_on_where_it_stopped(name):
    it, wanted = load(name), LITERT[name]
    assert type(it) is depute.Interpreter
    assert_holds(it, it.get_output_details(), wanted["outputs"])
    assert_holds(it, it.get_input_details(), wanted["inputs"])
    it.invoke()
    assert_holds(it, it.get_output_details(), wanted["next_outputs"])


@pytest.mark.parametrize("name", ["lstm", "lstm-int8"])
def test_its_recurrent_state_can_still_be_reset(name):
    it = load(name)
    it.reset_all_variables()
    (first,) = it.get_input_details()
    it.set_tensor(first["index"], np.flip(it.get_tensor(first["index"])))
    it.invoke()
    assert_holds(it, it.get_output_details(), LITERT[name]["outputs"])


def test_a_delegates_name():
    assert (owners(load("lstm")), owners(load("lstm-on-reference"))) == (["simd"], ["reference"])


def test_threads_strictness_and_preserved_tensors():
    threads = []

    class Failing(depute.Delegate):
        name = "failing"

        def refusal(self, node):
            return None

        def prepare(self, partition, inputs, outputs):
            threads.append(partition.num_threads)
            raise OSError

    it = load("settings")
    np.testing.assert_allclose(-it.get_tensor(1), LITERT["settings"]["outputs"][0], rtol=1e-4)
    with pytest.raises(depute.DelegateError):
        it.modify_graph_with_delegate(Failing())
    assert threads == [3]


def test_a_resize_that_was_not_yet_allocated():
    it = load("unallocated")
    it.allocate_tensors()
    assert it.get_output_details()[0]["shape"].tolist() == [5, 3]


def test_another_signatures_shapes_and_tensors():
    it = load("signatures")
    (y,) = it.get_signature_runner("other").get_output_details().values()
    assert it.get_tensor(y["index"], 1).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_the_outputs_of_a_call():
    outputs = load("outputs")
    assert [each.tolist() for each in outputs] == [[1, 2], [1, -2]]
    assert [*outputs.keys()] == ["size", "opposite"] and outputs["opposite"] is outputs[1]


@pytest.mark.parametrize("name", sorted(pickles.INSTANCES.keys() - {"vendor"}))
def test_a_delegate_keeps_its_settings(name):
    _, delegate = load(f"with-{name}")
    assert settings(delegate) == settings(pickles.INSTANCES[name]())


@pytest.mark.parametrize("name", ["reference", "simd"])
def test_it_runs_on_its_delegate(name):
    it, _ = load(f"with-{name}")
    assert (it([1, 1, 1]).tolist(), owners(it)) == ([2, 3, 4], [name])


def test_a_vendors_library_is_opened_again_with_its_options(vendor):
    it, _ = load("with-vendor")
    assert (it([1, 1, 1]).tolist(), owners(it)) == ([2.5, 3.5, 4.5], ["libvendor.so"])


def test_what_makes_a_delegate(vendor):
    (it, frozen), today = load("factories"), pickles.factories()
    assert it([1, 1, 1]).tolist() == [2.5, 3.5, 4.5]
    for name, make in frozen.items():
        assert settings(make()) == settings(today[name]()), name
