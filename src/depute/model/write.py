"""A `Model` to the bytes of a `.tflite` file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from depute.model import schema
from depute.model.graph import Model, Node, Quantization, SparseLevel, Sparsity, Subgraph, Tensor
from depute.model.options import union_slot
from depute.model.strings import encode_strings

# A field is an offset to something already written, a (struct code, value) pair, or absent.
Field = int | tuple[str, Any] | None

_PREPEND = {
    "?": "Bool",
    "b": "Int8",
    "B": "Uint8",
    "i": "Int32",
    "I": "Uint32",
    "q": "Int64",
    "f": "Float32",
}
_LARGEST_OLD_CODE = 127


def serialize(model: Model) -> bytes:
    """Tensors are numbered by their place in the subgraph. The result is limited to 2 GiB."""
    return _Writer().model(model)


def _content(tensor: Tensor) -> bytes:
    if tensor.data is None:
        return b""
    return encode_strings(tensor.data) if tensor.type == "STRING" else tensor.data.tobytes()


class Builder:
    """Writes tables by slot, as `flatbuffer.Table` reads them."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder()

    def table(self, fields: Mapping[int, Field]) -> int:
        self._builder.StartObject(max(fields, default=0) + 1)
        for slot, field in fields.items():
            if isinstance(field, tuple):
                code, value = field
                getattr(self._builder, f"Prepend{_PREPEND[code]}Slot")(slot, value, None)
            elif field is not None:
                self._builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return self._builder.EndObject()

    def tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return self._builder.EndVector()

    def array(self, values: Any, code: str = "i") -> int:
        return self._builder.CreateNumpyVector(np.array(values, "<" + code))

    def blob(self, content: bytes) -> int:
        self._builder.Prep(16, len(content))  # LiteRT reads weights in place
        return self._builder.CreateByteVector(content)

    def string(self, text: str) -> int:
        return self._builder.CreateString(text)

    def finish(self, root: int, identifier: bytes) -> bytes:
        self._builder.Finish(root, identifier)
        return bytes(self._builder.Output())


class _Writer(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.buffers = {b"": 0}
        self.codes: dict[tuple[str, bool, int], int] = {}

    def buffer(self, content: bytes) -> tuple[str, int]:
        return "I", self.buffers.setdefault(content, len(self.buffers))

    def model(self, model: Model) -> bytes:
        subgraphs = [self.subgraph(subgraph) for subgraph in model.subgraphs]
        metadata = [
            self.table({0: self.string(name), 1: self.buffer(bytes(content))})
            for name, content in model.metadata.items()
        ]
        signatures = [
            self.table(
                {
                    0: self.tensor_map(signature.inputs),
                    1: self.tensor_map(signature.outputs),
                    2: self.string(signature.key),
                    4: ("I", signature.subgraph),
                }
            )
            for signature in model.signatures
        ]
        buffers = [self.table({0: self.blob(data) if data else None}) for data in self.buffers]
        root = {
            0: ("I", schema.VERSION),
            1: self.tables([self.code(*code) for code in self.codes]),
            2: self.tables(subgraphs),
            3: self.string(model.description),
            4: self.tables(buffers),
            6: self.tables(metadata),
            7: self.tables(signatures),
        }
        return self.finish(self.table(root), schema.IDENTIFIER)  # type: ignore[arg-type]

    def code(self, op: str, is_custom: bool, version: int) -> int:
        number = schema.OPERATORS.index("CUSTOM" if is_custom else op)
        name = self.string(op) if is_custom else None
        old_number = min(number, _LARGEST_OLD_CODE)
        return self.table({0: ("b", old_number), 1: name, 2: ("i", version), 3: ("i", number)})

    def tensor_map(self, indices: Mapping[str, int]) -> int:
        entries = indices.items()
        return self.tables([self.table({0: self.string(k), 1: ("I", i)}) for k, i in entries])

    def subgraph(self, subgraph: Subgraph) -> int:
        self.positions = {tensor: i for i, tensor in enumerate(subgraph.tensors)}
        return self.table(
            {
                0: self.tables([self.tensor(tensor) for tensor in subgraph.tensors]),
                1: self.indices(subgraph.inputs),
                2: self.indices(subgraph.outputs),
                3: self.tables([self.node(node) for node in subgraph.nodes]),
                4: self.string(subgraph.name),
            }
        )

    def indices(self, tensors: Iterable[Tensor | None]) -> int:
        return self.array([self.positions[tensor] if tensor else -1 for tensor in tensors])

    def tensor(self, tensor: Tensor) -> int:
        return self.table(
            {
                0: self.array(tensor.shape),
                1: ("b", schema.TENSOR_TYPES.index(tensor.type)),
                2: self.buffer(_content(tensor)),
                3: self.string(tensor.name),
                4: self.quantization(tensor.quantization) if tensor.quantization else None,
                5: ("?", tensor.is_variable),
                6: self.sparsity(tensor.sparsity) if tensor.sparsity else None,
                7: self.array(tensor.shape_signature) if tensor.shape_signature else None,
                8: ("?", True),
            }
        )

    def quantization(self, quantization: Quantization) -> int:
        fields: dict[int, Field] = {
            2: self.array(quantization.scales, "f"),
            3: self.array(quantization.zero_points, "q"),
            6: ("i", quantization.axis),
        }
        if blocks := quantization.blocks:
            axes = None if blocks.axes is None else self.array(blocks.axes)
            fields[4] = ("B", 2 if axes is None else 3)
            fields[5] = self.table(
                {
                    0: ("i", blocks.scales),
                    1: ("i", blocks.zero_points),
                    2: ("i", blocks.size),
                    3: axes,
                }
            )
        return self.table(fields)

    def sparsity(self, sparsity: Sparsity) -> int:
        levels = self.tables([self.sparse_level(level) for level in sparsity.levels])
        blocks = self.array(sparsity.block_map) if sparsity.block_map else None
        return self.table({0: self.array(sparsity.traversal_order), 1: blocks, 2: levels})

    def sparse_level(self, level: SparseLevel) -> int:
        if level.segments is None:
            return self.table({0: ("b", 0), 1: ("i", level.size)})
        segments, indices = (
            self.table({0: self.array(v)}) for v in (level.segments, level.indices)
        )
        return self.table({0: ("b", 1), 2: ("B", 1), 3: segments, 4: ("B", 1), 5: indices})

    def node(self, node: Node) -> int:
        code = (node.op, node.custom_options is not None, node.version)
        fields: dict[int, Field] = {
            0: ("I", self.codes.setdefault(code, len(self.codes))),
            1: self.indices(node.operands),
            2: self.indices(node.outputs),
            5: self.blob(node.custom_options) if node.custom_options else None,
            8: self.indices(node.intermediates),
        }
        if description := schema.option_tables().get(node.kind):
            given = (field for field in description.fields if field.name in node.options)
            slot, tag = union_slot(description.tag)
            fields[slot] = ("B", tag)
            fields[slot + 1] = self.table(
                {field.slot: self.option(field, node.options[field.name]) for field in given}
            )
        return self.table(fields)

    def option(self, field: schema.Field, value: Any) -> Field:
        if field.type == "string":
            return self.string(value)
        if field.is_vector:
            return self.array(value, field.code)
        names = schema.ENUMS.get(field.type)
        return field.code, names.index(value) if names else value
