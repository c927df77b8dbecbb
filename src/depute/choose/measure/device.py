"""Where `bench` and `tune` run: on this machine, or on a phone."""

import os
from contextlib import AbstractContextManager, nullcontext

from depute.choose.phone.trials import on_phone
from depute.choose.trial.trials import Progress, Trials
from depute.choose.units import Duration
from depute.choose.workload import Workload
from depute.errors import InputError


def open_device(
    adb: bool | str,
    binary: str | os.PathLike | None,
    work: Workload,
    tolerance: float | None,
    timeout: Duration | None,
    progress: Progress | None,
) -> AbstractContextManager[Trials]:
    """Returns the trials for a device. `adb` is a phone's serial, or True for the only phone."""
    if adb:
        return on_phone(None if adb is True else adb, binary, work, tolerance, timeout, progress)
    if binary is not None:
        raise InputError("--benchmark-binary is for a phone, and needs --adb")
    return nullcontext(Trials(work, tolerance, timeout, progress))
