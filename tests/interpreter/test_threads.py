"""Several threads on one interpreter get a right result or an error."""

import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import depute
from depute.interpreter import tensors
from tests.support.delegates import Picky, line, random_graph
from tests.support.graphs import assert_close

PATIENCE = 60


class Pausing(Picky):
    """Its first run stops halfway, until it is told to go on."""

    def __init__(self):
        super().__init__()
        self.has_begun, self.may_go_on = threading.Event(), threading.Event()

    def prepare(self, *arguments):
        compute = super().prepare(*arguments)

        def run():
            if not self.has_begun.is_set():
                self.has_begun.set()
                assert self.may_go_on.wait(PATIENCE)
            compute()

        return run


X = np.full((2, 5), 0.5, np.float32)


@contextmanager
def running(how=lambda it: it.invoke()):
    """(an interpreter that another thread is in the middle of, a pool with a free thread)"""
    delegate = Pausing()
    it = depute.Interpreter(model_content=line(1).content(signature="s"), delegates=delegate)
    it.allocate_tensors()
    it.set_tensor(0, X)
    with ThreadPoolExecutor(2) as pool:
        run = pool.submit(how, it)
        assert delegate.has_begun.wait(PATIENCE)
        try:
            yield it, pool
        finally:
            delegate.may_go_on.set()
        run.result()


USES = {
    "invoke": lambda it: it.invoke(),
    "allocate_tensors": lambda it: it.allocate_tensors(),
    "set_tensor": lambda it: it.set_tensor(0, -X),
    "get_tensor": lambda it: it.get_tensor(1),
    "resize_tensor_input": lambda it: it.resize_tensor_input(0, [3, 5]),
    "reset_all_variables": lambda it: it.reset_all_variables(),
    "modify_graph_with_delegate": lambda it: it.modify_graph_with_delegate(Picky()),
    "bind_buffer": lambda it: it.bind_buffer(0, None),
    "call": lambda it: it(-X),
    "signature": lambda it: it.get_signature_runner()(t0=-X),
    "pickle": pickle.dumps,
}


@pytest.mark.parametrize("use", USES)
def test_using_it_during_another_threads_run_is_an_error(use):
    with running() as (it, _), pytest.raises(RuntimeError, match="another thread is using"):
        USES[use](it)
    assert_close([it.get_tensor(1)], [np.tanh(X)])


def test_it_can_be_described_meanwhile():
    with running() as (it, _):
        assert [node.delegate for node in it.delegation.nodes] == ["picky"]
        assert it.get_output_details()[0]["shape"].tolist() == [2, 5]


def test_a_run_that_begins_while_an_output_is_copied_is_an_error(monkeypatch):
    g, read = line(1), tensors.read
    g.run(it := g.open())
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(tensors, "read", lambda *a: pool.submit(it.invoke).result() or read(*a))
        with pytest.raises(RuntimeError, match="another thread is using"):
            it.get_tensor(1)


def test_closing_waits_for_the_run():
    with running() as (it, pool):
        closing = pool.submit(it.close)
        assert wait([closing], 0.05).not_done
    closing.result()
    assert_close([it.get_tensor(1)], [np.tanh(X)])


def test_whole_calls_take_turns():
    g, outputs = random_graph(3)
    content = g.content(*outputs, signature="s")
    shared = depute.Interpreter(model_content=content, strict=True)

    def work(seed):
        own = depute.Interpreter(model_content=content, delegates="reference")
        inputs = {t.name: np.repeat(x, 1 + seed % 2, 0) * (seed + 1) for t, x in g.feeds.items()}
        wanted = own.get_signature_runner()(**inputs)
        for _ in range(40):
            got = shared(**inputs) if seed < 2 else shared.get_signature_runner()(**inputs)
            assert_close([got[name] for name in wanted], [*wanted.values()])

    assert len(outputs) > 1
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_it_may_pass_from_thread_to_thread():
    it = line(1).open()
    for use in ("allocate_tensors", "set_tensor", "invoke", "get_tensor"):
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(USES[use], it).result()
    assert_close([result], [np.tanh(-X)])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("use", ["invoke", "call"])
def test_a_child_forked_during_a_run_can_use_it(use):
    with running(USES[use]) as (it, _):
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(PATIENCE)
                os._exit(int(not np.allclose(it(2 * X), np.tanh(2 * X))))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
