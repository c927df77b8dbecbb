"""A program that PyInstaller has frozen into one file."""

import json
import os

import pytest

from tests.support.delegates import line
from tests.support.environments import call, environment
from tests.support.peer import ROOT

pytestmark = pytest.mark.slow

PROGRAM = """
import json, os, sys
from importlib.util import find_spec
from types import SimpleNamespace

with open("starts", "a") as file:
    file.write("x")

import depute

path = sys.argv[1]
it = depute.Interpreter(path, num_threads=2)
it.allocate_tensors()
it.invoke()
found = dict(ran_on=[*{node.delegate for node in it.delegation.nodes}])
found["compiled"] = "llvmlite.binding" in sys.modules
if "all" in sys.argv:
    from depute.choose import to_html
    from depute.demo import model_content
    from depute.llm.template import Template
    from depute.media.source import decode_text
    from depute.ops.registry import operators
    from depute.runtime.delegation.registry import installed
    from depute.trace.engines import engines
    from depute.trace.formats import python, sandbox

    result = depute.check(path, delegates="simd")
    bundle = SimpleNamespace(template="<{{ messages[0].content }}>", affixes={}, preamble="")
    found.update(
        checked=[report.status for report in result.reports],
        has_page="<style>" in to_html(result),
        rendered=Template(bundle, "", "").render([dict(role="user", content="hi")]),
        parsed=sandbox.read(python.read, 0, "class A: ..."),
        decoded=decode_text("кошка, собака, попугай, лошадь".encode("cp1251")),
        counts=[len(operators()), len(installed()), len(engines()), len(model_content())],
        has_wgpu=bool(find_spec("wgpu")),
    )
print(json.dumps(found))
"""


def test_it_can_do_what_the_script_can(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PYINSTALLER_CONFIG_DIR", str(tmp_path / "pyinstaller"))
    monkeypatch.setenv("DEPUTE_CACHE", str(tmp_path / "cache"))
    bin = environment(tmp_path / "env", ROOT, "pyinstaller", "jinja2", "tomli", "wgpu")
    (tmp_path / "app.py").write_text(PROGRAM, "utf-8")
    call(bin / "pyinstaller", "--onefile", "--collect-all", "jinja2", "app.py", cwd=tmp_path)
    app, model = tmp_path / "dist" / "app", tmp_path / "model.tflite"
    model.write_bytes(line(2).content())

    def run(*command):
        return json.loads(call(*command, cwd=tmp_path))

    frozen, script = run(app, model, "all"), run(bin / "python", "app.py", model, "all")
    assert (frozen["ran_on"], frozen["checked"], frozen["rendered"]) == (["simd"], ["ok"], "<hi>")
    assert (frozen.pop("has_wgpu"), script.pop("has_wgpu")) == (False, True)
    assert frozen == script
    assert (tmp_path / "starts").read_text() == "xx"  # no child ran the program again

    assert run(app, model) == dict(ran_on=["simd"], compiled=False)
    os.utime(app)  # as after a new build, whose depute may differ
    assert run(app, model) == dict(ran_on=["simd"], compiled=True)
