"""What is said where coremltools cannot be used."""

import platform
import sys
from types import SimpleNamespace

import pytest

from depute.delegates.coreml import library


@pytest.mark.parametrize(
    ("system", "machine", "python", "has_wheel"),
    [
        ("darwin", "arm64", (3, 13), True),
        ("linux", "x86_64", (3, 10), True),
        ("darwin", "arm64", (3, 14), False),
        ("linux", "aarch64", (3, 12), False),
        ("win32", "AMD64", (3, 12), False),
    ],
)
def test_the_command_is_given_only_where_it_helps(system, machine, python, has_wheel, monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools", None)
    there = SimpleNamespace(platform=system, version_info=python, modules=sys.modules)
    monkeypatch.setattr(library, "sys", there)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    wanted = 'pip install "coremltools' if has_wheel else "cannot be installed here: it has wheels"
    with pytest.raises(ModuleNotFoundError, match=wanted):
        library.coremltools()


def test_one_that_pip_made_from_source(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools", SimpleNamespace(__path__=[str(tmp_path)]))
    monkeypatch.delitem(sys.modules, "coremltools.libmodelpackage", raising=False)
    with pytest.raises(ModuleNotFoundError, match="no native library here"):
        library.coremltools()
