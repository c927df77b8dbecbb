"""Asks LiteRT what a delegate takes, and runs it. Nothing runs on LiteRT's builtin kernels."""

import os
from collections.abc import Sequence

from depute import ops
from depute.delegates.litert.library import litert, skip_greeting
from depute.delegates.litert.plugin import Plugin
from depute.delegates.litert.session import Session
from depute.model import Node
from depute.runtime.delegate import Arrays, Call, Partition, alone
from depute.runtime.foreign.bridge import Unfit, ask
from depute.runtime.foreign.exportable import why_not_exportable


class Bridge:
    def __init__(self, plugin: Plugin | None) -> None:
        """With no plugin, the delegate is XNNPACK."""
        self._plugin, self._name = plugin, plugin.name if plugin else "XNNPACK"
        self.description = f"{self._name}, in LiteRT {litert().__version__}"
        # The last trial in which every node was taken. Mostly it is what gets prepared next.
        self._trial: dict[tuple, Session] = {}
        if not plugin:
            skip_greeting()

    def refusals(self, nodes: Sequence[Node]) -> list[str | None]:
        reasons = {node: reason for node in nodes if (reason := why_not_exportable(node))}
        rest = [node for node in nodes if node not in reasons]
        reasons |= ask(rest, self._try, f"{self._name} does not take it")
        return [f"{node.op}: {reasons[node]}" if node in reasons else None for node in nodes]

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        session = self._trial.pop(_key(partition), None)
        self.forget_trial()
        session = session or self._session(partition)
        if left := next((node for node in partition.nodes if node not in session.taken), None):
            raise RuntimeError(f"{self._name} accepted {left.label}, and then left it")
        return session.step(partition, inputs, outputs)

    def forget_trial(self) -> None:
        self._trial = {}

    def _session(self, partition: Partition) -> Session:
        if self._plugin and self._plugin.process != os.getpid():
            raise RuntimeError(f"{self._name} does not survive a fork: load it in the child")
        return Session(partition, self._plugin, uses_xnnpack=not self._plugin)

    def _try(self, nodes: Sequence[Node]) -> set[Node]:
        self.forget_trial()
        try:
            session = self._session(alone(nodes))
        except Unfit as error:
            if self._plugin and _is_the_vendors_fault(nodes, error):
                raise RuntimeError(str(error)) from None
            raise
        if len(session.taken) == len(nodes):
            self._trial = {_key(session.partition): session}
        return session.taken


def _key(partition: Partition) -> tuple:
    return partition.nodes, frozenset(partition.outputs), partition.num_threads


def _is_the_vendors_fault(nodes: Sequence[Node], error: Unfit) -> bool:
    """It is if LiteRT can prepare the nodes by itself, apart from the vendor's own operators."""
    if "unresolved custom op" in str(error) or "Select TensorFlow op" in str(error):
        return False
    try:
        if known := [node for node in nodes if not ops.why_unknown(node)]:
            Session(alone(known), None, uses_xnnpack=False)
    except Unfit:
        return False
    return True
