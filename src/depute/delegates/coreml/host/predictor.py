"""A partition that is ready to run."""

import numpy as np

from depute.delegates.coreml.convert import convert
from depute.delegates.coreml.convert.edges import from_feature, to_feature
from depute.delegates.coreml.host import plan, system
from depute.delegates.coreml.host.compiled import Compiled
from depute.delegates.coreml.host.features import Features
from depute.delegates.coreml.library import coremltools
from depute.errors import InvokeError
from depute.runtime.delegate import Arrays, Partition


class Predictor:
    def __init__(
        self, partition: Partition, inputs: Arrays, outputs: Arrays, precision: str, units: str
    ) -> None:
        description = system.description()
        scope = convert(partition, precision)
        program, given = scope.program, zip(partition.inputs, inputs, strict=True)
        self._inputs = [*zip(program.inputs, (pair for pair in given if pair[0].size), strict=True)]
        self._outputs = [*zip(program.outputs, partition.outputs, outputs, strict=True)]
        self._features, self._error_messages = Features(), {}
        for number, (fault, message) in enumerate(scope.faults):
            name = f"fault_{number}"
            program.outputs[name] = fault
            self._error_messages[name] = message
        self._nodes, self._units = partition.nodes, coremltools().ComputeUnit[units]
        self._parts = {name: (value.kind, value.node) for value, name in program.names().items()}
        # Core ML rejects a program with no outputs.
        self._compiled = Compiled(program, description, self._units) if program.outputs else None

    def __call__(self) -> None:
        if self._compiled is None:
            return
        features = {
            name: self._features.holding(name, to_feature(tensor, array))
            for name, (tensor, array) in self._inputs
        }
        results = self._compiled.model.predict(features)
        for name, message in self._error_messages.items():
            if np.any(results[name]):
                raise InvokeError(message)
        for name, tensor, array in self._outputs:
            array[...] = from_feature(tensor, results[name])

    def units(self) -> dict[tuple[int, int], str]:
        planned = plan.by_operation(self._compiled.path, self._units) if self._compiled else {}
        return plan.by_node(self._nodes, self._parts, planned)
