import subprocess
import sys

import pytest

from tests.support.environments import python


def shim(folder, *arguments):
    command = [sys.executable, "-Wignore::FutureWarning", "-m", "depute.shim", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def script(folder, text, *arguments):
    (folder / "program.py").write_text(text)
    done = shim(folder, "program.py", *arguments)
    assert done.stderr == ""
    return done.stdout.split()


def test_every_way_to_import_it(tmp_path):
    program = """
import sys, depute
import tflite_runtime.interpreter as a
from tflite_runtime import interpreter as b
from ai_edge_litert import interpreter as c
import tensorflow as tf
import tensorflow.lite as d
from tensorflow.lite.python import interpreter as e
print({m.Interpreter for m in (a, b, c, d, e, tf.lite)} == {depute.Interpreter})
print(tf.lite.experimental.OpResolverType.AUTO.name, hasattr(tf, "keras"), __name__, *sys.argv)
"""
    shown = script(tmp_path, program, "--help")
    assert shown == ["True", "AUTO", "False", "__main__", "program.py", "--help"]


def test_an_installed_tensorflow_keeps_all_but_its_interpreter(tmp_path):
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow/__init__.py").write_text("from . import lite\nkeras = 'real'")
    (tmp_path / "tensorflow/lite.py").write_text(
        "Interpreter = TFLiteConverter = 'real'\nclass experimental: load_delegate = 'real'"
    )
    program = """
import tensorflow as tf
print(tf.keras, tf.lite.TFLiteConverter, tf.lite.Interpreter.__module__)
print(tf.lite.experimental.load_delegate.__module__)
"""
    assert script(tmp_path, program) == ["real", "real", *["depute"] * 2]


def test_installing_after_litert_was_imported():
    pytest.importorskip("ai_edge_litert")
    done = python(
        "import ai_edge_litert.interpreter as litert, depute; depute.shim.install()\n"
        "from ai_edge_litert import schema_py_generated\n"
        "print(litert.Interpreter is depute.Interpreter)"
    )
    assert done.stdout == "True\n"


def test_a_spawned_child_gets_it_too(tmp_path):
    program = """
import multiprocessing
from tflite_runtime.interpreter import Interpreter
def where():
    return Interpreter.__module__
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply_async(where).get(60))
"""
    assert script(tmp_path, program) == ["depute"]


def test_a_module_and_its_exit_status(tmp_path):
    (tmp_path / "tool.py").write_text("import sys, tflite_runtime; sys.exit(int(sys.argv[1]))")
    assert shim(tmp_path, "-m", "tool", "7").returncode == 7


@pytest.mark.parametrize("arguments", [[], ["gone.py"], ["-m", "gone"]])
def test_bad_arguments(tmp_path, arguments):
    done = shim(tmp_path, *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
