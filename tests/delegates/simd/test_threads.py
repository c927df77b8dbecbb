import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import depute
from depute.system import machine
from tests.support import instruction_sets
from tests.support.delegates import random_graph
from tests.support.environments import python
from tests.support.graphs import Graph, assert_identical, on_simd
from tests.support.peer import published

on_linux = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")


@pytest.fixture(autouse=True)
def _share_everything(monkeypatch):
    instruction_sets.share_everything(monkeypatch)


def heavy():
    g, window = Graph(), dict(padding="SAME", stride_h=1, stride_w=1)
    x = g.input([1, 40, 40, 64])
    for taps in (1, 3, 1):
        x = g.add("CONV_2D", x, *g.parameters(x, [64, taps, taps, 64]), **window)
    return g


def workers_seconds():
    workers = (thread for thread in threading.enumerate() if thread.name.startswith("depute-"))
    return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in workers)


@pytest.mark.parametrize("type", ["FLOAT32", "INT8"])
@pytest.mark.parametrize("seed", range(4))
def test_the_result_does_not_depend_on_the_count(type, seed, stages):
    g, outputs = random_graph(seed, type)
    alone = on_simd(g, *outputs)
    for threads in (2, 7):
        assert_identical(on_simd(g, *outputs, num_threads=threads), alone, g)
        assert max(len(stage.tasks) for stage in stages) > 1


@pytest.mark.parametrize(
    "name", ["mlperf_ic_resnet8_f32", "mediapipe_hand_landmark_f16", "mnist_lstm_f32"]
)
def test_published_models_give_the_same_bits(name):
    results = []
    for threads in (1, 3):
        it = depute.Interpreter(published(f"{name}.tflite"), num_threads=threads, strict=True)
        x = Graph().rng.random(it.get_input_details()[0]["shape"], "float32")
        results.append(found if isinstance(found := it(x), tuple) else [found])
    assert_identical(*results)


@on_linux
def test_workers_work_and_then_sleep():
    g, before = heavy(), workers_seconds()
    interpreter = g.open(num_threads=2)
    g.run(interpreter)
    own = time.thread_time()
    for _ in range(200):
        interpreter.invoke()
    assert workers_seconds() - before > (time.thread_time() - own) / 100
    time.sleep(0.3)
    asleep = workers_seconds()
    time.sleep(0.2)
    assert workers_seconds() == asleep


def test_interpreters_share_their_workers():
    g = heavy()
    on_simd(g, num_threads=4)
    count = threading.active_count()
    held = [g.open(num_threads=4) for _ in range(3)]
    for interpreter in held:
        g.run(interpreter)
    assert threading.active_count() == count


def test_no_more_threads_than_cores(monkeypatch, stages):
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)
    on_simd(heavy(), num_threads=10_000)
    assert {len(stage.tasks) for stage in stages} == {1}


def test_several_interpreters_at_once_on_too_few_cores():
    g = heavy()
    wanted = on_simd(g)

    def work(threads):
        interpreter = g.open(num_threads=threads, strict=True)
        for _ in range(100):
            assert_identical(g.run(interpreter), wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [2, 2, 5, 16]))


def test_the_caller_does_it_all_if_no_thread_starts(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    g = heavy()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_identical(on_simd(g, num_threads=11), on_simd(g))


def test_a_fault_on_any_thread_is_reported():
    g = Graph()
    indices = g.rng.integers(0, 5, 4000, "int32")
    indices[-1] = 5
    g.add("GATHER", g.input([5, 64]), g.feed(indices))
    with pytest.raises(depute.InvokeError, match="GATHER"):
        on_simd(g, num_threads=3)


@on_linux
def test_a_forked_child_has_workers_of_its_own():
    done = python("""if True:
        import os, signal, threading, warnings
        from depute.system import machine
        from tests.delegates.simd.test_threads import heavy
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12's, about forking
        machine.usable_cores, g = lambda: 2, heavy()
        it, busy = g.open(num_threads=2), g.open(num_threads=2)
        (wanted,) = g.run(it)
        threading.Thread(target=lambda: [g.run(busy) for _ in range(9999)], daemon=True).start()
        for _ in range(10):
            if not os.fork():
                signal.alarm(60)
                os._exit(not ((g.run(it)[0] == wanted).all() and threading.active_count() == 2))
            print(os.wait()[1], (g.run(it)[0] == wanted).all())
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0 True\n" * 10, "")
