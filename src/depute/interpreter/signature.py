"""Calling a model by the names of its inputs."""

from typing import Any

from depute.interpreter import tensors
from depute.interpreter.call import run
from depute.model import Signature
from depute.runtime.execute.executor import Executor
from depute.runtime.execute.guard import Guard


class SignatureRunner:
    """Runs one signature of a model. `Interpreter.get_signature_runner` makes one.

    Calls from several threads take turns.
    """

    def __init__(
        self, owner: object, guard: Guard, executor: Executor, signature: Signature
    ) -> None:
        self._owner = owner  # its delegates are closed when it is collected
        self._guard, self._executor, self._signature = guard, executor, signature

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        """Runs the signature on arrays given by name, and resizes its inputs to fit them.

        Returns:
            A copy of each output, by name.

        Raises:
            ValueError: An input is missing, unknown or of the wrong type.
        """
        return self._guard.in_turn(self._call, inputs)

    def _call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        executor, indices = self._executor, self._signature.inputs
        if len(inputs) != len(indices):
            raise ValueError(
                "Invalid number of inputs provided for running a SignatureDef, "
                f"expected {len(indices)} vs provided {len(inputs)}"
            )
        if unknown := [name for name in inputs if name not in indices]:
            raise ValueError(f"Invalid Input name ({unknown[0]}) for SignatureDef")
        run(executor, {indices[name]: value for name, value in inputs.items()})
        outputs = sorted(self._signature.outputs.items())
        return {name: tensors.read(executor, index) for name, index in outputs}

    def get_input_details(self) -> dict[str, tensors.Details]:
        """Returns each input's details by name, as in `Interpreter.get_tensor_details`."""
        inputs = sorted(self._signature.inputs.items())
        return {name: tensors.details(self._executor, index) for name, index in inputs}

    def get_output_details(self) -> dict[str, tensors.Details]:
        """Returns each output's details by name, as in `Interpreter.get_tensor_details`."""
        outputs = sorted(self._signature.outputs.items())
        return {name: tensors.details(self._executor, index) for name, index in outputs}
