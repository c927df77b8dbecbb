"""Makes `fork` wait for the threads that are loading a model.

A load holds locks, among them llvmlite's and those of the modules that it imports. A child has
only the thread that forked, so it would wait for ever for a lock that another one held.
"""

import logging  # noqa: F401  Its hook takes a lock that loads need, and earlier hooks run later.
import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A load may be stuck in a driver, or be waiting for the very thread that forks.
MOST_SECONDS = 60

_changed = threading.Condition()
# The identity of a thread, once for each load or fork that it is in.
_loading: list[int] = []
_forking: list[int] = []


def held_off(load: Callable[P, T]) -> Callable[P, T]:
    """A decorator: no other thread forks during a call. Calls do not wait for each other."""

    @wraps(load)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        me = threading.get_ident()
        with _changed:
            _changed.wait_for(lambda: not _forking or me in _loading or me in _forking)
            _loading.append(me)
        try:
            return load(*arguments, **named)
        finally:
            with _changed:
                _loading.remove(me)
                _changed.notify_all()

    return call


def in_each_child(function: Callable[[], None]) -> Callable[[], None]:
    """A decorator: the function is called in every forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)
    return function


def _before() -> None:
    with _changed:
        _forking.append(threading.get_ident())
        _changed.wait_for(lambda: {*_loading} <= {*_forking}, MOST_SECONDS)


def _in_the_parent() -> None:
    with _changed:
        _forking.remove(threading.get_ident())
        _changed.notify_all()


def _in_the_child() -> None:
    global _changed
    _changed = threading.Condition()
    _loading[:] = [each for each in _loading if each == threading.get_ident()]
    _forking.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=_in_the_parent, after_in_child=_in_the_child
    )
