import pytest

from tests.stand_ins import coreml


@pytest.fixture
def core_ml(monkeypatch):
    coreml.install(monkeypatch)
