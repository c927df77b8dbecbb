"""The values that a model is tried on: the user's, or seeded ones."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from depute.errors import InputError, ModelError, naming
from depute.model import Model, Tensor
from depute.model.metadata import read_metadata
from depute.ops.memory import check_room
from depute.run import feeds
from depute.run.inputs import Fitter, Settings

# A value for each input, by its index.
Sample = dict[int, np.ndarray]
Input = str | os.PathLike | np.ndarray | Mapping[str, np.ndarray]
Inputs = Input | Sequence[Input]

SEEDED = 3
MAX_SAMPLES = 1000


def seeded(inputs: Sequence[Tensor]) -> list[Sample]:
    check_room(SEEDED * sum(tensor.size * 8 for tensor in inputs))
    rng = np.random.default_rng(0)
    return [{tensor.index: _random(tensor, rng) for tensor in inputs} for _ in range(SEEDED)]


def _random(tensor: Tensor, rng: np.random.Generator) -> np.ndarray:
    dtype, shape = tensor.dtype, tensor.shape
    if dtype.hasobject:
        return np.full(shape, np.array(b"text", object))
    if dtype.kind in "fc":
        return np.asarray(rng.random(shape), dtype)
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max + 1, shape), dtype)
    return np.asarray(rng.integers(0, 2, shape), dtype)  # masks and indices


def given(model: Model, inputs: Inputs) -> list[Sample]:
    """Fits the user's inputs as `depute run` does. The first fixes any dynamic sizes."""
    is_one = isinstance(inputs, str) or not isinstance(inputs, Sequence)
    items: list = [inputs] if is_one else [*inputs]  # type: ignore[misc]
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    arrays = [item for item in items if not isinstance(item, str | os.PathLike)]
    groups = feeds.groups(model, paths) if paths else []
    if not 0 < (count := len(groups) + len(arrays)) <= MAX_SAMPLES:
        raise InputError(f"there are {count:,} inputs: give from 1 to {MAX_SAMPLES:,}")
    tensors, found = [*model.subgraphs[0].inputs], list[Sample]()
    try:
        metadata = read_metadata(model)
    except ModelError:
        metadata = read_metadata(Model(model.subgraphs))
    from_files = (feeds.feed(model, files) for files in groups)
    for feed in chain(from_files, (_feed(model, item) for item in arrays)):
        found.append(sample := {})
        for position, (path, source) in enumerate(feed):
            tensor = tensors[position]
            with naming(path):
                value = Fitter(tensor, metadata.inputs[position], Settings()).fit(source)
            sample[tensor.index] = value
            tensors[position] = replace(tensor, shape=value.shape, shape_signature=None)
    return found


def _feed(model: Model, item: np.ndarray | Mapping[str, np.ndarray]) -> feeds.Feed:
    named = item if isinstance(item, Mapping) else {"": item}
    return feeds.paired(model, [(Path("inputs"), {k: np.asarray(v) for k, v in named.items()})])
