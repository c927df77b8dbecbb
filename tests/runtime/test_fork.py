"""Forking while other threads load models. Each case has a process of its own."""

import os

import pytest

from tests.support.delegates import line
from tests.support.environments import python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")

PRELUDE = """if True:
    import os, signal, sys, threading, time, warnings
    import depute

    warnings.simplefilter("ignore", DeprecationWarning)
    signal.alarm(100)

    def load(**arguments):
        it = depute.Interpreter({path!r}, strict=True, **arguments)
        it.allocate_tensors()
        return it.delegation.nodes[0].delegate

    def in_a_child():
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(load() != "simd")
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    class Slow(depute.Delegate):
        name = "slow"
        refusal = lambda self, node: None

        def prepare(self, *arguments):
            self.meanwhile()
            return lambda: None
"""


def printed(tmp_path, program):
    (path := tmp_path / "model.tflite").write_bytes(line(1).content())
    return python(PRELUDE.format(path=str(path)) + program).stdout.split()


@pytest.mark.parametrize(
    "module", ["depute.delegates.simd.native.cpu", "depute.delegates.simd.emit.kernel"]
)
def test_while_a_thread_is_in_a_lazy_import(tmp_path, module):
    """One is imported when the interpreter is made, and one when its tensors are allocated."""
    program = f"""
    inside = threading.Event()

    class Dawdling:
        def find_spec(self, name, *_):
            if name == {module!r} and not inside.is_set():
                return Dawdling.slowed(name)

        def slowed(name):
            import importlib.machinery as m
            spec = m.PathFinder.find_spec(name, sys.modules[name.rpartition(".")[0]].__path__)
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda m: (inside.set(), time.sleep(0.3), run(m))
            return spec

    sys.meta_path.insert(0, Dawdling())
    threading.Thread(target=load).start()
    print(inside.wait(60), in_a_child())
    """
    assert printed(tmp_path, program) == ["True", "0"]


def test_while_threads_hold_llvmlites_lock_one_after_another(tmp_path):
    """They log too, and logging has a lock that its own hook takes for the fork."""
    program = """
    import logging
    from llvmlite.binding import ffi

    inside, is_over = threading.Event(), threading.Event()

    def meanwhile(self):
        with ffi.lib._lock:
            inside.set()
            time.sleep(0.2)
            logging.getLogger(str(time.time()))

    def keep_loading():
        while not is_over.is_set():
            load(delegates=Slow())

    Slow.meanwhile, depute.system.fork.MOST_SECONDS = meanwhile, 1000
    for _ in range(2):
        threading.Thread(target=keep_loading).start()
    print(inside.wait(60), in_a_child())
    is_over.set()
    """
    assert printed(tmp_path, program) == ["True", "0"]


def test_loads_run_side_by_side_and_may_fork_themselves(tmp_path):
    program = """
    both, ends = threading.Barrier(2), []

    def meanwhile(self):
        both.wait(60)
        if not (child := os.fork()):
            os._exit(0)
        ends.append(os.waitpid(child, 0)[1])

    Slow.meanwhile, depute.system.fork.MOST_SECONDS = meanwhile, 1000
    (other := threading.Thread(target=lambda: load(delegates=Slow()))).start()
    load(delegates=Slow())
    other.join()
    print(*ends)
    """
    assert printed(tmp_path, program) == ["0", "0"]


def test_a_load_that_is_stuck_holds_a_fork_up_only_so_long(tmp_path):
    program = """
    inside, is_over = threading.Event(), threading.Event()
    Slow.meanwhile = lambda self: inside.set() or is_over.wait()
    depute.system.fork.MOST_SECONDS = 0.1
    threading.Thread(target=lambda: load(delegates=Slow())).start()
    inside.wait(60)
    if not (child := os.fork()):
        os._exit(0)
    is_over.set()
    print(os.waitpid(child, 0)[1], load(delegates="reference"))
    """
    assert printed(tmp_path, program) == ["0", "reference"]
