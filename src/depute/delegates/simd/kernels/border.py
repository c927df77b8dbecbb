"""Fills the padding around an image, before the kernel that writes the image itself."""

import numpy as np

from depute.delegates.simd.kernel import Kernel
from depute.delegates.simd.view import View


def border(k: Kernel, padded: View, image: View) -> None:
    """Each gap is filled in whole vectors, which may run into the image, or past its end.

    Every number is read from a table, so all the borders of a model share this function.
    """
    batch, height, width, channels = image.shape
    size, vector = padded.dtype.itemsize, k.lanes * 4
    assert padded.is_dense and padded.slack >= vector
    rows = np.add.outer(np.arange(batch) * image.strides[0], np.arange(height) * image.strides[1])
    rows = rows.ravel() + image.start
    starts = np.append(padded.start, rows + width * channels)
    ends = np.append(rows, padded.start + np.prod(padded.shape))
    gaps = np.stack([starts * size, -((starts - ends) * size // vector)], axis=1)[ends > starts]
    zero = np.full(8 // size, padded.zero, padded.dtype).view(np.int64)
    table = np.concatenate([zero, [len(gaps)], gaps.ravel()])

    filler, base = k.load_splat(k.constant(table)), k.pointer(padded.buffer)
    with k.loop(k.table(table, 1)) as gap:
        start = k.table(table, gap * 2 + 2)
        with k.loop(k.table(table, gap * 2 + 3)) as i:
            k.store(filler, k.address(base, start + i * vector))
