"""Which delegate is enough for a model: what `check`, `bench` and `tune` compute."""

from depute.choose.benchmark import bench
from depute.choose.checking import check
from depute.choose.page import to_html
from depute.choose.results import BenchResult, CheckResult, Measurement, Report, TuneResult
from depute.choose.tuning import tune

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
