"""Variables and tables, against LiteRT, and what a failure does to them."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import depute
from depute.model import Signature
from depute.model.write import serialize
from tests.support.cases import instances
from tests.support.delegates import Picky
from tests.support.graphs import Graph, assert_close, owners
from tests.support.peer import litert

RESOURCE = dict(type="RESOURCE")


def accumulator(combine="ADD", initialised=True):
    """Combines its input with a variable, keeps the result, and returns it as it reads it back."""
    g, setup = Graph(stale=True), Graph(stale=True)
    handle = setup.add("VAR_HANDLE", out=RESOURCE, shared_name="total")
    setup.add("ASSIGN_VARIABLE", handle, setup.constant(np.float32([1, 2])), count=0)
    if initialised:
        g.add("CALL_ONCE", count=0, init_subgraph_index=g.callee(setup))
    handle = g.add("VAR_HANDLE", out=RESOURCE, shared_name="total")
    total = g.add(combine, g.add("READ_VARIABLE", handle), g.input([2]))
    g.add("ASSIGN_VARIABLE", handle, total, count=0)
    g.add("ABS", g.add("READ_VARIABLE", handle))
    return g


def four_runs(g, interpreter):
    return g.runs(interpreter) + g.runs(interpreter)


def test_a_variable_of_one_shape_runs_on_the_delegate():
    g = accumulator()
    assert_close(four_runs(g, ours := g.open()), four_runs(g, litert(g.content())))
    assert set(owners(ours)) == {"simd"}
    assert "CALL_ONCE" in [node.op for node in ours.delegation.folded]


def test_a_variable_that_grows():
    g = accumulator("CONCATENATION")
    assert_close(four_runs(g, g.open()), four_runs(g, litert(g.content())))


def test_a_variable_that_was_never_assigned():
    g = accumulator(initialised=False)
    with pytest.raises(RuntimeError, match=r"READ_VARIABLE.*has not been assigned"):
        g.run(g.open())


def lstm():
    (g,) = instances("UNIDIRECTIONAL_SEQUENCE_LSTM", "FLOAT32", 1)
    g.add("ABS", g.nodes[0].outputs[0])
    return g


STATEFUL = {"steady": accumulator, "growing": lambda: accumulator("CONCATENATION"), "lstm": lstm}


@pytest.mark.parametrize("name", STATEFUL)
def test_state_advances_once_when_a_later_step_fails(name):
    g = STATEFUL[name]()
    wanted = four_runs(g, litert(g.content()))
    late = Picky({len(g.nodes) - 1}, fails="run", good_runs=2)
    if name == "growing":  # its last node has a varying shape, so give the delegate another
        g.add("TANH", g.add("SUM", g.nodes[-1].outputs[0], g.constant([0])))
        late.taken, wanted = {len(g.nodes) - 1}, four_runs(g, litert(g.content()))
    with pytest.warns(depute.DelegateWarning):
        assert_close(four_runs(g, g.open(delegates=late)), wanted)


@pytest.mark.parametrize("name", STATEFUL)
def test_state_travels_in_a_pickle(name):
    g = STATEFUL[name]()
    g.runs(original := g.open(delegates=depute.delegates.Simd(), strict=True))
    copy = pickle.loads(pickle.dumps(original))
    assert_close(g.runs(copy), g.runs(original))


@pytest.mark.parametrize("name", STATEFUL)
def test_reset_all_variables(name):
    g, results = STATEFUL[name](), []
    for interpreter in (g.open(), litert(g.content())):
        g.runs(interpreter)
        interpreter.reset_all_variables()
        results.append(g.run(interpreter))
    assert_close(*results)


def test_a_resize_starts_a_recurrent_layer_from_zero():
    g, results = lstm(), []
    ((x, values),) = g.feeds.items()
    longer = np.concatenate([values] * 2, axis=0 if g.nodes[0].options["time_major"] else 1)
    for interpreter in (g.open(), litert(g.content())):
        results.append([])
        for g.feeds[x] in (values, longer, values):
            interpreter.resize_tensor_input(x.index, g.feeds[x].shape)
            results[-1] += g.runs(interpreter)
    assert_close(*results)


def test_another_signature_gives_a_variable_a_new_shape():
    g, other = accumulator(), Graph(stale=True)
    handle = other.add("VAR_HANDLE", out=RESOURCE, shared_name="total")
    other.add("ASSIGN_VARIABLE", handle, new := other.input([3, 2]), count=0)
    result = other.add("ABS", new)
    signature = Signature("set", g.callee(other, result), {"x": new.index}, {"y": result.index})
    content, results = serialize(replace(g.model(), signatures=(signature,))), []
    for interpreter in (depute.Interpreter(model_content=content), litert(content)):
        before = g.runs(interpreter)
        interpreter.get_signature_runner()(x=other.feeds[new])
        results.append(before + g.runs(interpreter))
    assert_close(*results)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_hash_table(by_name):
    names, numbers = np.array([b"cat", b"dog\0", b"cat"], object), np.int64([7, 8, 7])
    keys, values = (names, numbers) if by_name else (numbers, names)
    wanted = np.array([b"dog\0", b"owl"], object) if by_name else np.int64([8, 5])
    g = Graph(stale=True)
    operands = g.constant(keys), g.constant(values)
    table = g.add(
        "HASHTABLE", out=RESOURCE, key_dtype=operands[0].type, value_dtype=operands[1].type
    )
    g.add("HASHTABLE_IMPORT", table, *operands, count=0)
    g.add("HASHTABLE_FIND", table, g.feed(wanted), g.constant(values[:1]), like=operands[1])
    g.add("HASHTABLE_SIZE", table, out=dict(type="INT64"))
    assert_close(g.runs(g.open()), g.runs(litert(g.content(), "BUILTIN_WITHOUT_DEFAULT_DELEGATES")))
