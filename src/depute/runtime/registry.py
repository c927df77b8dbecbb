"""Finds delegates by name. Each is imported only when it is asked for."""

from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

from depute.runtime.delegate import Delegate

GROUP = "depute.delegates"

# These two are entry points like any other. They are repeated here because every interpreter
# needs them, even in a frozen app that has no package metadata, and a search takes milliseconds.
BUILT_IN = {
    "simd": "depute.delegates.simd:Simd",
    "reference": "depute.runtime.reference:Reference",
}


def installed() -> dict[str, EntryPoint]:
    others = {entry.name: entry for entry in entry_points(group=GROUP)}
    ours = {name: EntryPoint(name, target, GROUP) for name, target in BUILT_IN.items()}
    return ours | {name: others[name] for name in sorted(others) if name not in ours}


def factory(name: str) -> Callable[[], Delegate]:
    """What makes the delegate. Calling it may fail; an unknown name fails here."""
    entry = EntryPoint(name, BUILT_IN[name], GROUP) if name in BUILT_IN else installed().get(name)
    if entry is None:
        raise ValueError(f"unknown delegate {name!r}: choose from auto, {', '.join(installed())}")
    return lambda: entry.load()()
