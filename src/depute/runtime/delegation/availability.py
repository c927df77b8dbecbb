"""Which delegates work on this machine: what `depute delegates` shows."""

import inspect
from dataclasses import dataclass

from depute.runtime.delegation import registry
from depute.runtime.delegation.chain import create, device_of


@dataclass(frozen=True)
class Availability:
    name: str
    available: bool
    description: str | None
    # What it runs on, if the delegate has a `device` attribute.
    device: str | None
    # Why it does not work, and how to get it, in the delegate's own words.
    reason: str | None


def survey() -> list[Availability]:
    return [_try(name) for name in registry.installed()]


def _try(name: str) -> Availability:
    try:
        delegate = create(registry.factory(name))
        device = device_of(delegate)
        delegate.close()
    except Exception as error:
        return Availability(name, False, None, None, why_unavailable(error))
    description = inspect.cleandoc(type(delegate).__doc__ or "").partition("\n")[0]
    return Availability(name, True, description or None, device, None)


def why_unavailable(error: Exception) -> str:
    reason = str(error) or type(error).__name__
    if isinstance(error, ModuleNotFoundError) and error.name:
        reason += f": install the package that has {error.name.partition('.')[0]}"
    return reason
