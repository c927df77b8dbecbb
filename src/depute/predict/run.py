"""Pairs files with a model's inputs, runs it, and reads its outputs."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from depute.errors import InputError, ModelError
from depute.interpreter import Interpreter
from depute.media import arrays, audio
from depute.media.image import decode_image
from depute.media.labels import MAX_LABELS_BYTES, parse_labels
from depute.media.source import read_file
from depute.model import Model, Tensor
from depute.model.metadata import Metadata, packed_file, read_metadata
from depute.predict import outputs
from depute.predict.inputs import Fitter, Settings
from depute.predict.outputs import Detection, Output

Source = Image.Image | audio.Sound | np.ndarray
# For each of a model's inputs, a file and what it holds for that input.
Feed = list[tuple[Path, Source]]


@dataclass(frozen=True)
class Input:
    name: str
    file: str
    notes: list[str]


@dataclass(frozen=True)
class Run:
    inputs: list[Input]
    outputs: list[Output]
    # None unless the model is a detector. Its four outputs are then in here.
    detections: list[Detection] | None
    milliseconds: float


@dataclass(frozen=True)
class Prediction:
    runs: list[Run]
    notes: list[str]
    # How many operators each delegate ran.
    operators: dict[str, int]


def predict(
    interpreter: Interpreter,
    files: Sequence[Path],
    settings: Settings,
    labels_file: Path | None = None,
    top: int = 5,
    destination: Path | None = None,
) -> Prediction:
    """A model with one input runs once for each file. Another takes all the files at once."""
    model, notes = interpreter._model, list[str]()
    graph, metadata = model.subgraphs[0], _metadata(model, notes)
    if destination:
        arrays.check_destination(destination, len(graph.outputs))
    labels = _labels(model, metadata, labels_file, notes)
    runs, results = [], []
    for feed in _feeds(model, files):
        inputs = _set_inputs(interpreter, feed, metadata, settings)
        start = time.perf_counter()
        interpreter.invoke()
        elapsed = (time.perf_counter() - start) * 1e3
        values = [np.asarray(interpreter.get_tensor(tensor.index)) for tensor in graph.outputs]
        triples = zip(graph.outputs, values, labels, strict=True)
        summaries = [outputs.summarise(*triple, top) for triple in triples]
        found = None
        if parts := [graph.outputs.index(tensor) for tensor in outputs.detection_outputs(graph)]:
            names = next((labels[part] for part in parts if labels[part]), {})
            found = outputs.detections([values[part] for part in parts], names, top)
        runs.append(Run(inputs, summaries, found, elapsed))
        results += [values] if destination else []
    if labels_file and not runs[0].detections:
        notes += _label_mismatch(labels[0], runs[0])
    if destination:
        arrays.save_arrays(destination, _named(graph.outputs, results))
    owners = Counter(node.delegate for node in interpreter.delegation.nodes)
    return Prediction(runs, notes, dict(owners.most_common()))


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _decode(path: Path) -> Mapping[str, Source]:
    content = read_file(path)
    with _about(path):
        if arrays.is_numpy(content):
            return arrays.decode_arrays(content)
        return {"": audio.decode_wav(content) if audio.is_wav(content) else decode_image(content)}


def _feeds(model: Model, files: Sequence[Path]) -> Iterator[Feed]:
    tensors = model.subgraphs[0].inputs
    positions = {tensor.name: position for position, tensor in enumerate(tensors)}
    for signature in (s for s in model.signatures if s.subgraph == 0):
        by_index = {tensor.index: position for position, tensor in enumerate(tensors)}
        positions |= {name: by_index[i] for name, i in signature.inputs.items() if i in by_index}
    for batch in [[path] for path in files] if len(tensors) == 1 and files else [files]:
        named: dict[int, tuple[Path, Source]] = {}
        unnamed: Feed = []
        for path in batch:
            for name, source in _decode(path).items():
                if name and name in positions and positions[name] not in named:
                    named[positions[name]] = path, source
                elif len(tensors) == 1 or re.fullmatch(r"(arr_\d+)?", name):
                    unnamed.append((path, source))
                else:
                    raise InputError(
                        f"{path}: {name!r} is not one of the inputs, {_names(tensors)}"
                    )
        if len(named) + len(unnamed) != len(tensors):
            raise InputError(
                f"{', '.join(map(str, batch)) or 'no input file'}: got {len(named) + len(unnamed)} "
                f"of the model's {len(tensors)} inputs, which are {_names(tensors)}"
            )
        yield [named.get(position) or unnamed.pop(0) for position in range(len(tensors))]


def _names(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.name!r} {list(tensor.shape)}" for tensor in tensors) or "none"


def _set_inputs(
    interpreter: Interpreter, feed: Feed, metadata: Metadata, settings: Settings
) -> list[Input]:
    tensors, inputs, values = interpreter._model.subgraphs[0].inputs, [], []
    for tensor, about, (path, source) in zip(tensors, metadata.inputs, feed, strict=True):
        fitter = Fitter(tensor, about, settings)
        with _about(path):
            values.append(fitter.fit(source))
        interpreter.resize_tensor_input(tensor.index, values[-1].shape)
        inputs.append(Input(tensor.name, str(path), fitter.notes))
    interpreter.allocate_tensors()
    interpreter.reset_all_variables()
    for tensor, value in zip(tensors, values, strict=True):
        interpreter.set_tensor(tensor.index, value)
    return inputs


def _metadata(model: Model, notes: list[str]) -> Metadata:
    try:
        return read_metadata(model)
    except ModelError as error:
        notes.append(f"{error}, so it is ignored")
        return read_metadata(Model(model.subgraphs))


def _labels(
    model: Model, metadata: Metadata, path: Path | None, notes: list[str]
) -> list[dict[int, str]]:
    """For each output."""
    if path:
        content = read_file(path, MAX_LABELS_BYTES)
        with _about(path):
            return [parse_labels(content)] * len(metadata.outputs)
    found: list[dict[int, str]] = []
    for output in metadata.outputs:
        try:
            name = output.labels_file
            found.append(parse_labels(packed_file(model, name)) if name else {})
        except (ModelError, InputError) as error:
            notes.append(f"no labels: {error}")
            found.append({})
    return found


def _label_mismatch(labels: Mapping[int, str], run: Run) -> list[str]:
    counts = [max(output.shape) for output in run.outputs if output.top]
    if not counts or max(labels, default=-1) + 1 in counts:
        return []
    return [f"there are {len(labels)} labels for {counts[0]} classes, so the names may be shifted"]


def _named(tensors: Sequence[Tensor], results: Sequence[list[np.ndarray]]) -> dict[str, np.ndarray]:
    """As the model gave them. Several runs are stacked along a new first axis."""
    named: dict[str, np.ndarray] = {}
    for position, (tensor, values) in enumerate(
        zip(tensors, zip(*results, strict=True), strict=True)
    ):
        if len({value.shape for value in values}) > 1:
            raise InputError("the outputs differ in shape between inputs: save one run at a time")
        # The name becomes a file's in an archive, which someone may unpack.
        name = re.sub(r"[^\w:;.-]", "_", tensor.name)[:200].lstrip(".")
        while not name or name in named:
            name = f"{name or 'output'}_{position}"
        named[name] = values[0] if len(values) == 1 else np.stack(values)
    return named
