"""Apple's Neural Engine, GPU and CPU, through Core ML."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from depute.model import Node
from depute.runtime.delegate import Arrays, Call, Delegate, Partition
from depute.runtime.precision import Precision, checked

if TYPE_CHECKING:
    from depute.delegates.coreml.host.predictor import Predictor

# Each with its name in coremltools' `ComputeUnit`.
_COMPUTE_UNITS = dict(all="ALL", cpu_and_ne="CPU_AND_NE", cpu_and_gpu="CPU_AND_GPU", cpu="CPU_ONLY")


class CoreML(Delegate):
    """Runs on a Mac's Neural Engine, GPU or CPU, through Core ML. Needs the extra `coreml`.

    On other systems it can only say what it would take.

    Args:
        compute_units: What Core ML may use: "all", "cpu_and_ne", "cpu_and_gpu" or "cpu".
        precision: "float16", which the Neural Engine needs, or "float32".

    Raises:
        ValueError: An argument has an unknown value.
    """

    name = "coreml"

    def __init__(self, compute_units: str = "all", precision: Precision = "float16") -> None:
        if compute_units not in [*_COMPUTE_UNITS]:
            known = ", ".join(_COMPUTE_UNITS)
            raise ValueError(f"compute_units is one of {known}, not {compute_units!r}")
        self._compute_units, self.precision = compute_units, checked(precision)
        self._prepared: WeakKeyDictionary[Predictor, None] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _prepared=WeakKeyDictionary())

    @property
    def device(self) -> str:
        """A description of the Mac and the compute units. It raises where there is no Core ML."""
        from depute.delegates.coreml.host.system import description

        return f"{description()}, compute units: {self._compute_units}"

    @property
    def is_software(self) -> bool:
        """Whether it is held to the CPU. Like `device`, it raises where there is no Core ML."""
        return bool(self.device) and self._compute_units == "cpu"

    def refusal(self, node: Node) -> str | None:
        from depute.delegates.coreml.convert import refusal

        return refusal(node, self.precision)

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        from depute.delegates.coreml.host.predictor import Predictor

        units = _COMPUTE_UNITS[self._compute_units]
        predictor = Predictor(partition, inputs, outputs, self.precision, units)
        self._prepared[predictor] = None
        return predictor

    def units(self) -> Mapping[tuple[int, int], str]:
        """Says where Core ML plans to run each prepared node.

        Returns:
            "Neural Engine", "GPU" or "CPU" for each (subgraph, index). It is empty where Core ML
            gives no compute plan.
        """
        return {place: unit for each in [*self._prepared] for place, unit in each.units().items()}

    def close(self) -> None:
        self._prepared.clear()


def with_singles() -> CoreML:
    delegate = CoreML(precision="float32")
    delegate.name = "coreml-fp32"
    return delegate
