"""In a model compiled for an NPU, each DISPATCH_OP has the file offset of its code."""

import numpy as np
from flatbuffers import flexbuffers

from depute.errors import ModelError
from depute.model.graph import Node
from depute.model.options import read_custom_options
from depute.model.write.builder import Blob
from depute.model.write.operators import Code
from depute.model.write.original import CUSTOM_OPTIONS, Original

_MAX_ALIGNMENT = 1 << 16


class Bytecode:
    def __init__(self, original: Original) -> None:
        codes = map(Code.of_table, original.all("operator_codes"))
        dispatching = {i for i, code in enumerate(codes) if code.custom_name == "DISPATCH_OP"}
        self._stored = {
            span: original.span(*span)
            for table in original.operators()
            if table.get("opcode_index", 0) in dispatching
            and (span := _span(original.data(table, CUSTOM_OPTIONS).tobytes()))
        }
        self.blobs: list[Blob] = []
        self._options: list[bytearray] = []

    def custom_options(self, node: Node) -> np.ndarray | None:
        """The node's. If they hold an offset, they are a copy that `link` will correct."""
        if (options := node.custom_options) is None:
            return None
        if node.op != "DISPATCH_OP" or not (span := _span(options)):
            return np.frombuffer(options, np.uint8)
        if span not in self._stored:
            raise ModelError(f"the code of {node.label} is not in the model's file")
        offset, _ = span
        # The vendor chose an alignment, and only the old offset tells of it.
        alignment = min(offset & -offset, _MAX_ALIGNMENT)
        self.blobs.append(Blob(self._stored[span], is_outside=True, alignment=alignment))
        self._options.append(bytearray(options))
        return np.frombuffer(self._options[-1], np.uint8)

    def link(self) -> None:
        """Call it once the blobs have their positions."""
        for options, blob in zip(self._options, self.blobs, strict=True):
            if not flexbuffers.GetRoot(options).AsMap["bytecode_offset"].MutateInt(blob.position):
                raise ModelError("a DISPATCH_OP has no room for the new offset of its code")


def _span(custom_options: bytes) -> tuple[int, int] | None:
    options = read_custom_options(custom_options)
    offset, size = options.get("bytecode_offset"), options.get("bytecode_size")
    if isinstance(offset, int) and isinstance(size, int) and offset > 1 and size > 0:
        return offset, size
    return None
