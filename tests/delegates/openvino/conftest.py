from importlib.util import find_spec

import pytest


@pytest.fixture(autouse=True)
def _needs_openvino():
    """Not `importorskip`: a plain import of OpenVINO sends telemetry."""
    if not find_spec("openvino"):
        pytest.skip("openvino is not installed")
