"""A model's file that is overwritten, cut short, replaced or deleted while it is open."""

import os
import pickle

import numpy as np
import pytest

import depute
from depute.delegates.simd import compiler
from depute.delegates.simd.native.packing import Packing
from depute.model import file
from tests.support.delegates import Picky, line
from tests.support.graphs import Graph, on_simd, owners


def affine(gain, offset):
    """Its weights are packed, and its bias goes into the generated code."""
    g = Graph()
    weights, bias = gain * np.eye(64, dtype=np.float32), np.full(64, offset, np.float32)
    g.add("FULLY_CONNECTED", g.input([1, 64]), g.constant(weights), g.constant(bias))
    return g.content()


OLD, NEW = affine(2, 1), affine(5, 100)


def answer(interpreter, batch=1):
    """3 from the old model, and 105 from the new."""
    (value,) = np.unique(interpreter(np.ones((batch, 64))))
    return value


@pytest.fixture
def path(tmp_path, monkeypatch):
    on_simd(line(1))  # so that this process has its driver
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "model.tflite").write_bytes(OLD)
    os.utime(path, (1e9, 1e9))
    return path


@pytest.fixture
def large(monkeypatch):
    """Every file counts as too large to copy."""
    if os.name == "nt":
        pytest.skip("Windows never maps a model")
    monkeypatch.setattr(file, "LARGEST_COPIED", 0)


def overwrite(path, content=NEW, hides=False):
    """With `hides` it puts the file's time back, as `cp -p` may."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock ticks coarsely
        path.write_bytes(content)
    if hides:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def assert_both_models_are_right():
    for content, wanted in (OLD, 3), (NEW, 105):
        later = depute.Interpreter(model_content=content, strict=True)
        assert (answer(later), answer(later, 2), owners(later)) == (wanted, wanted, ["simd"])


@pytest.mark.parametrize("delegate", ["simd", "reference"])
@pytest.mark.parametrize("content", [NEW, b"", None], ids=["overwritten", "emptied", "deleted"])
def test_a_small_model_stays_as_it_was_opened(path, delegate, content):
    interpreter = depute.Interpreter(path, delegates=delegate, strict=True)
    assert answer(interpreter) == 3
    path.unlink() if content is None else overwrite(path, content)
    assert answer(interpreter) == answer(interpreter, 2) == 3
    assert answer(pickle.loads(pickle.dumps(interpreter))) == 3
    assert_both_models_are_right()


@pytest.mark.parametrize("delegate", ["simd", "reference"])
@pytest.mark.parametrize("content", [NEW, b""], ids=["overwritten", "emptied"])
def test_a_large_model_says_that_it_was_written_to(path, large, delegate, content):
    interpreter = depute.Interpreter(path, delegates=delegate)
    assert answer(interpreter) == 3
    overwrite(path, content)
    for use in (
        interpreter.invoke,
        lambda: interpreter.get_tensor(1),
        lambda: pickle.dumps(interpreter),
        lambda: answer(interpreter, 2),
    ):
        with pytest.raises(depute.ModelError, match=r"model\.tflite: the file was written to"):
            use()
    assert_both_models_are_right()


def test_a_large_model_that_is_written_to_during_a_run(path, large):
    class Overtaken(Picky):
        def prepare(self, *arguments):
            run = super().prepare(*arguments)
            return lambda: (overwrite(path), run())

    with pytest.raises(depute.ModelError, match="written to"):
        answer(depute.Interpreter(path, delegates=Overtaken()))


def test_a_large_model_may_be_replaced_by_renaming(path, large):
    interpreter = depute.Interpreter(path, strict=True)
    assert answer(interpreter) == 3
    path.chmod(0o600)
    (new := path.with_name("new")).write_bytes(NEW)
    new.replace(path)
    assert answer(interpreter) == answer(interpreter, 2) == 3
    assert answer(depute.Interpreter(path)) == 105


def test_a_writer_that_hides_poisons_nothing(path, large):
    interpreter = depute.Interpreter(path, strict=True)
    assert answer(interpreter) == 3
    overwrite(path, hides=True)
    answer(interpreter, 2)
    assert_both_models_are_right()


@pytest.mark.parametrize("hides", [False, True])
@pytest.mark.parametrize(("owner", "stage"), [(compiler, "compile"), (Packing, "fill")])
def test_a_write_while_it_is_prepared_poisons_nothing(path, large, owner, stage, hides):
    interpreter, real = depute.Interpreter(path), getattr(owner, stage)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, stage, lambda *a: overwrite(path, hides=hides) or real(*a))
        if hides:
            interpreter.allocate_tensors()
        else:
            with pytest.raises(depute.ModelError, match="written to"):
                interpreter.allocate_tensors()
    assert path.read_bytes() == NEW
    assert_both_models_are_right()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux")
def test_a_mapped_file_is_closed_with_its_last_user(path, large):
    def holders():
        links = (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
        return [*links].count(os.path.realpath(path))

    content = file.content_of(path)
    assert holders()
    del content
    assert not holders()
