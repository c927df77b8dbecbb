"""Base classes for the delegates that open a device or another runtime at their first use."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from depute.model import Node
from depute.runtime.delegate import Arrays, Call, Delegate, Partition


class SessionDelegate(Delegate):
    """Hands its work to a session. That opens late, so an interpreter can fall back if it fails."""

    def __getstate__(self) -> dict[str, Any]:
        """An unpickled delegate opens a session of its own."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def refusal(self, node: Node) -> str | None:
        return self._session.refusal(node)

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        return self._session.prepare(partition, inputs, outputs)

    def close(self) -> None:
        session = vars(self).pop("_session", None)
        if session and hasattr(session, "close"):
            session.close()

    @cached_property
    def _session(self) -> Any:
        raise NotImplementedError


class DriverDelegate(SessionDelegate):
    """Its session answers for a whole graph at once."""

    def refusal(self, node: Node) -> str | None:
        return self.refusals([node])[0]

    def refusals(self, nodes: Sequence[Node]) -> Sequence[str | None]:
        return self._session.refusals(nodes)
