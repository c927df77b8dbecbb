"""Devices, faults, telemetry, temporary files and the cache."""

import os
import pickle
import subprocess
import sys
import tempfile

import pytest

import depute
from depute.delegates import OpenVino
from depute.delegates.openvino import device, library
from tests.support.delegates import line
from tests.support.environments import python
from tests.support.graphs import Graph, assert_close, owners
from tests.support.peer import ROOT

ABILITIES = {
    "NPU": ["FP16", "INT8"],
    "GPU": ["FP32", "FP16", "INT8"],
    "CPU": ["FP32", "EXPORT_IMPORT"],
}


class Machine:
    """A stand-in for OpenVINO's core that has these devices. The real CPU does their work."""

    def __init__(self, monkeypatch, *names, lacks=(), fails=None):
        self.real, self.available_devices = library.core(), list(names)
        self.lacks, self.fails, self.compiled = lacks, fails, []
        monkeypatch.setattr(device, "core", lambda: self)

    def get_property(self, name, key):
        facts = dict(FULL_DEVICE_NAME="a stand-in", OPTIMIZATION_CAPABILITIES=ABILITIES[name[:3]])
        return facts.get(key, {})

    def query_model(self, model, name, settings):
        known = (op for op in model.get_ops() if op.get_type_name() not in self.lacks)
        return {op.friendly_name: name for op in known}

    def compile_model(self, model, name, settings):
        self._call("compile")
        self.compiled.append((name, settings))
        return self.real.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    def import_model(self, *arguments):
        self._call("import")
        return self.real.import_model(*arguments)

    def _call(self, name):
        if name == self.fails:
            raise RuntimeError("the driver fell over")


def quantized():
    g = Graph("INT8")
    g.add("ADD", g.input([2, 5]), g.input([2, 5]))
    return g


@pytest.mark.parametrize(
    ("names", "arguments", "for_floats", "for_bytes"),
    [
        ("CPU GPU NPU", {}, "GPU f32", "NPU f16"),
        ("CPU GPU NPU", dict(precision="float16"), "NPU f16", "NPU f16"),
        ("CPU GPU.0 GPU.1", {}, "GPU.0 f32", "GPU.0 f32"),
        ("CPU GPU.0 GPU.1", dict(device="gpu.1"), "GPU.1 f32", "GPU.1 f32"),
        ("CPU", dict(precision="float16"), "CPU f32", "CPU f32"),
    ],
)
def test_the_device_and_its_precision(monkeypatch, names, arguments, for_floats, for_bytes):
    machine, delegate = Machine(monkeypatch, *names.split(), fails="import"), OpenVino(**arguments)
    for g in line(1), quantized():
        assert_close(g.run(g.open(delegates=delegate, strict=True)), g.expected())
    used = [f"{name} {settings['INFERENCE_PRECISION_HINT']}" for name, settings in machine.compiled]
    assert used == [for_floats, for_bytes]
    assert delegate.precision == "float" + for_floats[-2:]
    assert delegate.device.startswith(for_bytes[:-4]) and for_floats[:-4] in delegate.device
    assert delegate.runs_on_cpu == delegate.is_software == (names == "CPU")


def test_an_npu_loses_no_precision_unasked(monkeypatch):
    Machine(monkeypatch, "CPU", "NPU")
    (node,) = line(1).open(delegates=OpenVino("NPU"), strict=True).delegation.nodes
    assert node.refusals["openvino"] == "TANH: the NPU has no float32: pass precision='float16'"


def test_an_accelerator_is_asked_what_it_has(monkeypatch):
    Machine(monkeypatch, "GPU", lacks=["Tanh"])
    g = Graph()
    g.add("ABS", g.add("TANH", g.input([3])))
    first, second = g.open(delegates=OpenVino(), strict=True).delegation.nodes
    assert (first.refusals["openvino"], second.delegate) == ("TANH: the GPU lacks Tanh", "openvino")


def test_the_real_cpu_gets_the_settings(monkeypatch):
    compiled, real = [], device.Device.compile
    monkeypatch.setattr(
        device.Device, "compile", lambda *a: compiled.append(real(*a)) or compiled[0]
    )
    line(1).open(delegates=(delegate := OpenVino("cpu")), strict=True).allocate_tensors()
    assert compiled[0].get_property("INFERENCE_NUM_THREADS") == 1
    assert compiled[0].get_property("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    assert pickle.loads(pickle.dumps(delegate)).device == delegate.device


def test_an_unknown_device_lists_the_known_ones():
    g = line(1)
    with pytest.warns(depute.DelegateWarning, match="no device 'TPU' here: it has .*CPU"):
        assert_close(g.run(g.open(delegates=OpenVino("TPU"))), g.expected())
    for arguments in [0], ["CPU", "yes"]:
        with pytest.raises(TypeError):
            OpenVino(*arguments)


def test_a_drivers_error_falls_back(monkeypatch):
    Machine(monkeypatch, "GPU", fails="compile")
    g = line(1)
    with pytest.warns(depute.DelegateWarning, match="failed to prepare.*fell over"):
        assert_close(g.run(it := g.open(delegates=OpenVino())), g.expected())
    assert owners(it) == ["simd"]


def test_no_file_is_left_and_nothing_is_said(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    g = Graph()
    g.add("REVERSE_V2", g.add("TANH", g.input([2, 3, 4])), g.constant([0, 1, 2]))
    assert_close(g.run(it := g.open(delegates=[OpenVino("CPU"), "reference"])), g.expected())
    assert owners(it) == ["openvino", "reference"]
    assert (list(tmp_path.iterdir()), capfd.readouterr()) == ([], ("", ""))


def test_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path))
    machine, reads = Machine(monkeypatch, "CPU"), []
    monkeypatch.setattr(device, "read", lambda content: reads.append(1) or library.read(content))

    def reads_for(seed):
        g, before = Graph(seed=seed), len(reads)
        g.add("ADD", g.input([9]), g.random_constant([9]))
        it = g.open(delegates=[OpenVino(), "reference"], strict=True)
        assert_close(g.run(it), g.expected())
        assert owners(it) == ["openvino"]
        return len(reads) - before

    assert [reads_for(0), reads_for(0), reads_for(1)] == [2, 0, 2]
    for entry in (tmp_path / "kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert [reads_for(0), reads_for(0)] == [2, 0]
    machine.fails = "import"
    assert reads_for(0) == 1


def with_mock_telemetry(folder, program):
    """The mock comes before the real package, so nothing can be sent even if this test fails."""
    (folder / "openvino_telemetry.py").write_text("print('telemetry'); raise ImportError")
    environment = {k: v for k, v in os.environ.items() if "OPENVINO" not in k and k != "CI"}
    environment |= dict(PYTHONPATH=str(folder), PYTHONDONTWRITEBYTECODE="1", HOME=str(folder))
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.split()


def test_no_telemetry_and_no_change_to_the_environment(tmp_path):
    program = """
import subprocess, sys, depute
from tests.support.delegates import line
from tests.support.graphs import owners
before = subprocess.check_output("env")
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
g = line(1); g.run(it := g.open(delegates=["openvino", "reference"], strict=True))
import openvino
print(*owners(it), subprocess.check_output("env") == before, hasattr(openvino, "convert_model"))
try: import openvino_telemetry
except ImportError: pass
"""
    # The last word is from the program's own import, which shows that the package is not hidden.
    assert with_mock_telemetry(tmp_path, program) == ["openvino", "True", "True", "telemetry"]
    assert [path.name for path in tmp_path.iterdir()] == ["openvino_telemetry.py"]


@pytest.mark.slow
def test_a_plain_import_does_reach_the_mock(tmp_path):
    assert "telemetry" in with_mock_telemetry(tmp_path, "import openvino")


@pytest.mark.slow
def test_without_openvino():
    done = python(
        "import sys, depute; sys.modules['openvino'] = None; depute.delegates.OpenVino().device"
    )
    assert done.stderr.endswith('openvino is missing: pip install "openvino>=2026.5"\n')


@pytest.mark.slow
def test_a_forked_child_falls_back_instead_of_hanging():
    done = python("""
import os, signal, sys, warnings
from tests.support.delegates import line
from tests.support.graphs import assert_close, owners
g = line(2); wanted = g.run(it := g.open(delegates="openvino", num_threads=2))
warnings.simplefilter("ignore")
if not os.fork():
    signal.alarm(60)
    for each in it, g.open(delegates="openvino"):
        assert_close(g.run(each), wanted); print(each.delegation.nodes[0].refusals["openvino"])
    sys.exit()
print(os.wait()[1], *owners(it))
""")
    *child, parent = done.stdout.splitlines()
    assert (parent, done.stderr) == ("0 openvino openvino", "")
    assert ["survive a fork" in text for text in child] == [True, True]
