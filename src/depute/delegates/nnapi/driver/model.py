"""Hands a graph to NNAPI, and compiles it for the fewest devices that will do."""

import ctypes
import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from depute.delegates.nnapi.driver.abi import (
    OPERAND_CODES,
    PREFERENCES,
    OperandType,
    SymmPerChannelQuantParams,
)
from depute.delegates.nnapi.driver.devices import Device, listed
from depute.delegates.nnapi.driver.library import Library
from depute.delegates.nnapi.graph import Graph, Operand
from depute.delegates.nnapi.operations import OPERATIONS
from depute.runtime import cache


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


def compiled(owner: ExitStack, model: Model, devices: Sequence[Device], preference: str) -> int:
    """Uses the drivers' cache if there is one. Without devices, NNAPI chooses its own."""
    library = model.library
    if devices := _needed(model, devices):
        name, arguments = "Compilation_createForDevices", listed(devices)
        handle = library.create(owner, name, model.handle, *arguments)
    else:
        handle = library.create(owner, "Compilation_create", model.handle)
    library.call("Compilation_setPreference", handle, PREFERENCES[preference])
    if place := library.has("Compilation_setCaching") and cache.folder("nnapi"):
        token = _token(model, devices, preference)
        library.call("Compilation_setCaching", handle, os.fsencode(place), token)
    library.call("Compilation_finish", handle)
    if place:
        with suppress(OSError):
            cache.evict(place)  # NNAPI never removes a file
    return handle


def _needed(model: Model, devices: Sequence[Device]) -> Sequence[Device]:
    """Among several, NNAPI goes by the speed that each claims. So only those that add count."""
    if len(devices) < 2:
        return devices
    needed, covered = [], np.zeros(len(model.graph.operations), bool)
    for device in devices:
        if not covered.all() and ((own := model.supported([device])) & ~covered).any():
            needed.append(device)
            covered |= own
    return needed or devices


def _token(model: Model, devices: Sequence[Device], preference: str) -> bytes:
    """It covers everything, since NNAPI would run one model for another that shared its token."""
    graph, index = model.graph, model.graph.indices
    description = (
        [(str(device), device.level) for device in devices],
        (model.library.level, model.is_relaxed, preference),
        [(x.grid, x.shape, x.channel_axis, x.data is None) for x in index],
        [(op.name, [index[x] for x in (*op.inputs, op.output)]) for op in graph.operations],
        [[index[x] for x in ends] for ends in (graph.inputs, graph.outputs)],
    )
    digest = hashlib.sha256(repr(description).encode())
    for x in index:
        for array in (x.data, x.channel_scales):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
