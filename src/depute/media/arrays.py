"""NumPy's `.npy` and `.npz` files, and JSON on the way out."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from depute.errors import InputError
from depute.media.source import MAX_FILE_BYTES

SUFFIXES = (".npy", ".npz", ".json")


def is_numpy(content: bytes) -> bool:
    return content.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"))


def decode_arrays(content: bytes) -> dict[str, np.ndarray]:
    """Returns a file's arrays by name. The one array of a `.npy` file has the name ""."""
    try:
        if not content.startswith(b"PK"):
            return {"": np.load(io.BytesIO(content), allow_pickle=False)}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            if sum(entry.file_size for entry in entries) > MAX_FILE_BYTES:
                raise ValueError(f"they are over the limit of {MAX_FILE_BYTES:,} bytes")
            if not entries:
                raise ValueError("the archive has none")
            read = np.lib.format.read_array
            return {e.filename[:-4]: read(archive.open(e), allow_pickle=False) for e in entries}
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
        raise InputError(f"its arrays cannot be read: {error}") from None


def encode(arrays: Mapping[str, np.ndarray], suffix: str) -> bytes:
    if suffix == ".json":
        return json.dumps({name: plain(array) for name, array in arrays.items()}).encode()
    # Strings are saved as NumPy's own, which load without pickle.
    arrays = {name: a.astype(bytes) if a.dtype.hasobject else a for name, a in arrays.items()}
    content = io.BytesIO()
    if suffix == ".npy":
        np.save(content, next(iter(arrays.values())))
        return content.getvalue()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
    return content.getvalue()


def plain(array: np.ndarray) -> Any:
    """Returns lists that JSON can hold: NaN and infinity become null, and complex a pair."""
    if array.dtype.hasobject:
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in array.flat]
        return np.array(texts, object).reshape(array.shape).tolist()
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    if array.dtype.kind == "f":
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
    return array.tolist()
