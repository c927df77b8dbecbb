"""Runs an .mlpackage from disk, knowing only Core ML's definitions of its operations.

Each operation computes in float32, and its result is rounded to the type that the program gives it.
"""

import re
from pathlib import Path
from types import SimpleNamespace

import coremltools as ct
import numpy as np
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import types
from coremltools.converters.mil.mil.passes.defs.preprocess import NameSanitizer
from PIL import Image

from tests.stand_ins.coreml import operations

_ARRAY = ct.proto.FeatureTypes_pb2.ArrayFeatureType
_FEATURES = {_ARRAY.FLOAT32: np.float32, _ARRAY.FLOAT16: np.float16, _ARRAY.INT32: np.int32}


class Evaluator:
    def __init__(self, package):
        self.spec = ct.utils.load_spec(str(package))
        weights = Path(package, "Data", "com.apple.CoreML", "weights")
        program = load(self.spec, self.spec.specificationVersion, str(weights))
        program._check_early_error_out_for_invalid_program()
        self.main = program.functions["main"]
        self.operations = [op for op in self.main.operations if op.op_type != "const"]
        self._check()

    def _check(self):
        """What Core ML's compiler would reject, going by the passes that prepare for it."""
        block = next(iter(self.spec.mlProgram.functions["main"].block_specializations.values()))
        names = [*self.main.inputs, *(out.name for op in block.operations for out in op.outputs)]
        assert len(set(names)) == len(names), "a name is used twice"
        for name in names:
            assert re.fullmatch(r"\w+", name) and NameSanitizer().sanitize_name(name) == name, name
        assert self.main.inputs and self.main.outputs
        assert all(var.child_ops and var.rank for var in self.main.inputs.values())
        assert not set(self.main.outputs) & set(self.main.inputs.values())
        assert all(op.x.rank <= 3 for op in self.operations if op.op_type == "linear")

    def predict(self, features):
        inputs = self.spec.description.input
        assert set(features) == {feature.name for feature in inputs}
        values = {self.main.inputs[f.name]: _input(f.type, features[f.name]) for f in inputs}
        last_reader = {var: op for op in self.operations for var in op.get_flattened_inputs()}
        for op in self.operations:
            with np.errstate(all="ignore"):
                values.update(zip(op.outputs, _results(op, values), strict=True))
            for var in op.get_flattened_inputs():
                if last_reader[var] is op and var not in self.main.outputs:
                    values.pop(var, None)
        return {var.name: values[var] for var in self.main.outputs}


def _input(kind, given):
    if kind.HasField("imageType"):
        image = kind.imageType
        assert isinstance(given, Image.Image) and given.size == (image.width, image.height)
        assert given.mode == {image.RGB: "RGB", image.GRAYSCALE: "L"}[image.colorSpace]
        return np.atleast_3d(np.asarray(given, np.float32)).transpose(2, 0, 1)[None]
    assert given.shape == tuple(kind.multiArrayType.shape)
    assert given.dtype in (np.float32, np.float64, np.int32)
    return given.astype(_FEATURES[kind.multiArrayType.dataType])


def _results(op, values):
    def value(var):
        if isinstance(var, list | tuple):
            return [*map(value, var)]
        found = values.get(var, var.val)
        if isinstance(found, np.bool_):  # NumPy takes only Python's as an option
            return bool(found)
        return np.float32(found) if getattr(found, "dtype", None) == np.float16 else found

    inputs = {name: value(var) for name, var in op.inputs.items()}
    if op.op_type == "classify":
        return operations.classify(**inputs)
    if op.op_type.startswith("constexpr_"):
        result = op.materialized_val_inference()
    elif own := getattr(operations, op.op_type, None):
        result = own(**inputs)
    else:
        result = _inferred(op, inputs)
    (output,) = op.outputs
    result = np.asarray(result).astype(types.nptype_from_builtin(output.dtype))
    assert result.shape == output.shape, f"{op.op_type} gave {result.shape}, not {output.shape}"
    return [result]


def _inferred(op, inputs):
    """coremltools' own value inference, on a copy of the operation whose inputs are known."""

    def known(var, value):
        if isinstance(value, list):
            return [*map(known, var, value)]
        facts = {name: getattr(var, name) for name in ("shape", "rank", "dtype", "sym_type", "op")}
        return SimpleNamespace(val=value, sym_val=value, **facts)

    twin, given = object.__new__(type(op)), {n: known(op.inputs[n], v) for n, v in inputs.items()}
    vars(twin).update(vars(op), **given, _input_vars=op._input_vars | given)
    result = twin.value_inference()
    assert result is not None, f"coremltools cannot infer the value of {op.op_type}"
    return result
