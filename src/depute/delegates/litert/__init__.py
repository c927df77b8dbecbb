"""LiteRT's own delegates, through `ai-edge-litert`: XNNPACK, and the libraries of vendors."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from depute.runtime.session import DriverDelegate

if TYPE_CHECKING:
    from depute.delegates.litert.bridge import Bridge


class _Bridged(DriverDelegate):
    """LiteRT is imported at the first use, so that an interpreter can fall back without it."""

    @property
    def device(self) -> str:
        return self._session.description

    def close(self) -> None:
        """A vendor's library stays loaded, for the next interpreter."""
        if bridge := vars(self).get("_session"):
            bridge.forget_trial()


class Xnnpack(_Bridged):
    """Runs on the CPU with XNNPACK, as LiteRT does by default. Needs the extra `litert`."""

    name = "xnnpack"
    precision = "float32"
    runs_on_cpu = is_software = True

    @cached_property
    def _session(self) -> "Bridge":
        from depute.delegates.litert.bridge import Bridge

        return Bridge(None)


class External(_Bridged):
    """Runs on a vendor's LiteRT delegate. `depute.load_delegate` makes one.

    Args:
        library: The name or path of the shared library.
        options: The library's own options. Keys and values are passed as text.
    """

    def __init__(self, library: str | os.PathLike, options: Mapping[Any, Any]) -> None:
        self._library = os.fsdecode(library)
        self._options = {str(key): str(value) for key, value in options.items()}
        self.name = os.path.basename(self._library)
        _ = self._session  # programs expect the error here

    @cached_property
    def _session(self) -> "Bridge":
        from depute.delegates.litert.bridge import Bridge
        from depute.delegates.litert.plugin import Plugin

        return Bridge(Plugin(self._library, self._options))
