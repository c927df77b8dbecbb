"""Runs a shared library for this machine in a child process, which holds the functions below."""

import ctypes
import os
import re
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from depute.choose.accuracy.compare import Values
from depute.choose.samples import Sample
from depute.choose.trial.protocol import TrialError
from depute.choose.workload import Workload
from depute.delegates.litert.library import litert
from depute.delegates.litert.plugin import Plugin
from depute.model import Shape, Subgraph
from depute.system import child


def serve() -> None:
    child.serve(_as_trial_error)


def standalone(
    path: str,
    name: str,
    work: Workload,
    outputs: Sequence[tuple[Shape, np.dtype]],
    instruction_set: str,
    threads: int,
) -> Sequence[Values]:
    """Returns each output's values, through the functions that an app calls."""
    library = _load(path, instruction_set)

    def call(function: str, returns: Any, *arguments: object) -> Any:
        library_function = library[f"{name}_{function}"]
        library_function.restype = returns
        return library_function(*arguments)

    if not (instance := ctypes.c_void_p(call("create", ctypes.c_void_p, threads))):
        raise TrialError("failed", "it could not be created")
    if (chosen := call("instruction_set", ctypes.c_char_p, instance).decode()) != instruction_set:
        raise TrialError("unavailable", f"the library chose {chosen} on this CPU")
    runs = []
    for sample in work.samples:
        child.report_stage()
        given = [np.ascontiguousarray(sample[tensor.index]) for tensor in _graph(work).inputs]
        runs.append(results := [np.zeros(*each) for each in outputs])
        if call("run", ctypes.c_int, instance, _pointers(given), _pointers(results)):
            fault = call("error", ctypes.c_char_p, instance).decode()
            raise TrialError("failed", f"it failed: {fault}")
    call("destroy", None, instance)
    return [*zip(*runs, strict=True)]


def in_litert(
    path: str, name: str, work: Workload, nodes: int, instruction_set: str, threads: int
) -> Sequence[Values]:
    """Returns each output's values. The delegate has to take that many `nodes`, and run them."""
    nodes_taken = _load(path, instruction_set)[f"{name}_delegate_nodes_taken"]
    plugin = Plugin(path, {"num_threads": str(threads)})
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        outputs = litert_outputs(work, [plugin])
        log.seek(0)
        # Only its log tells that it has handed nodes back to LiteRT's kernels.
        if warning := re.search("^depute: (.*)", log.read().decode(errors="replace"), re.MULTILINE):
            raise TrialError("failed", f"it warned: {warning[1].strip()}")
    if (taken := nodes_taken(ctypes.c_void_p(plugin._get_native_delegate_pointer()))) < nodes:
        raise TrialError("failed", f"it took {taken} of its {nodes} nodes")
    return outputs


def litert_outputs(work: Workload, plugins: Sequence[Plugin] = ()) -> Sequence[Values]:
    """XNNPACK takes what the plugins leave, as in an app."""
    source = {"model_path" if isinstance(work.source, str) else "model_content": work.source}
    interpreter = litert().Interpreter(**source, experimental_delegates=[*plugins])
    # Its public methods reach another subgraph than the first only by the names in a signature.
    wrapper, graph = interpreter._interpreter, _graph(work)
    for index, shape in work.resized.items():
        wrapper.ResizeInputTensor(index, np.array(shape, np.int32), False, work.subgraph)
    wrapper.AllocateTensors(work.subgraph)

    def run(sample: Sample) -> list[np.ndarray]:
        child.report_stage()
        for index, value in sample.items():
            wrapper.SetTensor(index, value, work.subgraph)
        wrapper.Invoke(work.subgraph)
        return [np.asarray(wrapper.GetTensor(t.index, work.subgraph)) for t in graph.outputs]

    return [*zip(*map(run, work.samples), strict=True)]


def _graph(work: Workload) -> Subgraph:
    return work.model.subgraphs[work.subgraph]


def _load(path: str, instruction_set: str) -> ctypes.CDLL:
    os.environ["DEPUTE_ISA"] = instruction_set
    try:
        return ctypes.CDLL(path)
    except OSError as error:  # as where the temporary folder may hold no programs
        raise TrialError("unavailable", f"it cannot be loaded here: {error}") from None


def _pointers(arrays: Sequence[np.ndarray]) -> ctypes.Array:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def _as_trial_error(error: Exception) -> TrialError:
    if isinstance(error, TrialError):
        return error
    return TrialError("failed", f"it failed: {' '.join(str(error).split())}")
