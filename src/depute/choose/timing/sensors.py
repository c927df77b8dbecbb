"""Temperature and clock speed, where Linux or Android offers them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys")

# A sensor that is off, or is no thermometer, reads outside of this.
_COLDEST, _HOTTEST = 1, 150


class Sensors:
    def __init__(self) -> None:
        # Reading a disk's or a battery's sensor can be slow, and they are not what gets hot.
        chips = ("coretemp", "k10temp", "zenpower", "amdgpu", "i915", "xe", "nouveau")
        monitors = (m for m in _found("class/hwmon/*") if _text(m / "name") in chips)
        self._thermometers = _found("class/thermal/thermal_zone*/temp")
        self._thermometers += [path for m in monitors for path in m.glob("temp*_input")]
        self._clocks = _found("devices/system/cpu/cpufreq/policy*/scaling_cur_freq")

    def celsius(self) -> float | None:
        return hottest(_thousandths(self._thermometers))

    def megahertz(self) -> float | None:
        """Returns the clock of the fastest core, which is one that has work."""
        return max(_thousandths(self._clocks), default=None)


def hottest(readings: Iterable[float]) -> float | None:
    return max((each for each in readings if _COLDEST <= each <= _HOTTEST), default=None)


def _found(pattern: str) -> list[Path]:
    with suppress(OSError):
        return sorted(ROOT.glob(pattern))
    return []


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return path.read_text().strip()
    return ""


def _thousandths(paths: list[Path]) -> list[float]:
    return [int(text) / 1000 for text in map(_text, paths) if text.isdecimal()]
