"""Constants that a file stores sparsely or in less than a NumPy element, as plain arrays."""

import weakref
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from depute.errors import ModelError
from depute.model.file import let_go
from depute.model.graph import Quantization, Tensor
from depute.model.sparse import densify

_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2, "BFLOAT16": 16}
_widened_arrays = weakref.WeakValueDictionary[tuple[int, int, str], np.ndarray]()


def is_packed(tensor: Tensor) -> bool:
    if tensor.data is None:
        return tensor.is_external
    blockwise = tensor.quantization and tensor.quantization.blocks
    return bool(tensor.type in _BITS or tensor.sparsity or blockwise)


def unpacked(tensor: Tensor, neighbours: Sequence[Tensor]) -> Tensor:
    """`neighbours` are the tensors of its subgraph, one of which may hold its scales."""
    data, kind = tensor.data, tensor.type
    if data is None:
        raise ModelError(f"the data of tensor {tensor.index} is in a separate file: not supported")
    if kind in _BITS:
        data = _widened_once(data, kind)
        kind = data.dtype.name.upper()
    elif tensor.is_opaque:
        return tensor
    if tensor.sparsity:
        data = densify(data.ravel(), tensor.shape, tensor.sparsity)
    if data.size < tensor.size:
        raise ModelError(f"tensor {tensor.index} has too few bytes for {list(tensor.shape)}")
    data = data.ravel()[: tensor.size].reshape(tensor.shape)
    data.flags.writeable = False
    quantization = _with_block_scales(tensor, neighbours)
    return replace(tensor, type=kind, data=data, quantization=quantization, sparsity=None)


def _widened_once(raw: np.ndarray, kind: str) -> np.ndarray:
    """Each signature has its own tensors on the same bytes."""
    key = raw.ctypes.data, raw.nbytes, kind
    if (wide := _widened_arrays.get(key)) is None:
        wide = _widened_arrays[key] = _widened(raw, kind)
        weakref.finalize(wide, id, raw)  # so that nothing else can come to lie at that address
        let_go(raw)
    return wide


def _widened(raw: np.ndarray, kind: str) -> np.ndarray:
    if kind == "BFLOAT16":
        return (raw[: len(raw) // 2 * 2].view("<u2").astype(np.uint32) << 16).view(np.float32)
    bits = _BITS[kind]  # the first element is in a byte's lowest bits
    at_the_top = raw[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return at_the_top.view(np.uint8 if kind == "UINT4" else np.int8) >> (8 - bits)


def _with_block_scales(tensor: Tensor, neighbours: Sequence[Tensor]) -> Quantization | None:
    """A block is `size` neighbours along the last axis."""
    quantization = tensor.quantization
    if not quantization or not (blocks := quantization.blocks):
        return quantization
    along_the_last = (*[1] * (len(tensor.shape) - 1), blocks.size)
    if blocks.axes is not None or blocks.shape not in ((), along_the_last):
        raise ModelError(f"tensor {tensor.index} is quantized along several axes: not supported")
    holder = neighbours[blocks.scales] if 0 <= blocks.scales < len(neighbours) else None
    scales = None if holder is None or holder.sparsity else holder.data
    if holder and scales is not None and holder.type == "BFLOAT16":
        scales = _widened(scales, holder.type)
    if (
        scales is None
        or scales.dtype.kind != "f"
        or not (tensor.shape and blocks.size > 0 and tensor.shape[-1] % blocks.size == 0)
        or scales.size * blocks.size != tensor.size
    ):
        raise ModelError(f"the block scales of tensor {tensor.index} do not fit it")
    # A writer that omits the field leaves it at 0, which is seldom a constant.
    if 0 < blocks.zero_points < len(neighbours):
        zeros = neighbours[blocks.zero_points]
        if zeros.is_external or (zeros.data is not None and zeros.data.any()):
            raise ModelError(f"tensor {tensor.index} has blockwise zero points: not supported")
    scales = scales.astype(np.float32).ravel()
    return replace(quantization, scales=scales, zero_points=np.broadcast_to(0, scales.shape))
