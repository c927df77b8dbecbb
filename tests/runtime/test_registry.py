from importlib.metadata import entry_points

import pytest

from depute.runtime.delegation import registry
from depute.runtime.delegation.availability import survey
from tests.support.delegates import line
from tests.support.graphs import owners
from tests.support.plugins import install


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    install(tmp_path, picky="tests.support.delegates:Picky", npu="missing_sdk.npu:Npu")
    monkeypatch.syspath_prepend(tmp_path)


def test_the_built_in_delegates_are_entry_points():
    declared = {
        entry.name: (entry.module, entry.attr) for entry in entry_points(group=registry.GROUP)
    }
    assert registry.BUILT_IN.items() <= declared.items()


def test_another_packages_delegate_is_found_by_name(plugins):
    assert owners(line(2).open(delegates="picky")) == ["picky"] * 2


def test_one_that_cannot_be_imported_falls_back_and_says_why(plugins):
    with pytest.warns(RuntimeWarning, match="'npu'.*missing_sdk"):
        assert owners(line(1).open(delegates="npu")) == ["simd"]
    found = {entry.name: entry for entry in survey()}
    assert found["simd"].available and found["picky"].available and not found["npu"].available
    assert "install the package that has missing_sdk" in found["npu"].reason


@pytest.mark.parametrize("delegates", ["smid", ["reference", "smid"]])
def test_an_unknown_name_lists_the_known_ones(delegates):
    with pytest.raises(ValueError, match=r"unknown delegate 'smid'.*simd, reference"):
        line(1).open(delegates=delegates)
