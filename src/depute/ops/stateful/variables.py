"""Resource variables and hash tables. A handle is a constant that holds a key of `Resources`."""

import numpy as np

from depute.errors import InvokeError
from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import (
    DynamicShape,
    require,
    require_same_type,
    require_scalar,
    require_type,
)
from depute.ops.registry import operator
from depute.ops.resources import Resources

_ENTRY_TYPES = ("STRING", "INT64", "INT32", "FLOAT32")


def _handle_shape(node: Node) -> Shape:
    require_type(node.outputs[0], "RESOURCE")
    return (1,) if node.op == "HASHTABLE" else ()


@operator("VAR_HANDLE", "HASHTABLE", shape=_handle_shape)
def handle(node: Node) -> str:
    names = ("table_id",) if node.op == "HASHTABLE" else ("container", "shared_name")
    return repr([node.options[name] for name in names])


def _read_shape(node: Node, handle: Tensor) -> Shape:
    require_scalar(handle, "RESOURCE")
    require(len(node.outputs) == 1, "it must have one output")
    raise DynamicShape("a variable's shape may change")


@operator("READ_VARIABLE", shape=_read_shape, has_effects=True)
def read(node: Node, resources: Resources, handle: np.ndarray) -> np.ndarray:
    value = resources.entries.get(handle.item())
    if not isinstance(value, np.ndarray):
        raise InvokeError("the variable has not been assigned")
    if value.dtype != node.outputs[0].dtype:
        raise InvokeError(f"the variable holds {value.dtype}, not {node.outputs[0].type}")
    return value


def _assign_shape(node: Node, handle: Tensor, value: Tensor) -> list[Shape]:
    require_scalar(handle, "RESOURCE")
    return []


@operator("ASSIGN_VARIABLE", shape=_assign_shape, has_effects=True)
def assign(node: Node, resources: Resources, handle: np.ndarray, value: np.ndarray) -> list:
    resources.assign(handle.item(), value.astype(node.inputs[1].dtype, copy=False))
    return []


def _import_shape(node: Node, table: Tensor, keys: Tensor, values: Tensor) -> list[Shape]:
    require_scalar(table, "RESOURCE")
    require_type(keys, *_ENTRY_TYPES)
    require_type(values, *_ENTRY_TYPES)
    require(keys.shape == values.shape, "its keys and values differ in shape")
    return []


@operator("HASHTABLE_IMPORT", shape=_import_shape, has_effects=True)
def fill_table(
    node: Node, resources: Resources, table: np.ndarray, keys: np.ndarray, values: np.ndarray
) -> list:
    """As in LiteRT, a table is filled once, and the first value of a key counts."""
    if resources.entries.get(table.item()) is None:
        pairs = zip(keys.ravel()[::-1].tolist(), values.ravel()[::-1].tolist(), strict=True)
        resources.put(table.item(), (node.inputs[2].type, dict(pairs)))
    return []


def _find_shape(node: Node, table: Tensor, keys: Tensor, default: Tensor) -> Shape:
    require_scalar(table, "RESOURCE")
    require_type(keys, *_ENTRY_TYPES)
    require_same_type(default, node.outputs[0])
    require(default.size > 0, "its default value is empty")
    return keys.shape


@operator("HASHTABLE_FIND", shape=_find_shape, has_effects=True)
def find(
    node: Node, resources: Resources, table: np.ndarray, keys: np.ndarray, default: np.ndarray
) -> np.ndarray:
    entry = resources.entries.get(table.item())
    if not isinstance(entry, tuple) or entry[0] != node.outputs[0].type:
        raise InvokeError(f"the table has not been filled with {node.outputs[0].type} values")
    fallback = default.flat[0]
    return np.array([entry[1].get(key, fallback) for key in keys.ravel().tolist()], default.dtype)


def _size_shape(node: Node, table: Tensor) -> Shape:
    require_scalar(table, "RESOURCE")
    require_type(node.outputs[0], "INT64")
    return (1,)


@operator("HASHTABLE_SIZE", shape=_size_shape, has_effects=True)
def size(node: Node, resources: Resources, table: np.ndarray) -> int:
    entry = resources.entries.get(table.item())
    return len(entry[1]) if isinstance(entry, tuple) else 0
