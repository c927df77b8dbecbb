"""Writes a program as an .mlpackage.

coremltools checks each operation and encodes it. Its `convert` is passed by: the program is already
in its final layout and types, and that would draw progress bars and rename the operations.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from depute.delegates.coreml.library import coremltools, quietly
from depute.delegates.coreml.program import TYPES, Constant, Program, Value

# The outputs that a classifier gains.
CLASSIFIER_OUTPUTS = "classLabel", "classLabel_probs"
_LEAST_HALF = 2.0**-24
_WORTH_PACKING = 64


@dataclass
class Description:
    """What a package says, beyond its program."""

    images: Sequence[str] = ()
    labels: Sequence[str] = ()
    # The output that has a score for each label. The classifier's own two replace it.
    scores: str | None = None
    # Text for each input and output, by name.
    features: Mapping[str, str] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)


def write(program: Program, path: Path, description: Description) -> None:
    """Nothing may be at `path` yet."""
    ct = coremltools()
    from coremltools.converters.mil.backend.mil.load import load as encode

    labels, target = [*description.labels], ct.target.iOS17
    classifier = labels and ct.ClassifierConfig(labels, CLASSIFIER_OUTPUTS[0], description.scores)
    with quietly(), tempfile.TemporaryDirectory(dir=path.parent) as folder:
        os.mkdir(weights := os.path.join(folder, "weights"))
        spec = encode(
            _Builder(ct, program).build(target, description.images),
            weights,
            specification_version=target.value,
            classifier_config=classifier or None,
            convert_to="mlprogram",
        )
        for feature in (*spec.description.input, *spec.description.output):
            feature.shortDescription = description.features.get(feature.name, "")
        spec.description.metadata.userDefined.update(description.metadata)
        (encoded := Path(folder, "model.mlmodel")).write_bytes(spec.SerializeToString())
        _assemble(path, encoded, weights)


def _assemble(path: Path, spec: Path, weights: str) -> None:
    from coremltools.libmodelpackage import ModelPackage

    package = ModelPackage(str(path))
    package.setRootModel(str(spec), spec.name, "com.apple.CoreML", "CoreML Model Specification")
    package.addItem(weights, "weights", "com.apple.CoreML", "CoreML Model Weights")
    del package  # which writes the manifest


class _Builder:
    def __init__(self, ct: Any, program: Program) -> None:
        self._ct, self._mil, self._program = ct, ct.converters.mil.mil, program
        self._prefix = program.prefix()
        self._made: dict[Value, Any] = {}

    def build(self, target: Any, images: Sequence[str]) -> Any:
        mil, program, names = self._mil, self._program, self._program.names()
        inputs = {
            name: mil.Builder.placeholder(value.shape, mil.types.string_to_builtin(value.type))
            for name, value in program.inputs.items()
        }
        with mil.Function(inputs, opset_version=target) as main:
            self._made = {value: main.inputs[name] for name, value in program.inputs.items()}
            for value in program.needed():
                self._add(value, names[value])
            ends = program.outputs.items()
            main.set_outputs([mil.Builder.identity(x=self._var(v), name=n) for n, v in ends])
            for name, var in main.inputs.items():
                if not var.child_ops:  # Core ML rejects an input that nothing reads
                    mil.Builder.identity(x=var, name=f"{self._prefix}unused_{name}")
        main.set_input_types(tuple(self._image(name) for name in images))
        (whole := mil.Program()).add_function("main", main)
        return whole

    def _image(self, name: str) -> Any:
        shape, layouts = self._program.inputs[name].shape, self._ct.colorlayout
        colours = layouts.RGB if shape[1] == 3 else layouts.GRAYSCALE
        return self._ct.ImageType(name, shape, color_layout=colours, channel_first=True)

    def _add(self, value: Value, name: str) -> None:
        arguments = {key: self._var(part) for key, part in value.arguments.items()}
        self._made[value] = made = getattr(self._mil.Builder, value.kind)(name=name, **arguments)
        found = made.shape, self._mil.types.builtin_to_string(made.dtype)
        if found != (value.shape, value.type):
            raise RuntimeError(f"{value.kind} gives {found}, not {value.shape, value.type}")

    def _var(self, part: Any) -> Any:
        if isinstance(part, tuple):
            return [self._var(each) for each in part]
        if isinstance(part, Constant) and part not in self._made:
            name = f"{self._prefix}constant{len(self._made)}"
            self._made[part] = self._constant(part, name)
        return self._made[part] if isinstance(part, Value) else part

    def _constant(self, value: Constant, name: str) -> Any:
        """It is stored in the smallest form that loses nothing."""
        builder, grid = self._mil.Builder, value.arguments
        if grid:
            return builder.constexpr_affine_dequantize(
                quantized_data=np.ascontiguousarray(value.data),
                zero_point=grid["zero_point"][()],
                scale=_typed(grid["scale"], value.type),
                axis=grid["axis"],
                name=name,
            )
        data = _typed(value.data, value.type)
        if value.type == "fp32" and data.ndim > 1 and data.size >= _WORTH_PACKING:
            with np.errstate(over="ignore"):
                halves = data.astype(np.float16)
            if np.array_equal(halves, data):
                return builder.constexpr_cast(source_val=halves, output_dtype="fp32", name=name)
        return builder.const(val=data, name=name)


def _typed(data: np.ndarray, type: str) -> Any:
    if type == "fp16" and data.size == 1 and 0 < abs(data.item()) < _LEAST_HALF:
        data = np.sign(data) * _LEAST_HALF  # an epsilon must not vanish
    return np.array(data, TYPES[type], order="C")[()]
