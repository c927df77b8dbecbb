import pytest

from tests.support import libraries


@pytest.fixture(autouse=True)
def _one_instruction_set(monkeypatch):
    libraries.only(monkeypatch)
