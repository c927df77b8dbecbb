"""Chooses a device for each partition, asks OpenVINO what it takes there, and runs it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from depute.delegates.openvino.device import Device, device_names
from depute.delegates.openvino.library import core, openvino
from depute.delegates.openvino.operators import LAYERS
from depute.delegates.openvino.rules import is_eight_bit, misread_together, why_not
from depute.model import Node
from depute.ops.helpers.quantized import dequantize, is_quantized
from depute.runtime.delegate import Arrays, Call, Partition, alone
from depute.runtime.foreign.bridge import Unfit, ask, release_with
from depute.runtime.foreign.export import Exported, export
from depute.runtime.foreign.exportable import why_not_exportable


class Bridge:
    def __init__(self, wanted: str | None, allows_loss: bool) -> None:
        devices = [Device(name, allows_loss) for name in device_names(wanted)]
        self.best = devices[0]
        # An NPU has no float32, so what needs that goes to the next device.
        self.for_floats = next((device for device in devices if device.takes_floats), None)
        self.description = self.best.description
        if self.for_floats and self.for_floats is not self.best:
            self.description += f", and {self.for_floats.description} for float32"
        self.description += f", OpenVINO {openvino().__version__.partition('-')[0]}"

    def refusals(self, nodes: Sequence[Node]) -> list[str | None]:
        reasons = {
            node: why for node in nodes if (why := why_not_exportable(node) or why_not(node))
        }
        if not self.best.is_cpu:
            reasons |= misread_together([node for node in nodes if node not in reasons])
        offers: dict[Device, list[Node]] = {}
        for node in [node for node in nodes if node not in reasons]:
            if device := self._device_for([node]):
                offers.setdefault(device, []).append(node)
            else:
                reasons[node] = f"the {self.best.name} has no float32: pass precision='float16'"
        for device, offered in offers.items():
            reasons |= ask(offered, partial(_try, device), "")
        return [f"{node.op}: {reasons[node]}" if node in reasons else None for node in nodes]

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        if not (device := self._device_for(partition.nodes)):
            raise RuntimeError(f"the {self.best.name} has no float32")
        exported = _export(device, partition)
        compiled = device.compile(exported, partition.num_threads)
        request = compiled.create_infer_request()
        # The request's own memory is what a GPU or an NPU can reach without another copy.
        feeds, results = (
            [
                (request.get_tensor(port(str(exported.indices[tensor]))).data, array)
                for tensor, array in zip(tensors, arrays, strict=True)
            ]
            for port, tensors, arrays in [
                (compiled.input, partition.inputs, inputs),
                (compiled.output, partition.outputs, outputs),
            ]
        )

        def run() -> None:
            core()  # raises in a forked child
            for own, array in feeds:
                own[...] = array
            request.infer(share_outputs=True)
            for own, array in results:
                array[...] = own

        release_with(run, [compiled, request].clear)
        return run

    def _device_for(self, nodes: Sequence[Node]) -> Device | None:
        return self.best if all(map(is_eight_bit, nodes)) else self.for_floats


def _export(device: Device, partition: Partition) -> Exported:
    """The CPU computes in float32 anyway. Float weights keep it off its faulty paths for others."""
    if device.is_cpu:
        partition = replace(partition, nodes=tuple(map(_with_float_weights, partition.nodes)))
    return export(partition)


def _with_float_weights(node: Node) -> Node:
    if (
        node.op not in LAYERS
        or (weights := node.inputs[1]).data is None
        or not is_quantized(weights)
    ):
        return node
    real = replace(
        weights, type="FLOAT32", quantization=None, data=dequantize(weights, weights.data)
    )
    return replace(node, inputs=(node.inputs[0], real, *node.inputs[2:]))


def _try(device: Device, nodes: Sequence[Node]) -> Sequence[Node]:
    partition = alone(nodes)
    try:
        exported = _export(device, partition)
    except ValueError as error:
        raise Unfit(str(error)) from None
    device.check(exported, {exported.indices[t]: t.shape for t in partition.outputs})
    return nodes
