"""Reads Core ML's compute plan, which says where each operation is to run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from depute.delegates.coreml.library import coremltools, quietly
from depute.delegates.coreml.program import ADAPTERS
from depute.model import Node, Tensor

_LAYERS = "conv", "conv_transpose", "linear", "matmul"


def by_operation(path: str, units: Any) -> dict[str, str]:
    """By the name of each operation's result. It is empty before macOS 14.4."""
    coremltools()
    from coremltools.models import compute_device as devices
    from coremltools.models.compute_plan import MLComputePlan

    titles = {
        devices.MLNeuralEngineComputeDevice: "Neural Engine",
        devices.MLGPUComputeDevice: "GPU",
        devices.MLCPUComputeDevice: "CPU",
    }
    found = {}
    try:
        with quietly():
            plan = MLComputePlan.load_from_path(path, units)
        for operation in plan.model_structure.program.functions["main"].block.operations:
            usage = plan.get_compute_device_usage_for_mlprogram_operation(operation)
            if usage and (title := titles.get(type(usage.preferred_compute_device))):
                found.update({output.name: title for output in operation.outputs})
    except Exception:  # its native code has no error of its own for a plan that is not available
        return {}
    return found


def by_node(
    nodes: Sequence[Node], parts: Mapping[str, tuple[str, Node | None]], planned: Mapping[str, str]
) -> dict[tuple[int, int], str]:
    """`parts` has each operation's kind and node.

    A node is where its layer is, or else most of its operations. One that needed none, such as a
    reshape, is where its input was made, or else where most of the program is.
    """
    votes, layers = defaultdict[Node | None, list[str]](list), {}
    for name, (kind, node) in parts.items():
        if name in planned and kind not in ADAPTERS:
            votes[node].append(planned[name])
            if kind in _LAYERS:
                layers[node] = planned[name]
    found, made, overall = {}, dict[Tensor, str](), [*planned.values()]
    for node in nodes if planned else ():
        inherited = [made[tensor] for tensor in node.inputs if tensor in made]
        unit = layers.get(node) or Counter(votes[node] or inherited or overall).most_common(1)[0][0]
        found[node.subgraph, node.index] = unit
        made.update(dict.fromkeys(node.outputs, unit))
    return found
