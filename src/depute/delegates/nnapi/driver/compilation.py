"""Compiles a model for the fewest devices that will do, with the drivers' cache if there is one."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np

from depute.delegates.nnapi.driver.abi import PREFERENCES
from depute.delegates.nnapi.driver.devices import Device, listed
from depute.delegates.nnapi.driver.model import Model
from depute.runtime import cache


def compiled(owner: ExitStack, model: Model, devices: Sequence[Device], preference: str) -> int:
    """Without devices, NNAPI chooses its own."""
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
