"""Runs a model on one set of files at a time, and reads its outputs."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from depute.errors import InputError, InvokeError, ModelError, PrepareError, naming
from depute.interpreter import Interpreter
from depute.media.labels import MAX_LABELS_BYTES, Labels, parse_labels
from depute.media.source import read_file
from depute.model import Model
from depute.model.metadata import Metadata, packed_file, read_metadata
from depute.ops.helpers.quantized import dequantize
from depute.ops.resources import FirstState
from depute.run import feeds
from depute.run.findings import Detection, Findings, Keypoints, Segment, class_counts, find
from depute.run.inputs import Fitter, Settings
from depute.run.outputs import Output, summarise


@dataclass(frozen=True)
class Input:
    name: str
    file: str
    notes: list[str]


@dataclass(frozen=True)
class Run:
    # That of the first input.
    file: str | None
    inputs: list[Input]
    outputs: list[Output]
    # Each is None unless the model gives that kind of result.
    detections: list[Detection] | None
    keypoints: Keypoints | None
    segments: list[Segment] | None
    milliseconds: float


@dataclass(frozen=True)
class Outcome:
    """A run's report, with what it takes to save it."""

    run: Run
    values: list[np.ndarray]
    found: Findings
    photo: Image.Image | None


class Predictor:
    def __init__(
        self, interpreter: Interpreter, settings: Settings, labels_file: Path | None, top: int
    ) -> None:
        self.model = interpreter._model
        # What holds for all runs, such as a doubt about the labels.
        self.notes: dict[str, None] = {}
        self._interpreter, self._settings, self._top = interpreter, settings, top
        self._first_state = FirstState()
        self._metadata = self._read_metadata()
        self._labels = self._read_labels(labels_file)

    def operators(self) -> dict[str, int]:
        """Returns how many operators each delegate runs."""
        owners = Counter(node.delegate for node in self._interpreter.delegation.nodes)
        return dict(owners.most_common())

    def __call__(self, files: Sequence[Path]) -> Outcome:
        graph, feed = self.model.subgraphs[0], feeds.feed(self.model, files)
        inputs, size = self._set_inputs(feed)
        start = time.perf_counter()
        try:
            self._interpreter.invoke()
        except InvokeError as error:
            raise InputError(f"{', '.join(map(str, files))}: {error}") if files else error from None
        elapsed = (time.perf_counter() - start) * 1e3
        values = [np.asarray(self._interpreter.get_tensor(t.index)) for t in graph.outputs]
        real = list(map(dequantize, graph.outputs, values))
        triples = zip(graph.outputs, real, self._labels, strict=True)
        outputs = [summarise(*triple, self._top) for triple in triples]
        found = find(graph, real, self._labels, size, self._top)
        if found.assumption:
            self.notes[found.assumption] = None
        elif found.detections is None:
            self._check_labels(outputs)
        results = found.detections, found.keypoints, found.segments
        run = Run(inputs[0].file if inputs else None, inputs, outputs, *results, elapsed)
        photo = next((source for _, source in feed if isinstance(source, Image.Image)), None)
        return Outcome(run, values, found, photo)

    def _set_inputs(self, feed: feeds.Feed) -> tuple[list[Input], tuple[int, int] | None]:
        """Sets the inputs. Returns their notes, and the size that the first image was scaled to."""
        interpreter, tensors = self._interpreter, self.model.subgraphs[0].inputs
        inputs, values, size = [], [], None
        for tensor, about, (path, source) in zip(tensors, self._metadata.inputs, feed, strict=True):
            fitter = Fitter(tensor, about, self._settings)
            with naming(path):
                values.append(fitter.fit(source))
            interpreter.resize_tensor_input(tensor.index, values[-1].shape)
            inputs.append(Input(tensor.name, str(path), fitter.notes))
            size = size or fitter.image_size
        try:
            interpreter.allocate_tensors()
        except PrepareError as error:
            if all(value.shape == t.shape for t, value in zip(tensors, values, strict=True)):
                raise
            raise InputError(f"{feed[0][0]}: the model cannot take its shape: {error}") from None
        self._first_state.restore(self._interpreter._context.resources)
        for tensor, value in zip(tensors, values, strict=True):
            interpreter.set_tensor(tensor.index, value)
        return inputs, size

    def _read_metadata(self) -> Metadata:
        try:
            return read_metadata(self.model)
        except ModelError as error:
            self.notes[f"{error}, so it is ignored"] = None
            return read_metadata(Model(self.model.subgraphs))

    def _read_labels(self, path: Path | None) -> list[Labels]:
        """Returns the labels of each output."""
        counts = class_counts(self.model.subgraphs[0])
        if path:
            content = read_file(path, MAX_LABELS_BYTES)
            with naming(path):
                return [parse_labels(content, counts)] * len(self._metadata.outputs)
        found: list[Labels] = []
        for output in self._metadata.outputs:
            try:
                name = output.labels_file
                found.append(parse_labels(packed_file(self.model, name), counts) if name else {})
            except (ModelError, InputError) as error:
                self.notes[f"no labels: {error}"] = None
                found.append({})
        return found

    def _check_labels(self, outputs: Sequence[Output]) -> None:
        pairs = zip(outputs, self._labels, strict=True)
        scored = [(max(output.shape), labels) for output, labels in pairs if output.top and labels]
        if scored and not any(max(labels) + 1 == count for count, labels in scored):
            count, labels = scored[0]
            note = f"there are {len(labels)} labels for {count} classes"
            self.notes[f"{note}, so the names may be shifted"] = None
