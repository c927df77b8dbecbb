"""`coreml` through coremltools' own `compile_model`, `CompiledMLModel` and `MLComputePlan`."""

import gc
import json
import os
import pickle
import subprocess
import sys
import tempfile
import weakref

import numpy as np
import pytest

import depute
from depute.delegates import CoreML
from depute.delegates.coreml import package
from depute.delegates.coreml.host import compiled
from tests.stand_ins.coreml import IS_REAL
from tests.support.graphs import Graph, assert_close, owners
from tests.support.peer import published

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("core_ml")]


def dense(seed=0):
    g = Graph(seed=seed)
    x = g.input([2, 16])
    y = g.add("FULLY_CONNECTED", x, *g.parameters(x, (8, 16)))
    g.add("CAST", g.add("RESHAPE", y, g.constant([16])), out=dict(type="BOOL"))
    g.add("TANH", y)
    return g


def agrees(g, delegate=None):
    interpreter = g.open(delegates=delegate or CoreML(precision="float32"), strict=True)
    assert_close(g.run(interpreter), g.expected(), g)
    assert set(owners(interpreter)) == {"coreml"}
    return interpreter


@pytest.fixture
def written(monkeypatch):
    """The packages that get written, and so compiled."""
    found, write = [], package.write
    monkeypatch.setattr(package, "write", lambda *all: (found.append(all), write(*all)))
    return found


@pytest.fixture
def entries(monkeypatch, tmp_path):
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path))
    return lambda: sorted((tmp_path / "kernels" / "coreml").iterdir())


@pytest.mark.parametrize("number", [6, 8, 13, 16])
def test_known_answer(number, capfd):
    case = json.loads(published("inputs/expected.json").read_text())["cases"][number]
    it = depute.Interpreter(published(f"{case['model']}.tflite"), delegates="coreml", strict=True)
    outputs = it(np.load(published("inputs") / case["input"]))
    detects = "detection" in case["read_from"]
    assert ([*outputs][1][0, 0] if detects else outputs.argmax()) == case["top1"]
    assert owners(it).count("coreml") == len(owners(it)) - detects
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("is_closed", [False, True])
def test_core_ml_never_has_the_last_reference_to_an_input(is_closed, monkeypatch):
    """It keeps inputs after a prediction, and would free them without the GIL."""
    from coremltools.models import CompiledMLModel

    lingering, predict = [], CompiledMLModel.predict

    def keeping(model, features):
        lingering.extend(features.values())
        return predict(model, features)

    g = dense()
    with monkeypatch.context() as patch:
        patch.setattr(CompiledMLModel, "predict", keeping)
        interpreter = agrees(g)
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.ones([2, 16], "f"))
        interpreter.invoke()
    assert len(lingering) == 2 and (lingering[-1] == 1).all()
    if is_closed:
        del interpreter
        gc.collect()
        agrees(g)
    inputs = [*map(weakref.ref, lingering)]
    lingering.clear()
    assert all(each() is not None for each in inputs)
    agrees(g)  # which frees what Core ML has let go
    assert [each() is None for each in inputs] == [is_closed] * 2


@pytest.mark.parametrize("seed", range(25))
def test_chains_that_shuffle_axes(seed):
    """Single operators never see a tensor that is stored in another order."""
    g = Graph(seed=seed)
    x = g.input([g.pick(1, 2), g.pick(1, 4), 6, g.pick(1, 4)])
    made = [g.add("MAX_POOL_2D", x, **POOL)]
    for _ in range(8):
        made.append(_random_step(g, made[-1]))
    outputs = made[g.number(0, 7)], made[-1]
    interpreter = g.open(*outputs, delegates=CoreML(precision="float32"), strict=True)
    assert_close(g.run(interpreter), g.expected(*outputs), g)
    assert set(owners(interpreter)) == {"coreml"}


POOL = dict(filter_height=2, filter_width=3, stride_h=1, stride_w=1, padding="SAME")


def _random_step(g, x):
    rank, axis = len(x.shape), g.number(0, len(x.shape) - 1)
    match g.pick("reshape", "reshape", "transpose", "add", "join", "pad", "sum", "flip", "other"):
        case "reshape":
            shape, left = [], x.size
            for _ in range(g.number(0, 4)):
                shape.append(g.pick(*(n for n in range(1, 7) if left % n == 0)))
                left //= shape[-1]
            return g.add("RESHAPE", x, g.constant([*shape, left]))
        case "transpose":
            return g.add("TRANSPOSE", x, g.constant(g.rng.permutation(rank).tolist()))
        case "add":
            other = g.pick(g.input, g.random_constant)([g.pick(1, n) for n in x.shape[axis:]])
            return g.add("ADD", other, x)
        case "join":
            return g.add("CONCATENATION", g.input(x.shape), x, axis=axis)
        case "pad":
            return g.add("PAD", x, g.constant(g.rng.integers(0, 2, (rank, 2)).tolist()))
        case "sum":
            return g.add("MEAN", x, g.constant([axis]), keep_dims=rank == 1 or g.pick(True, False))
        case "flip":
            return g.add("REVERSE_V2", x, g.constant([axis]))
    return g.add("MAX_POOL_2D", x, **POOL) if rank == 4 else g.add("SOFTMAX", x, beta=1.0)


@pytest.mark.parametrize("index", [-1, 3, 2**32 + 1])
def test_an_index_out_of_range_is_the_callers_fault(index):
    g = Graph()
    indices = g.feed(np.int64([0, 2]))
    g.add("GATHER", g.input([3, 2]), indices, axis=0)
    interpreter = agrees(g)
    g.feeds[indices] = np.int64([0, index])
    with pytest.raises(depute.InvokeError, match="out of bounds"):
        g.run(interpreter)
    assert owners(interpreter) == ["coreml"]


def test_constant_positions_in_an_image():
    g = Graph()
    x = g.add("MAX_POOL_2D", g.input([2, 3, 4, 5]), **POOL)
    g.add("GATHER_ND", x, g.constant([[1, 2, 0, 4], [0, 1, 3, 2]]))
    agrees(g)


def test_ties_round_as_in_litert():
    g = Graph()
    g.add("ROUND", g.feed(np.float32([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609])))
    assert g.run(agrees(g))[0].tolist() == [-2, -2, 0, 0, 0, 2, 2, 8388609]


def test_float16_is_really_used():
    g = Graph()
    g.add("MUL", *[g.feed(np.float32([1.001, 3.14159]))] * 2)
    (got,) = g.run(g.open(delegates="coreml", strict=True))
    assert (got == np.float16(got)).all() and (got != g.expected()[0]).all()


@pytest.mark.parametrize(
    ("units", "layer", "cast"),
    [
        ("all", "Neural Engine", "CPU"),
        ("cpu_and_ne", "Neural Engine", "CPU"),
        ("cpu_and_gpu", "GPU", "CPU"),
        ("cpu", "CPU", "CPU"),
    ],
)
def test_the_compute_plan(units, layer, cast):
    interpreter = dense().open(delegates=(delegate := CoreML(units)), strict=True)
    interpreter.allocate_tensors()
    found = delegate.units()
    assert set(found) == {(0, index) for index in range(4)}
    assert set(found.values()) <= {"Neural Engine", "GPU", "CPU"}
    if not IS_REAL or units == "cpu":  # Core ML keeps so small a model where it likes
        assert found == {(0, 0): layer, (0, 1): layer, (0, 2): cast, (0, 3): layer}
    assert "macOS" in delegate.device and delegate.is_software == (units == "cpu")
    assert pickle.loads(pickle.dumps(delegate)).units() == {}


def test_without_a_compute_plan_units_are_empty(monkeypatch):
    interpreter = agrees(dense(), delegate := CoreML(precision="float32"))
    monkeypatch.setattr("coremltools.models.compute_plan._MLModelProxy", None)
    assert delegate.units() == {} and interpreter


def test_a_model_is_compiled_once(entries, written):
    agrees(dense()), agrees(dense())
    assert len(written) == len(entries()) == 1
    agrees(dense(seed=1))
    assert len(written) == len(entries()) == 2


def test_a_damaged_entry_is_made_again(entries, written):
    agrees(dense())
    weights = next(entries()[0].rglob("weight.bin"))
    weights.write_bytes(weights.read_bytes()[:-40] + bytes(40))
    agrees(dense()), agrees(dense())
    assert (len(written), len(entries())) == (2, 1)


def test_the_least_recently_used_is_evicted(entries, written, monkeypatch):
    monkeypatch.setattr(compiled, "MAX_ENTRIES", 2)
    for seed in (0, 1, 0, 2, 0):
        agrees(dense(seed))
    assert (len(written), len(entries())) == (3, 2)


def test_a_folder_that_others_can_write_to_is_not_used(entries, tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels").chmod(0o777)
    agrees(dense())
    assert not os.listdir(tmp_path / "kernels")


def test_without_a_cache_nothing_is_left_behind(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    interpreter = agrees(dense())
    assert os.listdir(tmp_path)
    del interpreter
    gc.collect()
    assert not os.listdir(tmp_path)


def test_importing_coremltools_prints_nothing(tmp_path):
    """Not even if a framework that it imports does, and the program has turned logging on."""
    (tmp_path / "torch.py").write_text("import os; os.write(2, b'noise'); print(1); 1 / 0")
    program = """
import logging; logging.basicConfig(level="INFO")
from depute.delegates.coreml.library import coremltools
print(coremltools().__name__)"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.stdout, done.stderr) == (b"coremltools\n", b"")


def test_without_coremltools_it_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "coremltools>=9\.0"'):
        _ = CoreML().device
