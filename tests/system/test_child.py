"""These hold on every system. `test_wine.py` runs them on Windows' Python too."""

import os
import subprocess
import sys
import time
from contextlib import closing
from fractions import Fraction

import pytest

from depute.system.child import Child, ChildCrashed, ChildTimedOut
from tests.system import served


@pytest.fixture
def child():
    with closing(Child(served.__name__)) as child:
        yield child


def test_a_result_or_an_error_comes_back_from_one_process(child):
    first = child.call(60, os.getpid)
    assert child.call(60, int, "ff", base=16) == 255
    with pytest.raises(ValueError, match="converted ZeroDivisionError"):
        child.call(60, divmod, 1, 0)
    with pytest.raises(ValueError, match="converted TypeError"):  # it cannot be pickled
        child.call(60, memoryview, b"")
    assert child.call(60, os.getpid) == first != os.getpid()


@pytest.mark.slow
def test_it_starts_again_after_a_crash_a_timeout_or_an_abandoned_call(child):
    with pytest.raises(ChildCrashed, match="exit status 1"):
        child.call(60, os._exit, 1)
    with pytest.raises(ChildTimedOut):
        child.call(0.1, time.sleep, 600)
    child.submit(60, abs, -1)
    assert child.call(60, abs, -2) == 2


@pytest.mark.slow
def test_each_stage_gets_the_whole_timeout():
    stages = []
    with closing(Child(served.__name__, on_stage=stages.append)) as child:
        child.call(3, served.sleep_in_stages, "abcdefgh", 0.5)
    assert stages == [*"abcdefgh"]


def test_an_answer_may_hold_only_the_given_classes():
    with closing(Child(served.__name__, classes=[ValueError])) as child:
        assert child.call(60, dict, a=[1.5, b"", None]) == {"a": [1.5, b"", None]}
        with pytest.raises(ValueError, match="converted"):
            child.call(60, divmod, 1, 0)
        with pytest.raises(ChildCrashed):
            child.call(60, Fraction, 1, 3)


if sys.platform == "linux":

    @pytest.mark.slow
    @pytest.mark.filterwarnings("ignore")
    def test_a_fork_gets_a_child_of_its_own(child):
        first = child.call(60, os.getpid)
        if not (fork := os.fork()):
            is_own = False
            try:
                is_own = child.call(60, os.getppid) == os.getpid()
                child.close()
            finally:
                os._exit(not is_own)
        assert os.waitpid(fork, 0)[1] == 0
        assert child.call(60, os.getpid) == first

    @pytest.mark.slow
    def test_mypy_checks_a_call(tmp_path):
        pytest.importorskip("mypy")
        (program := tmp_path / "program.py").write_text(
            "from depute.system.child import Child\n"
            "def twice(text: str) -> str: return text * 2\n"
            "right: str = Child('m').call(1, twice, 'a')\n"
            "Child('m').call(1, twice, 5)\n"
            "wrong: int = Child('m').call(1, twice, 'a')\n"
        )
        command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        assert [line.split(":")[1] for line in lines if ": error:" in line] == ["4", "5"]
