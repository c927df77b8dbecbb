import gc

import pytest

import depute
from tests.support.delegates import Picky, line, random_graph
from tests.support.graphs import Graph, assert_close, owners

STAGES = ["create", "refusal", "prepare", "run"]


def failing(stage, **arguments):
    class Broken(Picky):
        name = "picky"

        def __init__(self):
            raise OSError("the driver fell over")

    return Broken if stage == "create" else Picky(fails=stage, **arguments)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("seed", range(5))
def test_a_failure_gives_one_warning_and_the_right_result(stage, seed):
    g, outputs = random_graph(seed)
    delegate = failing(stage, taken=set(range(1, 40, 3)), good_runs=1)
    with pytest.warns(depute.DelegateWarning, match="'picky'.*OSError: the driver fell") as caught:
        interpreter = g.open(*outputs, delegates=delegate)
        for _ in range(3):
            assert_close(g.run(interpreter), g.expected(*outputs), g)
    assert [warning.filename.endswith("graphs.py") for warning in caught] == [True]
    assert set(owners(interpreter)) == {"simd"}
    assert all("fell over" in node.refusals["picky"] for node in interpreter.delegation.nodes)
    assert stage == "create" or delegate.closed == 1


@pytest.mark.parametrize("stage", STAGES)
def test_strict_raises_instead(stage):
    g = line(3)
    with pytest.raises(depute.DelegateError, match="fell over") as caught:
        g.run(g.open(delegates=failing(stage), strict=True))
    assert isinstance(caught.value.__cause__, OSError)


def test_any_kind_of_error_in_prepare_is_a_failure():
    class Fussy(Picky):
        def prepare(self, partition, inputs, outputs):
            raise depute.PrepareError("no")

    with pytest.warns(depute.DelegateWarning):
        assert owners(line(1).open(delegates=Fussy())) == ["simd"]


def test_the_next_delegate_takes_over():
    g, spare = line(3), Picky(name="spare")
    interpreter = g.open(delegates=[failing("run"), spare])
    assert owners(interpreter) == ["picky"] * 3
    with pytest.warns(depute.DelegateWarning):
        assert_close(g.run(interpreter), g.expected())
    assert owners(interpreter) == ["spare"] * 3


@pytest.mark.parametrize(
    ("method", "answer", "message"),
    [("refusal", True, "a reason or None"), ("prepare", None, "not a function")],
)
def test_a_wrong_answer_is_a_failure(method, answer, message):
    g, picky = line(1), Picky()
    setattr(picky, method, lambda *_: answer)
    with pytest.warns(depute.DelegateWarning, match=message):
        assert_close(g.run(g.open(delegates=picky)), g.expected())


def test_a_delegate_can_join_a_live_interpreter():
    g, picky = line(3), Picky({1})
    interpreter = g.open()
    wanted = g.run(interpreter)
    interpreter.modify_graph_with_delegate(picky)
    interpreter.invoke()  # on the inputs that were set before
    assert_close([interpreter.get_tensor(3)], wanted)
    assert (owners(interpreter), picky.runs) == (["simd", "picky", "simd"], 1)


def test_a_newcomer_that_fails_strictly_leaves_the_interpreter_as_it_was():
    g = line(2)
    interpreter = g.open(strict=True)
    interpreter.allocate_tensors()
    with pytest.raises(depute.DelegateError):
        interpreter.modify_graph_with_delegate(failing("prepare"))
    assert_close(g.run(interpreter), g.expected())
    assert owners(interpreter) == ["simd"] * 2


def test_a_shared_delegate_is_closed_by_its_last_user():
    g, picky = line(1), Picky()
    other = g.open(delegates=picky)
    with g.open(delegates=picky) as interpreter:
        g.run(interpreter)
    assert picky.closed == 0
    with pytest.raises(RuntimeError, match="closed"):
        interpreter.invoke()
    del other
    gc.collect()
    assert picky.closed == 1


def test_a_delegate_may_know_an_operator_that_depute_does_not():
    class Doubler(depute.Delegate):
        name = "doubler"

        def refusal(self, node):
            return None if node.op == "Double" else "not Double"

        def prepare(self, partition, inputs, outputs):
            return lambda: outputs[0].__setitem__(..., inputs[0] * 2)

    g = Graph(stale=True)
    x = g.input([])
    g.add("ABS", g.add("Double", x, custom=b""))
    assert g.run(g.open(delegates=Doubler())) == [abs(g.feeds[x] * 2)]
    with pytest.raises(RuntimeError, match=r"node 0 \(Double\).*custom operator is unknown"):
        g.open().allocate_tensors()


def test_with_nothing_to_fall_back_on_the_error_has_the_failures_cause():
    g = Graph()
    g.add("Secret", g.input([3]), custom=b"", out=dict(shape=[3]))
    with (
        pytest.warns(depute.DelegateWarning),
        pytest.raises(depute.PrepareError, match="fell over"),
    ):
        g.open(delegates=Picky(fails="prepare")).allocate_tensors()
