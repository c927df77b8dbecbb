"""Core ML itself on a Mac, and elsewhere an evaluator that shares no code with depute."""

import sys
import warnings

import pytest

IS_REAL = sys.platform == "darwin"


def _require(*names):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [pytest.importorskip(name) for name in names]


def install(monkeypatch):
    """Makes `compile_model`, `CompiledMLModel` and `MLComputePlan` work."""
    _require("coremltools")
    if not IS_REAL:
        _require("torch")
        from tests.stand_ins.coreml import framework

        framework.install(monkeypatch)


def load(package):
    """Something with `predict`."""
    (ct,) = _require("coremltools")
    if IS_REAL:
        return ct.models.MLModel(str(package))
    _require("torch")
    from tests.stand_ins.coreml.evaluator import Evaluator

    return Evaluator(package)


def spec(package):
    (ct,) = _require("coremltools")
    return ct.utils.load_spec(str(package))


def kinds(package):
    """The kind of each operation that is not a plain constant."""
    (block,) = spec(package).mlProgram.functions["main"].block_specializations.values()
    return [operation.type for operation in block.operations if operation.type != "const"]
