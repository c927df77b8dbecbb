"""A phone's temperature and clock speed."""

import re

from depute.choose.phone.adb import Adb
from depute.choose.timing.sensors import Sensors, hottest

# Of android.os.Temperature: the CPU, GPU, skin and NPU. Some others hold volts or percentages.
_KINDS = "0", "1", "3", "9"


class PhoneSensors(Sensors):
    def __init__(self, adb: Adb) -> None:
        self._adb = adb
        ways = self._thermal_service, self._thermal_zones, self._battery
        self._thermometer = next((read for read in ways if read()), lambda: None)

    def celsius(self) -> float | None:
        return self._thermometer()

    def megahertz(self) -> float | None:
        clocks = self._adb.read("cat /sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq")
        return max(_thousandths(clocks), default=None)

    def _thermal_service(self) -> float | None:
        """Reads Android 10's thermal service. Its earlier sections hold old readings."""
        current = self._adb.read("dumpsys thermalservice").partition("Current temperatures")[2]
        readings = re.findall(r"Temperature\{mValue=([0-9]+(?:\.[0-9]+)?), mType=(\d+)", current)
        return hottest(float(value) for value, kind in readings if kind in _KINDS)

    def _thermal_zones(self) -> float | None:
        return hottest(_thousandths(self._adb.read("cat /sys/class/thermal/thermal_zone*/temp")))

    def _battery(self) -> float | None:
        tenths = re.findall(r"^ *temperature: (\d+)", self._adb.read("dumpsys battery"), re.M)
        return hottest(int(each) / 10 for each in tenths)


def _thousandths(text: str) -> list[float]:
    return [int(line) / 1000 for line in text.splitlines() if line.strip().isdecimal()]
