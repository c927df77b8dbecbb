"""Choosing it, what it compiles, its limits, and living with threads and processes."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import depute
from depute.delegates import Metal
from depute.runtime.delegation import chain
from tests.support.delegates import Picky, line, random_graph
from tests.support.environments import python
from tests.support.graphs import Graph, assert_close, assert_identical, owners
from tests.support.metal import metal, mlx, on_metal, opened, refusal
from tests.support.peer import litert, published


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.mark.parametrize(("name", "precision"), [("metal", "float32"), ("metal-fp16", "float16")])
def test_by_name(name, precision):
    assert (metal(precision).name, metal(precision).precision) == (name, precision)
    assert owners(line(1).open(delegates=name, strict=True)) == [name]


def test_the_cpu_back_end_is_labelled():
    with mlx().stream(mlx().cpu):
        assert metal().is_software and "CPU back end" in metal().device


def test_a_bad_argument():
    with pytest.raises(ValueError, match="float16 or float32, not 'half'"):
        Metal("half")
    with pytest.raises(TypeError, match="'Atan'] is a str, not a function or a Metal kernel"):
        Metal(custom_ops={"Atan": "atan(x)"})


def test_it_is_pickled_with_its_settings():
    g, outputs = random_graph(0, size=4)
    interpreter = opened(g, *outputs, delegate=metal("float16"))
    first, copy = g.run(interpreter), pickle.loads(pickle.dumps(interpreter))
    assert_identical(g.run(copy), first)
    assert set(owners(copy)) == {"metal-fp16"}


@pytest.mark.parametrize("name", ["mlperf_ic_resnet8_f32", "mnist_lstm_int8"])
def test_a_published_model(name):
    content = published(f"{name}.tflite").read_bytes()
    ours = depute.Interpreter(model_content=content, delegates=metal(), strict=True)
    (given,), (wanted,) = ours.get_input_details(), ours.get_output_details()
    x = np.random.default_rng(0).uniform(0, 100, given["shape"]).astype(given["dtype"])
    peer = litert(content)
    peer.allocate_tensors()
    peer.set_tensor(given["index"], x)
    peer.invoke()
    assert_close([ours(x)], [peer.get_tensor(wanted["index"])])
    assert set(owners(ours)) == {"metal"}


# Work


def test_a_partition_is_one_compiled_function_traced_once(monkeypatch):
    g, compiled = line(5), counted(monkeypatch, mlx(), "compile")
    traces = counted(monkeypatch, pytest.importorskip("depute.delegates.metal.program"), "Trace")
    interpreter = g.open(delegates=[Picky({2}), metal()], strict=True)
    assert_close(g.runs(interpreter), g.expected() * 2)
    assert len(compiled) == len(traces) == 2


def test_a_resize_does_not_upload_the_weights_again(monkeypatch):
    g, mx = Graph(), mlx()
    x = g.input([1, 256])
    g.add("FULLY_CONNECTED", x, *g.parameters(x, [256, 256]))
    interpreter, before = opened(g), mx.get_active_memory()
    assert interpreter(np.zeros((2, 256), np.float32)).shape == (2, 256)
    assert mx.get_active_memory() - before < 256 * 256
    interpreter.close()
    del interpreter
    assert before - mx.get_active_memory() >= 4 * 256 * 256


def test_it_is_silent_writes_no_file_and_is_imported_only_when_used(tmp_path, monkeypatch):
    """It also ends well with an interpreter still alive, which other threads have used."""
    mlx()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = python(
        "import sys, threading, depute\n"
        "delegate = depute.delegates.Metal(); assert 'mlx' not in sys.modules\n"
        "from tests.support.delegates import random_graph; g, ends = random_graph(2, 'INT8')\n"
        "it = g.open(*ends, delegates=delegate, strict=True); g.run(it)\n"
        "threading.Thread(target=g.run, args=[it]).start()"
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not [*tmp_path.iterdir()]


# Threads and processes


def test_threads_at_once():
    def work(seed):
        g, outputs = random_graph(seed, size=5)
        assert_close(on_metal(g, *outputs, delegate=delegate), g.expected(*outputs))

    delegate = metal()
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(work, range(8))]


def test_no_interpreter_inherits_anothers_trace():
    """Each is prepared here and last run there, and the next may get its address."""
    with ThreadPoolExecutor(1) as pool:
        for length in range(1, 13):
            interpreter = opened(g := line(length))
            assert_close(g.run(interpreter), g.expected())
            assert_close(pool.submit(g.run, interpreter).result(), g.expected())
            del interpreter


@pytest.mark.slow
def test_a_deep_graph_fits_a_small_stack():
    g, results = line(2000), []
    before = threading.stack_size(256 << 10)
    try:
        (thread := threading.Thread(target=lambda: results.extend(on_metal(g)))).start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert_close(results, g.expected())


@pytest.mark.slow
def test_the_process_may_end_while_a_daemon_thread_runs():
    mlx()
    done = python(
        "import itertools, threading, time; from tests.support.delegates import line\n"
        "it = (g := line(300)).open(delegates='metal'); g.run(it)\n"
        "runs = (it.invoke() for _ in itertools.count())\n"
        "threading.Thread(target=list, args=[runs], daemon=True).start(); time.sleep(0.2)"
    )
    assert done.returncode == 0, done.stderr


def test_a_forked_child_falls_back(monkeypatch):
    g = line(2)
    interpreter = g.open(delegates=metal())
    g.run(interpreter)
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.warns(depute.DelegateWarning, match="forked child"):
        assert_close(g.run(interpreter), g.expected())


# Faults and limits


def test_without_mlx_it_names_the_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("depute.delegates.metal.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mlx", None)
    monkeypatch.setitem(sys.modules, "mlx.core", None)
    with pytest.warns(depute.DelegateWarning, match=r'pip install "mlx(\[cpu\])?>=0.32"'):
        assert "metal" not in owners(line(1).open(delegates="metal"))


def test_a_failure_in_mlx_falls_back(monkeypatch):
    def fail(*_):
        raise RuntimeError("[METAL] Command buffer execution failed")

    g = line(2)
    interpreter = g.open(delegates=metal())
    interpreter.allocate_tensors()
    monkeypatch.setattr(mlx(), "eval", fail)
    with pytest.warns(depute.DelegateWarning, match="failed to run.*Command buffer"):
        assert_close(g.run(interpreter), g.expected())


def dilated(factor):
    g, window = Graph(), dict(padding="SAME", stride_h=1, stride_w=1)
    x, dilation = g.input([1, 4, 4, 2]), dict(dilation_h_factor=factor, dilation_w_factor=factor)
    g.add("CONV_2D", x, *g.parameters(x, [2, 3, 3, 2]), **window, **dilation)
    return g


def test_what_mlx_cannot_count_is_refused():
    assert refusal(dilated(2**30)).endswith("and MLX counts to 2,147,483,647")


def test_what_would_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setenv("DEPUTE_MAX_MEMORY", "1M")
    assert "DEPUTE_MAX_MEMORY" in refusal(dilated(1000))


def test_a_long_loop_is_refused():
    g = Graph(stale=True)
    weights = g.random_constant([2, 2]), g.random_constant([2, 2]), g.random_constant([2])
    state = g.tensor([1, 2], is_variable=True)
    g.add("UNIDIRECTIONAL_SEQUENCE_RNN", g.input([1, 1025, 2]), *weights, state)
    assert refusal(g) == "UNIDIRECTIONAL_SEQUENCE_RNN: it has over 1,024 steps"


def test_auto_takes_it_only_on_a_gpu(monkeypatch):
    monkeypatch.setattr(chain, "accelerators", lambda: ["metal"])
    for is_software, wanted in (
        (metal().is_software, "metal" if sys.platform == "darwin" else "simd"),
        (False, "metal"),
    ):
        monkeypatch.setattr(depute.delegates.Metal, "is_software", is_software)
        assert owners(line(1).open(delegates="auto", strict=True)) == [wanted]
