import gc

import pytest

from tests.stand_ins.nnapi.control import StandIn


@pytest.fixture
def android(monkeypatch):
    """Puts the stand-in of an API level in NNAPI's place. No test may break a rule, or leak."""
    used = []

    def install(level=31):
        used.append(StandIn(level))
        monkeypatch.setenv("DEPUTE_NNAPI_LIBRARY", str(used[-1].path))
        return used[-1]

    yield install
    for stand_in in used:
        if stand_in.live_objects:
            gc.collect()
        assert (stand_in.violations, stand_in.live_objects) == ([], 0)
