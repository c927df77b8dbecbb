"""A whole model as a Core ML package, on any system."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from depute.delegates.coreml import package
from depute.delegates.coreml.convert.edges import legal_name
from depute.delegates.coreml.convert.whole import convert_whole
from depute.delegates.coreml.library import coremltools
from depute.export import destination
from depute.export.coreml import features
from depute.export.coreml.graph import End, Whole
from depute.model import Model
from depute.runtime.report import Obstacle
from depute.version import __version__


@dataclass(frozen=True)
class Settings:
    precision: str
    signature: str | None = None
    has_image: bool = False
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    labels: Path | None = None


@dataclass(frozen=True)
class Feature:
    name: str
    # Its name in the model, which Core ML may not allow.
    original: str
    type: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Exported:
    """`path` is None if there are obstacles, and then nothing was written."""

    path: str | None
    precision: str
    inputs: list[Feature] = field(default_factory=list)
    outputs: list[Feature] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)


def to_coreml(model: Model, path: Path, settings: Settings) -> Exported:
    destination.check(path)
    whole = Whole.of(model, settings.signature)
    notes, reserved = [*whole.notes], package.CLASSIFIER_OUTPUTS if settings.labels else ()
    names = _names([*whole.inputs, *whole.outputs], reserved)
    inputs, outputs = ({names[e]: e.tensor for e in ends} for ends in (whole.inputs, whole.outputs))
    images, description = {}, package.Description()
    if settings.has_image:
        end, pixels = features.image_input(model, whole.inputs, settings.mean, settings.std, notes)
        images[names[end]] = pixels
    if settings.labels:
        end, description.labels = features.classes(settings.labels, whole.outputs)
        description.scores = legal_name("scores", [*names.values()])
        outputs[description.scores] = end.tensor
    program, obstacles = convert_whole(whole.graph, inputs, outputs, images, settings.precision)
    if obstacles := obstacles + whole.obstacles:
        return Exported(None, settings.precision, obstacles=obstacles)

    def listed(end: End) -> Feature:
        value = (program.inputs | program.outputs)[name := names[end]]
        kind = "image" if name in images else "int32" if value.type == "int32" else "float32"
        return Feature(name, end.name, kind, value.shape)

    ends = [[*map(listed, each)] for each in (whole.inputs, whole.outputs)]
    originals = {name: end.name for end, name in names.items()}
    description.images, description.features = [*images], originals
    description.metadata = {"depute.version": __version__, "depute.names": json.dumps(originals)}
    coremltools(without_frameworks=True)
    destination.replace(path, lambda draft: package.write(program, draft, description))
    if settings.labels:
        notes.append(f"as a classifier, it also gives {' and '.join(reserved)}")
    return Exported(str(path), settings.precision, ends[0], ends[1], notes)


def _names(ends: Sequence[End], reserved: Sequence[str]) -> dict[End, str]:
    """Names that are legal as they stand have the first choice."""
    names, taken = {}, {*reserved}
    for end in sorted(ends, key=lambda end: legal_name(end.name, ()) != end.name):
        names[end] = legal_name(end.name, taken)
        taken.add(names[end])
    return names
