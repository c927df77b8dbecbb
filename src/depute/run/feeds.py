"""Pairs files with a model's inputs."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from depute.errors import InputError, naming
from depute.media import arrays, audio
from depute.media.image import decode_image, image_suffixes
from depute.media.source import read_file
from depute.model import Model, Tensor

Source = Image.Image | audio.Sound | np.ndarray
# For each of a model's inputs, a file and what it holds for that input.
Feed = list[tuple[Path, Source]]


def groups(model: Model, paths: Sequence[Path]) -> list[list[Path]]:
    """Returns the files of each run: one each for a folder or a one-input model, or else all."""
    if paths and (len(model.subgraphs[0].inputs) == 1 or any(path.is_dir() for path in paths)):
        return [[file] for path in paths for file in (within(path) if path.is_dir() else [path])]
    return [list(paths)]


def within(folder: Path) -> list[Path]:
    """Returns the images, sounds and arrays in a folder, at any depth, except hidden ones."""

    def refuse(error: OSError) -> None:
        if error.filename == str(folder):
            raise InputError(f"{folder}: {error.strerror}")
        found.append(Path(error.filename))  # so that it is reported with the other failures

    suffixes, found = {".wav", ".npy", ".npz", *image_suffixes()}, list[Path]()
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += (p for p in paths if p.suffix.lower() in suffixes and not p.is_fifo())
    if not found:
        raise InputError(f"{folder}: the folder has no images, WAV, .npy or .npz files")
    return sorted(found)


def feed(model: Model, files: Sequence[Path]) -> Feed:
    return paired(model, [(path, _decode(path)) for path in files])


def paired(model: Model, files: Sequence[tuple[Path, Mapping[str, Source]]]) -> Feed:
    tensors = model.subgraphs[0].inputs
    positions = {tensor.name: position for position, tensor in enumerate(tensors)}
    by_index = {tensor.index: position for position, tensor in enumerate(tensors)}
    for signature in (s for s in model.signatures if s.subgraph == 0):
        positions |= {name: by_index[i] for name, i in signature.inputs.items() if i in by_index}
    named: dict[int, tuple[Path, Source]] = {}
    unnamed: Feed = []
    for path, sources in files:
        for name, source in sources.items():
            if name and name in positions and positions[name] not in named:
                named[positions[name]] = path, source
            elif len(tensors) == 1 or re.fullmatch(r"(arr_\d+)?", name):
                unnamed.append((path, source))
            else:
                raise InputError(f"{path}: {name!r} is not one of the inputs, {_names(tensors)}")
    if len(named) + len(unnamed) != len(tensors):
        paths = ", ".join(str(path) for path, _ in files)
        raise InputError(
            f"{paths or 'no input file'}: got {len(named) + len(unnamed)} "
            f"of the model's {len(tensors)} inputs, which are {_names(tensors)}"
        )
    return [named.get(position) or unnamed.pop(0) for position in range(len(tensors))]


def _decode(path: Path) -> Mapping[str, Source]:
    content = read_file(path)
    with naming(path):
        if arrays.is_numpy(content):
            return arrays.decode_arrays(content)
        return {"": audio.decode_wav(content) if audio.is_wav(content) else decode_image(content)}


def _names(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.name!r} {list(tensor.shape)}" for tensor in tensors) or "none"
