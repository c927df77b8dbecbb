"""Which delegate is enough for a model: what `check`, `bench` and `tune` compute."""

from importlib import import_module
from typing import TYPE_CHECKING

from depute.choose.results import BenchResult, CheckResult, Measurement, Report, TuneResult
from depute.system import fork

if TYPE_CHECKING:
    from depute.choose.benchmark import bench
    from depute.choose.checking import check
    from depute.choose.reporting.page import to_html
    from depute.choose.tuning import tune
else:
    _MODULES = {
        "bench": "benchmark",
        "check": "checking",
        "to_html": "reporting.page",
        "tune": "tuning",
    }

    @fork.held_off
    def __getattr__(name: str) -> object:
        """Imports these when first used, since each trial's process needs none of them."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "BenchResult",
    "CheckResult",
    "Measurement",
    "Report",
    "TuneResult",
    "bench",
    "check",
    "to_html",
    "tune",
]
