"""The model's named buffers, and the older list of the same buffers without names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from depute.model.graph import Fields
from depute.model.write.buffers import Buffers, are_equal
from depute.model.write.fields import name_of, updated
from depute.model.write.original import Original


def metadata_fields(
    metadata: Mapping[str, memoryview], original: Original, buffers: Buffers
) -> dict[str, Any]:
    """The root table's `metadata` and `metadata_buffer`."""
    stored = [(name_of(table.get("name")), table) for table in original.all("metadata")]
    # A name may come twice, and then the reader took the last.
    old = {name: table.get("buffer", 0) for name, table in stored}
    new = {name: _buffer(content, old.get(name), buffers) for name, content in metadata.items()}
    tables: list[Fields] = []
    for name, table in stored:
        if name in new:
            is_same = new[name] == old[name]
            index = buffers.keep(table.get("buffer", 0)) if is_same else new[name]
            tables.append(updated(table, buffer=index))
    tables += [{"name": name, "buffer": index} for name, index in new.items() if name not in old]

    fields: dict[str, Any] = {"metadata": tables}
    if len(listed := original.all("metadata_buffer")):
        moved = {index: new.get(name) for name, index in old.items()}
        indices = (moved.get(index, index) for index in listed.tolist())
        fields["metadata_buffer"] = [buffers.keep(i) for i in indices if i is not None]
    return fields


def _buffer(content: memoryview, index: int | None, buffers: Buffers) -> int:
    array = np.frombuffer(content, np.uint8)
    if index is not None and (old := buffers.content(index)) is not None and are_equal(old, array):
        return index
    return buffers.add(array)
