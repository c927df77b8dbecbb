"""Other processes, and virtual environments for the slow tests."""

import subprocess
import sys

from tests.support.peer import ROOT


def python(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)


def call(*command, cwd=ROOT):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def uv(*arguments):
    return call(sys.executable, "-m", "uv", *arguments)


def environment(folder, *requirements):
    """The `bin` folder of a new environment that has these, and nothing else."""
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, *requirements)
    return folder / "bin"
