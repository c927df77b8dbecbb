"""How much memory a model may ask for. A few bytes of a file can describe any amount."""

import os
import re
import sys
from functools import cache

from depute.errors import PrepareError
from depute.system import memory

_UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}


class OverLimit(PrepareError):
    """Another delegate would need as much, so this is not a delegate's failure."""


def check_room(size: int) -> None:
    if size > (most := _limit(os.environ.get("DEPUTE_MAX_MEMORY", ""))):
        raise OverLimit(
            f"it needs {size:,} bytes of memory, and the limit is {most:,} (DEPUTE_MAX_MEMORY)"
        )


@cache
def _limit(setting: str) -> int:
    if setting:
        match = re.fullmatch(r"(\d+(?:\.\d*)?) *([KMGT]?)I?B?", setting.strip().upper())
        if not match:
            raise PrepareError(f"DEPUTE_MAX_MEMORY is {setting!r}: give a size such as 512M or 4G")
        return int(float(match[1]) * 2 ** _UNITS[match[2]])
    return memory.physical() or sys.maxsize
