"""Runs the examples in the README and the manual, on the published models that they name."""

import re
import shlex
from importlib.util import find_spec

import pytest

from depute.cli import main
from tests.stand_ins.nnapi.control import StandIn
from tests.support.android import write, zipped
from tests.support.bundles import litertlm
from tests.support.gpus import gpu
from tests.support.peer import ROOT, published
from tests.support.transformers import Transformer
from tools import operators_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = "blocks.md", "choosing.md", "llm.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("depute ")]


@pytest.fixture
def among_models(tmp_path, monkeypatch, choices, hurried):
    for path in [*published("").glob("*.tflite"), *published("inputs").iterdir()]:
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "photos").mkdir()
    for name in ("cat.bmp", "parrot.jpg"):
        (tmp_path / "photos" / name).symlink_to(tmp_path / name)
    monkeypatch.chdir(tmp_path)


def add_language_model(example, folder):
    """A tiny random one, where the example names it."""
    if "model.litertlm" in example:
        litertlm(folder, Transformer(cache_length=256))


def add_app(folder):
    """A tiny one, in each form that the examples name."""
    pytest.importorskip("tree_sitter_kotlin")
    parts = {"base.apk": zipped({"a.pte": ""}), "split_config.arm64_v8a.apk": zipped({})}
    code = {"LlamaDemo/Main.kt": "import org.pytorch.executorch.Module"}
    write(folder, parts | code | {"executorch/runtime/executor/method.cpp": ""})


def case(value, name, is_slow):
    return pytest.param(value, id=name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(
    "page",
    [case(p, p.name, p.name in SLOW_PAGES) for p in PAGES if blocks(p, "python")],
)
def test_python(page, among_models, forget_registrations, capsys, monkeypatch, tmp_path):
    """A page is one program. The comment after a `print` is what it prints."""
    if page.name == "gpu.md":
        gpu("vulkan-fp16")
    extra = {"metal.md": "mlx", "openvino.md": "openvino"}.get(page.name)
    if extra and not find_spec(extra):  # importing OpenVINO here would report to Intel
        pytest.skip(f"{extra} is not installed")
    if page.name == "nnapi.md":
        monkeypatch.setenv("DEPUTE_NNAPI_LIBRARY", str(StandIn(31).path))
    program = "\n".join(blocks(page, "python"))
    add_language_model(program, tmp_path)
    exec(compile(program, page.name, "exec"), {"__name__": "__main__"})
    printed = capsys.readouterr().out.splitlines()
    for promised in re.findall(r"^ *print\(.*\)  # (.*)$", program, re.MULTILINE):
        assert promised in printed


@pytest.mark.parametrize(
    "arguments",
    [
        case(c, " ".join(c), c[0] in ("check", "bench", "tune", "chat", "export"))
        for p in PAGES
        for c in commands(p)
    ],
)
def test_command(arguments, among_models, tmp_path):
    add_language_model(arguments, tmp_path)
    if arguments[0] == "trace":
        add_app(tmp_path)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_operators_is_current():
    assert operators_page.PAGE.read_text() == operators_page.page()
