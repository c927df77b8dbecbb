"""Hands a graph to NNAPI."""

import ctypes
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from depute.delegates.nnapi.driver.abi import OPERAND_CODES, OperandType, SymmPerChannelQuantParams
from depute.delegates.nnapi.driver.devices import Device, listed
from depute.delegates.nnapi.driver.library import Library
from depute.delegates.nnapi.graph import Graph, Operand
from depute.delegates.nnapi.operations import OPERATIONS


class Model:
    """A finished model, which lives until `owner` closes."""

    def __init__(self, library: Library, owner: ExitStack, graph: Graph, is_relaxed: bool) -> None:
        self.library, self.graph, self.is_relaxed = library, graph, is_relaxed
        # NNAPI only borrows a constant of more than 128 bytes, so these go after the model does.
        self._constants: list[np.ndarray] = []
        owner.callback(self._constants.clear)
        self.handle = library.create(owner, "Model_create")
        for operand, index in graph.indices.items():
            self._add(operand, index)
        for operation in graph.operations:
            ends = *self._indices(operation.inputs), *self._indices([operation.output])
            self._call("addOperation", OPERATIONS[operation.name].code, *ends)
        ends = *self._indices(graph.inputs), *self._indices(graph.outputs)
        self._call("identifyInputsAndOutputs", *ends)
        if is_relaxed:
            self._call("relaxComputationFloat32toFloat16", True)
        self._call("finish")

    def supported(self, devices: Sequence[Device]) -> np.ndarray:
        """For each operation, whether one of the devices can run it."""
        answers = (ctypes.c_bool * len(self.graph.operations))()
        self._call("getSupportedOperationsForDevices", *listed(devices), answers)
        return np.array(answers)

    def _add(self, x: Operand, index: int) -> None:
        dimensions = (ctypes.c_uint32 * len(x.shape))(*x.shape) if x.shape else None
        code, grid = OPERAND_CODES[x.grid.type], x.grid
        type = OperandType(code, len(x.shape), dimensions, grid.scale, grid.zero_point)
        self._call("addOperand", type)
        if x.channel_scales is not None:
            scales = (ctypes.c_float * len(x.channel_scales))(*x.channel_scales.tolist())
            channels = SymmPerChannelQuantParams(x.channel_axis, len(scales), scales)
            self._call("setOperandSymmPerChannelQuantParams", index, channels)
        if x.data is not None:
            self._constants.append(data := np.require(x.data, requirements=["C", "A"]))
            self._call("setOperandValue", index, data.ctypes.data, data.nbytes)

    def _indices(self, operands: Iterable[Operand]) -> tuple[int, Any]:
        indices = [self.graph.indices[operand] for operand in operands]
        return len(indices), (ctypes.c_uint32 * len(indices))(*indices)

    def _call(self, name: str, *arguments: Any) -> None:
        self.library.call(f"Model_{name}", self.handle, *arguments)
