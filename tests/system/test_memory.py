"""These hold on every system. `test_wine.py` runs them on Windows' Python too."""

import re
from pathlib import Path

import pytest

from depute.ops.memory import OverLimit, check_room
from depute.system import memory
from tests.system import programs


def test_the_default_limit_is_the_machines_memory(monkeypatch):
    monkeypatch.delenv("DEPUTE_MAX_MEMORY", raising=False)
    if not (report := Path("/proc/meminfo")).exists():  # Wine shows it too
        pytest.skip("only Linux's own figure is known to be right")
    total = int(re.search(r"MemTotal: *(\d+)", report.read_text())[1]) << 10
    check_room(int(total * 0.99))
    with pytest.raises(OverLimit, match="DEPUTE_MAX_MEMORY"):
        check_room(int(total * 1.01))


@pytest.mark.slow
def test_the_peak_is_the_childs_own_and_outlasts_the_memory():
    held, size = b"1" * (400 << 20), 100 << 20
    with programs.start() as child:
        peak = "__import__('depute.system.memory').system.memory.peak()"
        before = int(programs.ask(child, peak))
        assert programs.ask(child, f"len(b'1' * {size})") == str(size)
        assert 0.9 * size < int(programs.ask(child, peak)) - before < 1.1 * size
    assert before < len(held) < memory.peak()
