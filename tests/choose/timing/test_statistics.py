"""On made-up timings, whose truth is known."""

import numpy as np
import pytest

from depute.choose.timing import heat, sensors
from depute.choose.timing.latency import Round, latency


def rounds(medians, seed=0, **readings):
    """One for each quarter of a second. A reading is a function of the round's number."""
    rng = np.random.default_rng(seed)
    return [
        Round(
            i / 4,
            0.25,
            20,
            median * rng.lognormal(0, 0.03, 20),
            **{name: read(i) for name, read in readings.items()},
        )
        for i, median in enumerate(medians)
    ]


def test_the_intervals_cover_the_true_percentiles():
    rng, truth, covered = np.random.default_rng(0), -np.log([0.5, 0.1, 0.01]), []
    for _ in range(100):
        found = latency([Round(0, 1, 1000, rng.exponential(1, 1000))])
        pairs = zip((found.median, found.p90, found.p99), truth, strict=True)
        covered.append([each.low_ms <= value <= each.high_ms for each, value in pairs])
        assert found.median.high_ms - found.median.low_ms < 0.3
    assert (np.mean(covered, axis=0) >= 0.92).all()


def test_bursts_widen_the_interval():
    times = np.repeat([1, 1.5] * 5, 100) * np.random.default_rng(0).lognormal(0, 0.2, 1000)
    bursty = latency([Round(0, 1, 1000, times)]).median
    mixed = latency([Round(0, 1, 1000, np.random.default_rng(0).permutation(times))]).median
    assert bursty.high_ms - bursty.low_ms > 3 * (mixed.high_ms - mixed.low_ms)


def test_few_runs_do_not_bound_the_tail():
    found = latency([Round(0, 1, 50, np.arange(1.0, 51))])
    assert found.median.ms == 25.5 and found.median.high_ms and found.p99.high_ms is None


STEP, SMALL_STEP = [10] * 30 + [16] * 50, [10] * 30 + [12] * 50


@pytest.mark.parametrize(
    ("medians", "readings", "verdict"),
    [
        ([10] * 80, {}, "steady"),
        (STEP, {}, "throttling"),
        ([*np.linspace(10, 20, 80)], {}, "throttling"),
        ([10] * 30 + [30] * 20 + [10] * 30, {}, "noise"),
        ([10] * 60 + [30, 30, 10] * 7, {}, "noise"),
        (STEP, dict(waited=lambda i: 0.1 * (i >= 30)), "noise"),
        (SMALL_STEP, {}, "noise"),
        (SMALL_STEP, dict(celsius=lambda i: 40 + i / 2), "throttling"),
        (
            [10] * 60 + [30, 30, 10] * 7,
            dict(megahertz=lambda i: 900 if i > 60 else 2800),
            "throttling",
        ),
        ([10, 10, 50], {}, "too short"),
    ],
)
def test_throttling_is_told_from_noise(medians, readings, verdict):
    assert heat.sustained(rounds(medians, **readings)).verdict == verdict


def test_cold_and_hot():
    run = heat.sustained(rounds(STEP, celsius=lambda i: 40 if i < 30 else 85))
    assert (run.cold.median.ms, run.hot.median.ms) == pytest.approx((10, 16), rel=0.02)
    assert run.explanation.endswith("40 to 85 °C") and len(run.timeline) == 80


def test_the_sensors(tmp_path, monkeypatch):
    """The files and units are those of the kernel's sysfs documentation."""
    monkeypatch.setattr(sensors, "ROOT", tmp_path)
    assert (sensors.Sensors().celsius(), sensors.Sensors().megahertz()) == (None, None)
    for name, text in {
        "class/thermal/thermal_zone0/temp": "45000",
        "class/thermal/thermal_zone1/temp": "-273000",
        "class/thermal/thermal_zone2/temp": "900000",
        "class/thermal/thermal_zone3/temp/unreadable": "",
        "class/hwmon/hwmon0/name": "k10temp",
        "class/hwmon/hwmon0/temp1_input": "61500",
        "class/hwmon/hwmon1/name": "nvme",
        "class/hwmon/hwmon1/temp1_input": "70000",
        "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "600000",
        "devices/system/cpu/cpufreq/policy4/scaling_cur_freq": "2400000",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (sensors.Sensors().celsius(), sensors.Sensors().megahertz()) == (61.5, 2400)
