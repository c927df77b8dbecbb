"""These hold on every system. `test_wine.py` runs them on Windows' Python too."""

import json
import time
from pathlib import Path

import pytest

import depute
from depute.system import machine
from tests.support.delegates import line
from tests.support.graphs import assert_identical
from tests.support.plugins import Sound
from tests.system.programs import at_a_terminal, press_ctrl_c

pytestmark = pytest.mark.slow


def interrupted(function, *arguments):
    program = f"import sys, {__name__} as tests; tests.{function.__name__}(*sys.argv[1:])"
    return at_a_terminal("-c", program, *arguments).stdout


def run_until_interrupted():
    from tests.delegates.simd.test_threads import heavy

    machine.usable_cores, g = lambda: 2, heavy()
    interpreter = g.open(num_threads=2, strict=True)
    wanted = g.run(interpreter)
    press_ctrl_c(lambda: True)
    with pytest.raises(KeyboardInterrupt):
        while True:
            interpreter.invoke()
    assert_identical(g.run(interpreter), wanted)
    print("it runs again")


def test_during_a_run_on_two_threads():
    assert interrupted(run_until_interrupted) == "it runs again\n"


def bench_a_delegate_that_hangs(mark):
    class Stuck(Sound):
        name = "stuck"

        def after(self, *_):
            Path(mark).touch()
            time.sleep(3600)

    press_ctrl_c(Path(mark).exists)
    result = depute.bench(line(2).content(), delegates=Stuck(), timeout="1h")
    print(json.dumps([result.interrupted, [each.rejected for each in result.measurements]]))


def test_during_a_trial(tmp_path):
    """It does not wait for the deadline, and does not blame the delegate."""
    assert json.loads(interrupted(bench_a_delegate_that_hangs, tmp_path / "mark")) == [True, []]
