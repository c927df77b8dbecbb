"""MediaPipe's custom operators, whose options are the bytes of a C struct."""

import struct
from typing import Any

from depute.targets.rules import Site

TRANSPOSE_BIAS = "CUSTOM:Convolution2DTransposeBias"
POOL, UNPOOL = "CUSTOM:MaxPoolingWithArgmax2D", "CUSTOM:MaxUnpooling2D"
_FIELDS = "padding stride_w stride_h filter_width filter_height activation".split()


def window(site: Site) -> dict[str, Any]:
    """Returns the options, named as the builtin operators' are. Missing bytes read as zeros."""
    raw = (site.node.custom_options or b"")[:24].ljust(24, b"\0")
    count = 3 if site.node.kind == TRANSPOSE_BIAS else 6
    found = dict(zip(_FIELDS[:count], struct.unpack("<6i", raw), strict=False))
    return found | {"padding": {1: "SAME", 2: "VALID"}.get(found["padding"])}


def has_positive_window(site: Site) -> bool:
    return all(size > 0 for name, size in window(site).items() if name in _FIELDS[1:5])
