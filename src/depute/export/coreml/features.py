"""An image as an input, and class labels for an output."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from depute.delegates.coreml.convert.edges import Pixels
from depute.errors import InputError
from depute.export.coreml.graph import End
from depute.media.labels import MAX_LABELS_BYTES, parse_labels
from depute.media.source import read_file
from depute.model import Model, Tensor
from depute.model.metadata import TensorMetadata, read_metadata
from depute.ops.helpers.quantized import is_quantized, scale_of, zero_of

_CHANNELS = 1, 3


def image_input(
    model: Model, ends: Sequence[End], mean: Sequence[float], std: Sequence[float], notes: list[str]
) -> tuple[End, Pixels]:
    """The first input that can be an image. Pixels are normalised as `depute run` does it."""
    end = next((end for end in ends if _channel_axis(end.tensor)), None)
    if end is None:
        raise ValueError("it has no input that is one image, with 1 or 3 channels")
    tensor, axis = end.tensor, _channel_axis(end.tensor)
    channels = (*tensor.shape, 1)[axis]
    described = zip(model.subgraphs[0].inputs, read_metadata(model).inputs, strict=True)
    metadata = next((m for own, m in described if own.name == tensor.name), TensorMetadata())
    is_real = tensor.dtype.kind == "f" or is_quantized(tensor)
    if mean or std or (metadata.mean and metadata.std and is_real):
        origin = "as asked" if mean or std else "from the model's metadata"
        mean, std = mean or metadata.mean or (0,), std or metadata.std or (1,)
    else:
        origin, mean, std = "by assumption; --mean and --std change that", (0,), (255,)
        if tensor.dtype.kind != "f":  # the pixels are then its steps
            lowest = -128 if tensor.type == "INT8" else 0
            mean, std = (zero_of(tensor) - lowest,), (1 / scale_of(tensor),)
    is_sound = np.isfinite([*mean, *std]).all() and all(std)
    if {len(mean), len(std)} - {1, channels} or not is_sound:
        raise ValueError(
            f"the mean and std need one value, or one for each of {channels} channels, "
            "and std cannot be 0"
        )
    shown = (",".join(f"{value:g}" for value in values) for values in (mean, std))
    notes.append("pixels are normalised with mean {} and std {}, {}".format(*shown, origin))
    return end, Pixels(1 / np.array(std), -np.array(mean) / np.array(std), axis == 1)


def classes(path: Path, ends: Sequence[End]) -> tuple[End, list[str]]:
    """The first output with a score for each label. Labels are keys, so none may repeat."""
    scored = [e for e in ends if e.tensor.size in e.tensor.shape and _has_scores(e.tensor)]
    content, counts = read_file(path, MAX_LABELS_BYTES), [end.tensor.size for end in scored]
    try:
        labels = parse_labels(content, counts)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if (count := max(labels, default=-1) + 1) not in counts:
        has = " or ".join(map(str, counts)) or "no"
        raise InputError(f"{path}: it has {count} labels, and the model has {has} class scores")
    names = [labels.get(index) or str(index) for index in range(count)]
    while len(times := Counter(names)) < count:
        names = [f"{name} ({i})" if times[name] > 1 else name for i, name in enumerate(names)]
    return scored[counts.index(count)], names


def _has_scores(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "f" or is_quantized(tensor)


def _channel_axis(tensor: Tensor) -> int:
    """0 if it is no image. A grey one may be without that last axis."""
    shape = (*tensor.shape, 1) if len(tensor.shape) == 3 else tensor.shape
    if len(shape) != 4 or shape[0] != 1 or tensor.type not in ("FLOAT32", "INT8", "UINT8", "INT16"):
        return 0
    if shape[3] in _CHANNELS and min(shape[1:3]) > 1:
        return 3
    return 1 if shape[1] in _CHANNELS and min(shape[2:]) > 1 else 0
