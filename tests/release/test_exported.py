"""An app that was written against an exported library builds and runs against today's."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.release.runs import Depute
from tests.support.environments import call
from tests.support.graphs import Graph, grid


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux's cc")
def test_a_c_app(tmp_path):
    g, depute = Graph("INT8"), Depute(tmp_path)
    g.add("RELU", x := g.input([1, 4], quantization=grid(0.5, 1), name="x"), like=x)
    depute.save("relu.tflite", g.content(signature="main"))
    depute("export relu.tflite --to c --name alone -o . --no-check")
    depute("export relu.tflite --to delegate --name plug -o . --no-check")
    app, libraries = Path(__file__).parent / "apps" / "c_app.c", ("libalone.a", "libplug.so")
    call("cc", "-Wall", "-Werror", "-I.", app, *libraries, "-Wl,-rpath,.", "-pthread", cwd=tmp_path)
    call("./a.out", cwd=tmp_path)
