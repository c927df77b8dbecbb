"""The package as users get it: outside the checkout, and with no LiteRT."""

import shutil
import subprocess
import zipfile

import pytest

from tests.support.environments import call, environment, uv
from tests.support.peer import ROOT, published

pytestmark = pytest.mark.slow


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder)
    (path,) = folder.glob("*-py3-none-any.whl")
    data = "py.typed", "delegates/simd/codegen/driver.ll", "delegates/gpu/functions.wgsl"
    data += "html/style.css", "html/script.js"
    data += tuple(f"trace/engines/{p.name}" for p in ROOT.glob("src/depute/trace/engines/*.toml"))
    assert {f"depute/{name}" for name in data} <= {*zipfile.ZipFile(path).namelist()}
    return path


def git_url(folder):
    """Of a repository that holds the working tree, so that uncommitted changes count."""
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
        call("git", *arguments, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_parrot(source, tmp_path):
    model, inputs = published("mobilenet_v2_int8.tflite"), published("inputs")
    bin = environment(tmp_path / "env", source(tmp_path / "source"))
    assert "litert" not in uv("pip", "freeze", "--python", bin / "python")
    arguments = model, inputs / "parrot.jpg", "--labels", inputs / "imagenet_labels.txt"
    shown = call(bin / "depute", "run", *arguments, cwd=tmp_path)
    assert shown.splitlines()[1].endswith("macaw") and "on simd" in shown
    assert "The model says: star" in call(bin / "depute", "demo", cwd=tmp_path)
    lacking = subprocess.run([bin / "depute", "trace", "."], capture_output=True, text=True)
    assert lacking.returncode == 2 and 'pip install "dulwich' in lacking.stderr


def test_the_oldest_dependencies_that_we_allow(tmp_path):
    wanted = f"{ROOT}[export]", "pytest>=8", "ai-edge-litert>=2.4", "griffe>=2"
    bin = environment(tmp_path, "--resolution", "lowest-direct", *wanted)
    assert "numpy==1.26" in uv("pip", "freeze", "--python", bin / "python")
    suites = "tests/cli", "tests/media", "tests/ops", "tests/runtime", "tests/delegates/simd"
    old_typer = "-W", "ignore::DeprecationWarning"  # on a new Click
    selection = "-m", "not slow", "-k", "not gpu"
    call(bin / "pytest", "-q", *old_typer, *selection, *suites, "tests/test_published.py")


def test_the_oldest_dependencies_of_trace(tmp_path):
    bin = environment(tmp_path, "--resolution", "lowest-direct", f"{ROOT}[trace]", "pytest>=8")
    assert "tree-sitter==0.25.0" in uv("pip", "freeze", "--python", bin / "python")
    old_typer = "-W", "ignore::DeprecationWarning"
    call(bin / "pytest", "-q", *old_typer, "-m", "not slow", "tests/trace")
