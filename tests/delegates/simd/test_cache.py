import os
import stat
import subprocess
import sys
from dataclasses import replace

import pytest

import depute
from depute.delegates.simd import compiler
from depute.delegates.simd.native import cpu
from depute.runtime import cache
from tests.support import instruction_sets
from tests.support.cases import instances
from tests.support.delegates import line
from tests.support.environments import python
from tests.support.graphs import Graph, assert_close, assert_identical, grid, on_simd, owners
from tests.support.peer import ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    on_simd(line(1))  # so that this process has its driver
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def compiled(monkeypatch):
    """Grows by one with each partition that is compiled."""
    found, compile = [], compiler.compile
    monkeypatch.setattr(compiler, "compile", lambda *a: found.append(a) or compile(*a))
    return found


def layer(type="INT8", **changes):
    g = Graph(type)
    x = g.input([1, 9, 9, 32])
    options = dict(padding="SAME", stride_h=1, stride_w=1) | changes
    g.add("CONV_2D", x, *g.parameters(x, [48, 3, 3, 32]), **options)
    return g


PROGRAM = """if True:
    import sys, depute, numpy as np
    it = depute.Interpreter({path!r}, strict=True, num_threads=2)
    print(it(np.ones([1, 9, 9, 32], np.float32)).sum(), "llvmlite.binding" in sys.modules)
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "model.tflite").write_bytes(layer("FLOAT32").content())
    return PROGRAM.format(path=str(tmp_path / "model.tflite"))


def test_a_second_process_does_not_load_llvm(program, folder):
    first, second = python(program), python(program)
    total, loaded = first.stdout.split()
    assert (loaded, second.stdout.split(), second.stderr) == ("True", [total, "False"], "")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_several_processes_fill_it_at_once(program, folder):
    command = [sys.executable, "-W", "error", "-c", program]
    running = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(3)]
    totals = {process.communicate()[0].split()[0].decode() for process in running}
    assert python(program).stdout.split() == [*totals, "False"]
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize(
    ("op", "type"),
    [
        ("CONV_2D", "INT16"),
        ("CONV_2D", "FLOAT32/INT4"),
        ("TRANSPOSE_CONV", "UINT8"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "FLOAT32"),
        ("GATHER", "FLOAT32"),
        ("TANH", "INT16"),
    ],
)
def test_an_entry_finds_the_constants_that_lowering_made(op, type, compiled):
    for g in instances(op, type, 3):
        first, count = g.runs(g.open(strict=True)), len(compiled)
        assert_identical(g.runs(g.open(strict=True)), first)
        assert len(compiled) == count


def with_tensor(g, index, **fields):
    old = g.tensors[index]
    new = g.tensors[index] = replace(old, **fields)
    (node,) = g.nodes
    inputs, outputs = (
        tuple(new if t is old else t for t in ts) for ts in (node.inputs, node.outputs)
    )
    g.nodes = [replace(node, inputs=inputs, outputs=outputs)]
    return g


@pytest.mark.parametrize(
    "other",
    [
        lambda: layer(fused_activation_function="RELU"),
        lambda: with_tensor(g := layer(), 1, data=-g.tensors[1].data),
        lambda: with_tensor(g := layer(), 2, data=-g.tensors[2].data),
        lambda: with_tensor(layer(), 3, quantization=grid(0.1, 5)),
    ],
    ids=["option", "weights", "bias", "scale"],
)
def test_another_graph_is_another_entry(other, compiled):
    on_simd(layer())
    assert_close(on_simd(other()), other().expected())
    assert len(compiled) == 2


def test_another_cpu_thread_count_or_release_is_another_entry(compiled, monkeypatch):
    host = cpu.host()
    instruction_sets.share_everything(monkeypatch)
    on_simd(layer())
    on_simd(layer())
    on_simd(layer(), num_threads=2)
    monkeypatch.setattr(cpu, "host", lambda: host._replace(features=(*host.features, "new")))
    on_simd(layer())
    monkeypatch.setenv("DEPUTE_ISA", "portable")
    on_simd(layer())
    monkeypatch.setattr(cache.version, "__version__", "99")
    monkeypatch.setattr(cache, "_release", cache._release.__wrapped__)
    on_simd(layer())
    assert len(compiled) == 5


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, _: b"",
        lambda content, _: content[:-1],
        lambda content, _: content[:-1] + bytes([content[-1] ^ 1]),
        lambda _, another: another,
    ],
    ids=["empty", "cut", "flipped", "swapped"],
)
def test_a_damaged_entry_is_made_again(damage, folder, compiled):
    wanted = on_simd(layer())
    contents = {path: path.read_bytes() for path in folder.iterdir()}
    for (path, content), another in zip(contents.items(), reversed(contents.values()), strict=True):
        path.write_bytes(damage(content, another))
    assert_identical(on_simd(layer()) + on_simd(layer()), wanted * 2)
    assert len(compiled) == 2


def test_a_folder_that_cannot_be_made_or_written(tmp_path, compiled, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("depute.files.write_atomically", refuse)
    on_simd(layer())
    (tmp_path / "file").touch()
    monkeypatch.delenv("DEPUTE_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    assert_close(on_simd(layer()), layer().expected())
    assert len(compiled) == 2


def test_a_folder_that_others_can_write_to_is_not_used(folder, compiled, monkeypatch):
    on_simd(layer())
    folder.chmod(0o777)
    on_simd(layer())
    folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    on_simd(layer())
    assert len(compiled) == 3


def test_where_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPUTE_CACHE", "off")
    assert cache.folder() is None
    monkeypatch.delenv("DEPUTE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder() == str(tmp_path / "depute" / "kernels")


def test_the_entries_that_were_used_least_recently_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    made = []
    for number in [0, 1, 2, 3, 0, 4, 0, 1]:
        cache.cached((number,), lambda number=number: made.append(number) or bytes(1000))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 5000
        for path in folder.iterdir():  # a file system's clock may be coarse
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert made == [0, 1, 2, 3, 4, 1]


def test_the_weights_stay_out_of_it(folder):
    g = layer("FLOAT32")
    on_simd(g)
    weights = g.tensors[1].data
    content = b"".join(path.read_bytes() for path in folder.iterdir())
    assert not any(weights.ravel()[i : i + 2].tobytes() in content for i in range(0, 999, 9))
    assert len(content) < weights.nbytes / 2


def test_a_subclass_can_still_refuse_more():
    class Choosy(depute.delegates.Simd):
        def refusal(self, node):
            return "not this one" if node.index == 1 else super().refusal(node)

    for _ in range(2):
        assert owners(line(3).open(delegates=Choosy())) == ["simd", "reference", "simd"]
