"""A release's tuned choices are still used, and its trace reports still hold."""

import json
import shutil
from pathlib import Path

import pytest

from tests.release import choices, runs

STORED = Path(__file__).parent / "stored/6fd4d05"
# Sentences, whose wording may change, and the version.
FREE = {"what", "reason", "title", "note", "cause", "advice", "warnings", "depute_version"}


@pytest.mark.slow
@pytest.mark.parametrize("machine", choices.MACHINES)
def test_auto_finds_and_uses_a_choice(machine, tmp_path):
    shutil.copytree(STORED / "choices", tmp_path / "choices")
    code = f"from tests.release.choices import use; use({machine!r}, 'choices/model.tflite')"
    assert runs.Depute(tmp_path).python("-W", "error", "-c", code).split() == ["sound", "2"]


def holds(stored, today, key=None):
    """Whether all that was said is still said. More may be."""
    if type(stored) is not type(today):
        return stored is None  # what was not known may be now
    if isinstance(stored, dict):
        return all(name in today and holds(stored[name], today[name], name) for name in stored)
    if isinstance(stored, list):
        return all(any(holds(each, other, key) for other in today) for each in stored)
    return key in FREE or stored == today


@pytest.mark.slow
def test_what_reads_a_stored_trace_reads_a_new_one(tmp_path):
    """depute does not open its reports. People's programs do."""
    stored = json.loads((STORED / "trace/report.json").read_text())
    (today,) = runs.trace(runs.Depute(tmp_path))
    assert [key for key in stored if not holds(stored[key], today.get(key), key)] == []


def test_a_report_may_gain_facts_and_lose_none():
    stored = dict(note="a", loads=[dict(line=3)])
    assert holds(stored, dict(note="b", new=1, loads=[dict(line=1), dict(line=3, new=1)]))
    for today in (dict(loads=[dict(line=3)]), stored | dict(loads=[dict(line=4)])):
        assert not holds(stored, today)
