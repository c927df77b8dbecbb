"""Fills the padding around an image, before the kernel that writes the image itself."""

import numpy as np

from depute.delegates.simd.emit.kernel import Kernel
from depute.delegates.simd.view import Ring, View


def border(k: Kernel, padded: View, image: View) -> None:
    """Each gap is filled in whole vectors, which may run into the image, or past its end.

    Every number is read from a table, so all the borders of a model share this function.
    """
    (batch, height, width, _), pixel = image.shape, image.strides[2]
    size, vector = padded.dtype.itemsize, k.lanes * 4
    assert padded.strides[1] == padded.shape[2] * pixel and padded.slack >= vector
    rows = np.add.outer(np.arange(batch) * image.strides[0], np.arange(height) * image.strides[1])
    rows = rows.ravel() + image.start
    starts = np.append(padded.start, rows + (width - 1) * pixel + image.shape[3])
    ends = np.append(rows, (padded.buffer.size - padded.slack) // size)
    gaps = np.stack([starts * size, -((starts - ends) * size // vector)], axis=1)[ends > starts]
    zero = np.full(8 // size, padded.zero, padded.dtype).view(np.int64)
    table = np.concatenate([zero, [len(gaps)], gaps.ravel()])

    filler, base = k.load_splat(k.constant(table)), k.pointer(padded.buffer)
    with k.loop(k.table(table, 1)) as gap:
        start = k.table(table, gap * 2 + 2)
        with k.loop(k.table(table, gap * 2 + 3)) as i:
            k.store(filler, k.address(base, start + i * vector))


def zero_rows(k: Kernel, padded: View) -> None:
    """Fills slots of a ring, margins and all. A unit is a slot."""
    ring = padded.buffer
    assert isinstance(ring, Ring)
    width = min(ring.row_bytes // padded.dtype.itemsize, k.lanes * 4 // padded.dtype.itemsize)
    filler = k.splat(padded.dtype.type(padded.zero)).resized(width)
    with k.shared(ring.slots) as (slot,):
        with k.tiles(ring.row_bytes, width * padded.dtype.itemsize) as (_, offset):
            k.store(filler, k.address(k.pointer(ring), slot * ring.row_bytes + offset))
