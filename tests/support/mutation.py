"""Damages models, and runs whatever still loads."""

import warnings

import numpy as np

import depute
from depute.errors import InvokeError, ModelError, PrepareError
from depute.model import parse

_TELLING = (0, 1, -1, 2, 3, 7, 127, 128, 255, 256, 65535, 65536, 2**24, 2**31 - 1, -(2**31))


def structure(content):
    """The positions of all bytes but those of large constants, which may hold anything."""
    whole = np.frombuffer(content, np.uint8)
    matters = np.ones(len(whole), bool)
    for tensor in (t for graph in parse(content).subgraphs for t in graph.tensors):
        if tensor.data is not None and tensor.data.nbytes > 64 and not tensor.dtype.hasobject:
            matters[tensor.data.ctypes.data - whole.ctypes.data :][: tensor.data.nbytes] = False
    return np.flatnonzero(matters)


def mutated(content, positions, rng):
    damaged = bytearray(content)
    for position in rng.choice(positions, rng.choice([1, 1, 1, 2, 4])).tolist():
        word = slice(position & ~3, (position & ~3) + 4)
        match rng.integers(4):
            case 0:
                damaged[position] ^= 1 << int(rng.integers(8))
            case 1:
                damaged[position] = int(rng.integers(256))
            case 2:
                damaged[word] = int(rng.choice(_TELLING)).to_bytes(4, "little", signed=True)
            case 3:
                nearby = int.from_bytes(damaged[word], "little") + int(rng.integers(-4, 5))
                damaged[word] = (nearby % 2**32).to_bytes(4, "little")
    return bytes(damaged)


def exercise(content):
    """Returns how far it got. Anything but an error that depute meant to raise comes out."""
    stage = "rejected"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            it = depute.Interpreter(model_content=content, strict=True)
            stage = "loaded"
            it.get_tensor_details(), it.get_signature_list(), it._get_ops_details()
            it.allocate_tensors()
            stage = "prepared"
            for details in it.get_input_details():
                if np.dtype(details["dtype"]).kind in "biufc":
                    it.tensor(details["index"])()[...] = 1
            it.invoke()
            it.invoke()
            for details in it.get_output_details():
                it.get_tensor(details["index"])
            return "ran" if it.delegation else stage
    except (ModelError, PrepareError, InvokeError) as error:
        if error.__cause__:  # it was caught by the net under the shape rules and kernels
            raise
        return stage
