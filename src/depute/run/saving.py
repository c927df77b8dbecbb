"""Many runs, of which some may fail, and what `--output` writes of them."""

import os
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from depute.errors import InputError
from depute.files import as_json, write_atomically
from depute.media import arrays, drawing
from depute.model import Tensor
from depute.run.picture import draw
from depute.run.predictor import Outcome, Predictor, Run

_SUFFIXES = (*arrays.SUFFIXES, ".jsonl", *drawing.SUFFIXES)


@dataclass(frozen=True)
class Failure:
    file: str
    error: str


class Saver:
    """Writes arrays, a picture, JSON Lines or a folder, by the name, which it checks at once."""

    def __init__(self, path: Path, outputs: Sequence[Tensor], groups: Sequence[list[Path]]) -> None:
        self._path, self._outputs = path, outputs
        self._suffix = "" if path.is_dir() else path.suffix.lower()
        self._lines: list[str] = []
        self._values: list[list[np.ndarray]] = []
        files = [file for group in groups for file in group]
        if self._suffix and self._suffix not in _SUFFIXES:
            raise InputError(f"{path}: the output file must end in {', '.join(_SUFFIXES)}")
        if self._suffix == ".npy" and len(outputs) != 1:
            raise InputError(
                f"{path}: there are {len(outputs)} outputs, and .npy holds one: use .npz"
            )
        if self._suffix in drawing.SUFFIXES and len(groups) > 1:
            raise InputError(f"{path}: there are {len(groups)} inputs to draw on: name a folder")
        if self._suffix and not path.parent.is_dir():
            raise InputError(f"{path}: No such file or directory")
        self._inputs = {file.resolve() for file in files}
        self._root = Path(os.path.commonpath([os.path.abspath(f.parent) for f in files] or ["."]))
        self._check_is_no_input(path)

    def add(self, result: Outcome | Failure) -> None:
        if self._suffix == ".jsonl":
            self._lines.append(as_json(result.run if isinstance(result, Outcome) else result))
        elif isinstance(result, Outcome) and self._suffix in arrays.SUFFIXES:
            self._values.append(result.values)
        elif isinstance(result, Outcome):
            self._draw(result)

    def finish(self) -> None:
        if self._lines:
            self._write(self._path, "".join(f"{line}\n" for line in self._lines).encode())
        elif self._values:
            self._write(self._path, arrays.encode(self._named(), self._suffix))

    def _draw(self, outcome: Outcome) -> None:
        file, path = outcome.run.file, self._path
        if outcome.photo is None or file is None:
            raise InputError(f"{file or path}: there is no input image to draw on")
        if not self._suffix:  # the whole name stays, since a.jpg and a.png may both be there
            path /= f"{Path(os.path.abspath(file)).relative_to(self._root)}.png"
        picture = draw(outcome.photo, outcome.found, outcome.run.outputs)
        self._write(path, drawing.encode(picture, path.suffix))

    def _check_is_no_input(self, path: Path) -> None:
        if path.resolve() in self._inputs:
            raise InputError(f"{path}: the output would replace an input")

    def _write(self, path: Path, content: bytes) -> None:
        self._check_is_no_input(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    def _named(self) -> dict[str, np.ndarray]:
        """Returns the raw outputs by name. Several runs are stacked along a new first axis."""
        named: dict[str, np.ndarray] = {}
        for position, tensor in enumerate(self._outputs):
            values = [run[position] for run in self._values]
            if len({value.shape for value in values}) > 1:
                raise InputError(
                    f"{self._path}: the outputs differ in shape: save one run at a time"
                )
            # The name becomes a file's in an archive, which someone may unpack.
            name = re.sub(r"[^\w:;.-]", "_", tensor.name)[:200].lstrip(".")
            while not name or name in named:
                name = f"{name or 'output'}_{position}"
            named[name] = values[0] if len(values) == 1 else np.stack(values)
        return named


def predict(
    predictor: Predictor, groups: Sequence[list[Path]], destination: Path | None, keep_going: bool
) -> Generator[Run | Failure, None, None]:
    """Yields each run's result. What was done is saved even if the caller stops early."""
    saver = destination and Saver(destination, predictor.model.subgraphs[0].outputs, groups)
    try:
        for files in groups:
            try:
                outcome = predictor(files)
                if saver:
                    saver.add(outcome)
                yield outcome.run
            except InputError as error:
                if not keep_going:
                    raise
                failure = Failure(str(files[0]), str(error))
                if saver:
                    saver.add(failure)
                yield failure
    finally:
        if saver:
            saver.finish()
