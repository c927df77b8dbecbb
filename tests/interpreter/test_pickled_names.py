"""A pickle names only what is public, so that moving a module cannot break it."""

import importlib
import io
import pickle

import cloudpickle
import numpy as np
import pytest

import depute
from tests.release import pickles
from tests.support.cases import instances
from tests.support.delegates import line

PUBLIC = {
    (module, name)
    for module in ("depute", "depute.delegates")
    for name in importlib.import_module(module).__all__
}


def our_names(content):
    names = set()

    class Listening(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    Listening(io.BytesIO(content)).load()
    return {(module, name) for module, name in names if module.partition(".")[0] == "depute"}


@pytest.mark.parametrize("op", ["UNIDIRECTIONAL_SEQUENCE_LSTM", "RANDOM_UNIFORM"])
def test_with_state(op):
    (g,) = instances(op, "FLOAT32", 1)
    g.run(interpreter := g.open(delegates="reference"))
    assert our_names(pickle.dumps(interpreter)) == {("depute", "Interpreter")}


@pytest.mark.parametrize("name", pickles.INSTANCES)
def test_with_each_delegate(name, tmp_path, monkeypatch):
    if name == "vendor":
        pytest.importorskip("ai_edge_litert")
        pickles.build_vendor(tmp_path)
        monkeypatch.chdir(tmp_path)
    delegate = pickles.INSTANCES[name]()
    names = our_names(pickle.dumps(line(1).open(delegates=delegate)))
    assert {("depute.delegates", type(delegate).__name__)} < names <= PUBLIC


def test_with_a_users_delegate_that_travels_by_value():
    class Refusing(depute.Delegate):
        name = "refusing"

        def refusal(self, node: depute.Node):
            return "no"

    (interpreter := line(1).open(delegates=Refusing()))(np.ones(3))
    assert {("depute", "Delegate")} < our_names(cloudpickle.dumps(interpreter)) <= PUBLIC
