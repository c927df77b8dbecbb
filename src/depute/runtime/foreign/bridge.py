"""What the delegates that wrap another runtime share: importing it, asking it and letting go."""

import ctypes
import importlib
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

from depute.errors import require_installed
from depute.model import Node

_TELEMETRY = "openvino_telemetry"
_importing = threading.Lock()


class Unfit(RuntimeError):
    """The other runtime works, but cannot take one of the nodes that it was shown."""


def import_quietly(name: str, requirement: str) -> ModuleType:
    """Importing OpenVINO reports to Intel, unless it finds no telemetry package to do it with.

    Hiding that package works with every release of it, which its opt-out variable does not.
    LiteRT needs this too, since on Windows it imports OpenVINO.
    """
    with _importing, warnings.catch_warnings(), hidden([_TELEMETRY]):
        warnings.simplefilter("ignore")
        require_installed(requirement)
        return importlib.import_module(name)


@contextmanager
def hidden(names: Sequence[str]) -> Iterator[None]:
    """Makes importing these modules fail for the time being."""
    before = {name: sys.modules[name] for name in names if name in sys.modules}
    sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in names:
            del sys.modules[name]
        sys.modules.update(before)


def ask(
    nodes: Sequence[Node], trial: Callable[[Sequence[Node]], Collection[Node]], declined: str
) -> dict[Node, str]:
    """Why each node is refused. `trial` returns those that are taken, or raises `Unfit`.

    One unfit node spoils a whole trial, so the halves are then tried apart.
    """
    try:
        taken = trial(nodes) if nodes else ()
        return {node: declined for node in nodes if node not in taken}
    except Unfit as error:
        if len(nodes) == 1:
            return {nodes[0]: str(error)}
    half = len(nodes) // 2
    return ask(nodes[:half], trial, declined) | ask(nodes[half:], trial, declined)


def release_with(owner: object, release: Callable[[], object]) -> None:
    """Calls `release` once the owner is collected, and keeps what it refers to alive until then.

    A forked child keeps that for ever: freeing it would wait for threads that are not there.
    """
    process = os.getpid()

    def end() -> None:
        if os.getpid() == process:
            release()
        else:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(release))

    weakref.finalize(owner, end)
