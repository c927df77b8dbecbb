"""Reads what `benchmark_model` prints."""

import re
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

_NUMBER = r"[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?"
_TIMINGS = re.compile(
    rf"Inference timings in us: Init: ({_NUMBER}), First inference: ({_NUMBER}), .*"
    rf"Inference \(avg\): ({_NUMBER})"
)
_PERCENTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}
_MOST_TIMES = 512


@dataclass(frozen=True)
class Timings:
    start_up_ms: float
    first_run_ms: float
    runs: int
    # Made to fit its summary, since it prints no single runs.
    ms: np.ndarray
    peak_memory_bytes: int | None


def timings(text: str) -> Timings | None:
    if not (found := _TIMINGS.search(text)):
        return None
    start_up, first_run, mean = (float(us) / 1e3 for us in found.groups())
    # The last summary is that of the timed runs, and the one before it that of the warm-up.
    summary = ["", *re.findall(r"\bcount=.*", text[: found.start()])][-1]
    figures = {name: float(n) for name, n in re.findall(rf"(\w+)=({_NUMBER})", summary)}
    runs = max(int(figures.get("count", 1)), 1)
    memory = re.search(rf"peak memory footprint \(MB\)[^:\n]*: ({_NUMBER})", text)
    peak = round(float(memory[1]) * 2**20) if memory else None
    ms = np.maximum(_spread(figures, mean, min(runs, _MOST_TIMES)), 1e-3)  # it counts in us
    return Timings(start_up, first_run, runs, ms, peak)


def _spread(us: dict[str, float], mean_ms: float, count: int) -> np.ndarray:
    """Makes up run times that fit the summary, shuffled so that any batch is like the whole."""
    shares = np.random.default_rng(0).permutation((np.arange(count) + 0.5) / count)
    if us.keys() >= _PERCENTILES.keys():
        return np.interp(
            shares, [*_PERCENTILES.values()], [us[name] / 1e3 for name in _PERCENTILES]
        )
    if us.get("std"):  # older builds print no percentiles
        normal = NormalDist(mean_ms, us["std"] / 1e3)
        low, high = us.get("min", 0) / 1e3, us.get("max", np.inf) / 1e3
        return np.clip([*map(normal.inv_cdf, shares)], low, high)
    return np.full(count, mean_ms)


def nodes_taken(text: str, kernel: str) -> tuple[int, int] | None:
    """Returns how many nodes the delegate took, and the total. `kernel` is part of its name."""
    replaced = re.findall(r"Replacing (\d+) out of (\d+) node\(s\) with delegate \((.*?)\)", text)
    own = [(int(some), int(total)) for some, total, name in replaced if kernel in name.lower()]
    return (sum(some for some, _ in own), sum(total for _, total in own)) if own else None


def has_failed(text: str) -> bool:
    """Reads failure from the text, since adb passes on no exit status before Android 7."""
    return "Benchmarking failed." in text


def is_whole(text: str) -> bool:
    return "will be completely executed by the delegate" in text


def is_unused(text: str) -> bool:
    """Whether the delegate was skipped. `benchmark_model` then times the CPU, and succeeds."""
    return bool(re.search("will not be executed by|acceleration is unsupported", text))


def why_external_is_unused(text: str) -> str | None:
    """Only success is sure to be logged: a library that does not load is passed over in silence."""
    if re.search(r"pplied EXTERNAL delegate, and the model graph will be (complete|partial)", text):
        return None
    if "EXTERNAL delegate is explicitly applied" in text:
        return "it declined the model, and `adb logcat -d -s depute` says why"
    return "benchmark_model did not load it: that takes a recent 64-bit build"


def errors(text: str) -> str:
    lines = re.findall(r"^(?:ERROR: )+(.*\S)", text, re.MULTILINE)
    return " ".join(line for line in lines if line != "Benchmarking failed.")[-300:]
