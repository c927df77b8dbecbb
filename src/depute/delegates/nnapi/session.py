"""One delegate's use of NNAPI: its devices, what they take, and what it has prepared."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack

from depute.delegates.nnapi import rules
from depute.delegates.nnapi.builder import Dialect
from depute.delegates.nnapi.driver.devices import chosen_devices
from depute.delegates.nnapi.driver.library import Library, NnapiError
from depute.delegates.nnapi.driver.memory import Pool
from depute.delegates.nnapi.driver.model import Model, compiled
from depute.delegates.nnapi.driver.program import Program
from depute.model import Node
from depute.runtime.delegate import Arrays, Partition

_ONLY_CPU = "NNAPI has no accelerator here, and its CPU devices are used only by name"


class Session:
    def __init__(self, accelerator: str | None, allows_halves: bool, preference: str) -> None:
        self._library = library = Library()
        # Best first. Before level 29 there are none, and NNAPI decides where a model runs.
        self.devices = chosen_devices(library, accelerator)
        self.is_relaxed = allows_halves and library.level >= 28
        self._preference, self._programs = preference, weakref.WeakSet[Program]()
        self._has_nowhere_to_run = library.level >= 29 and not self.devices
        # One older driver is reason to use uint8, which all of them know.
        levels = [device.level for device in self.devices] or [library.level]
        self._dialect = Dialect(max(levels), has_signed=min(levels) >= 30)

    def description(self) -> str:
        if self._has_nowhere_to_run:
            raise NnapiError(_ONLY_CPU)
        devices = " and ".join(map(str, self.devices)) or "a device of NNAPI's choice"
        return f"{devices}, at NNAPI level {self._library.level}"

    def refusals(self, nodes: Sequence[Node]) -> list[str | None]:
        if self._has_nowhere_to_run:
            return [f"{node.op}: {_ONLY_CPU}" for node in nodes]
        reasons = {node: rules.refusal(node, self._dialect) for node in nodes}
        if self.devices and (candidates := [node for node in nodes if not reasons[node]]):
            reasons |= self._drivers_refusals(candidates)
        return [reasons[node] for node in nodes]

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Program:
        if self._has_nowhere_to_run:
            raise NnapiError(_ONLY_CPU)
        library = self._library
        graph = rules.translate(partition.nodes, partition.outputs, self._dialect)
        arrays = dict(zip(partition.inputs + partition.outputs, inputs + outputs, strict=True))
        with ExitStack() as owner:
            # A burst remembers the memory that it has seen, so that is freed last.
            sources, results = (
                Pool(library, owner, ends, {x: arrays[t] for x, t in ends.items() if t})
                for ends in (graph.inputs, graph.outputs)
            )
            model = Model(library, owner, graph, self.is_relaxed)
            compilation = compiled(owner, model, self.devices, self._preference)
            program = Program(library, owner, compilation, sources, results)
        self._programs.add(program)
        return program

    def close(self) -> None:
        for program in list(self._programs):
            program.close()

    def _drivers_refusals(self, nodes: Sequence[Node]) -> dict[Node, str]:
        graph = rules.translate(nodes, (), self._dialect)
        with ExitStack() as owner:
            answers = Model(self._library, owner, graph, self.is_relaxed).supported(self.devices)
        names = " or ".join(device.name for device in self.devices)
        return {
            op.node: f"{op.node.op}: NNAPI's {op.name} is not supported in this form by {names}"
            for op, is_supported in zip(graph.operations, answers, strict=True)
            if not is_supported
        }
