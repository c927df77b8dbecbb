"""Stands in for coremltools' native module, which only a Mac has.

coremltools' own Python runs on top of it, so depute's calls meet the real signatures and checks.
"""

import os
import platform
import shutil
import sys
import tempfile
from types import SimpleNamespace

import coremltools as ct
from coremltools.models import _compiled_model, compute_device, compute_plan

from tests.stand_ins.coreml.evaluator import Evaluator

VERSION = 15, 1
_UNITS = "ALL", "CPU_AND_NE", "CPU_AND_GPU", "CPU_ONLY"


def _evaluator(compiled):
    assert compiled.endswith(".mlmodelc")
    return Evaluator(os.path.join(compiled, "source.mlpackage"))


class ModelProxy:
    def __init__(self, path, compute_units, function_name, optimization_hints, asset):
        assert compute_units in _UNITS
        self._evaluator = _evaluator(path)

    def predict(self, data, state):
        return self._evaluator.predict(data)

    @staticmethod
    def compileModel(path):
        compiled = tempfile.mkdtemp(".mlmodelc")
        shutil.copytree(path, os.path.join(compiled, "source.mlpackage"))
        return compiled

    @staticmethod
    def get_compute_plan(path, compute_units):
        return compute_plan.MLComputePlan(PlanProxy(_evaluator(path), compute_units))


class PlanProxy:
    """Its rule is made up: float16 goes to the Neural Engine, float32 to the GPU, if allowed."""

    def __init__(self, evaluator, units):
        self._units, plan = units, compute_plan
        operations = [
            plan.MLModelStructureProgramOperation(
                {},
                op.op_type,
                [plan.MLModelStructureProgramNamedValueType(out.name, None) for out in op.outputs],
                [],
                op,
            )
            for op in evaluator.main.operations
        ]
        block = plan.MLModelStructureProgramBlock([], operations, [])
        functions = {"main": plan.MLModelStructureProgramFunction([], block)}
        self.model_structure = plan.MLModelStructure(
            None, plan.MLModelStructureProgram(functions), None
        )

    def get_compute_device_usage_for_mlprogram_operation(self, operation):
        if operation.operator_name.startswith("const"):
            return None
        type = ct.converters.mil.mil.types.builtin_to_string(operation.__proxy__.outputs[0].dtype)
        kind = compute_device.MLCPUComputeDevice
        if type == "fp16" and self._units in ("ALL", "CPU_AND_NE"):
            kind = compute_device.MLNeuralEngineComputeDevice
        elif type.startswith("fp") and self._units in ("ALL", "CPU_AND_GPU"):
            kind = compute_device.MLGPUComputeDevice
        device = object.__new__(kind)
        return compute_plan.MLComputePlanDeviceUsage(device, [device])


def install(monkeypatch):
    native = SimpleNamespace(_MLModelProxy=ModelProxy)
    monkeypatch.setitem(sys.modules, "coremltools.libcoremlpython", native)
    monkeypatch.setattr(platform, "mac_ver", lambda: ("15.1", ("", "", ""), "arm64"))
    monkeypatch.setattr(compute_plan, "_MLComputePlanProxy", PlanProxy)
    for module in (_compiled_model, compute_plan):
        monkeypatch.setattr(module, "_MLModelProxy", ModelProxy)
    for module in (_compiled_model, ct.utils):
        monkeypatch.setattr(module, "_macos_version", lambda: VERSION)
