"""The commands keep their flags and JSON fields, and the package its entry points."""

import pytest

from tests.release import fields, flags, runs
from tests.release.runs import Depute
from tests.release.sources import RELEASES, unpack
from tests.support.peer import ROOT


def test_flags():
    assert flags.breaks(flags.released(), flags.describe()) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", runs.KINDS)
def test_json_fields(kind, tmp_path):
    released = fields.released(kind)
    assert released and fields.breaks(released, runs.describe(kind, tmp_path)) == []


def test_each_released_command_with_json_is_run():
    commands = {name.split()[1][:-1] for name in flags.released() if name.endswith(": --json")}
    assert commands == {kind.split()[0] for kind in runs.KINDS}
    assert {name.partition(": ")[0] for name in fields.released()} == {*runs.KINDS}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("program.py a --b", "depute ['a', '--b']"),
        ("-m program a --b", "depute ['a', '--b']"),
        ("-h", "usage:"),
        ("--help", "usage:"),
    ],
)
def test_the_shim(words, shown, tmp_path):
    (tmp_path / "program.py").write_text(
        "import sys\n"
        "from tflite_runtime.interpreter import Interpreter\n"
        "print(Interpreter.__module__.split('.')[0], sys.argv[1:])"
    )
    assert Depute(tmp_path).python("-m", "depute.shim", *words.split()).startswith(shown)


def offered(root):
    """The names of its commands, delegates and extras."""
    text = (root / "pyproject.toml").read_text("utf-8")
    project = pytest.importorskip("tomli").loads(text)["project"]
    groups = dict(
        command=project["scripts"],
        delegate=project["entry-points"]["depute.delegates"],
        extra=project["optional-dependencies"].keys() - {"bench", "dev", "slow"},
    )
    return {f"{kind} {name}" for kind, names in groups.items() for name in names}


@pytest.mark.parametrize("commit", RELEASES)
def test_the_names_in_the_package(commit, tmp_path):
    unpack(commit, tmp_path, "pyproject.toml")
    assert offered(tmp_path) - offered(ROOT) == set()
