"""The `precision` argument that delegates share."""

from typing import Literal, get_args

import numpy as np

Precision = Literal["float32", "float16"]


def checked(precision: Precision) -> Precision:
    if precision not in get_args(Precision):
        raise ValueError(f"precision is float16 or float32, not {precision!r}")
    return precision


def allows_float16(precision: Precision | None, **older: bool) -> bool:
    """Checks `precision`, and the flag that was its name before. None stands for not given."""
    for name, flag in older.items():
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} is True or False, not {flag!r}")
        if flag and precision == "float32":
            raise ValueError(f"{name}=True contradicts precision='float32': give only precision")
    return (precision is not None and checked(precision) == "float16") or any(older.values())
