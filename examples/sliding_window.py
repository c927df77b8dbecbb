"""Each token attends only to the latest ones, and to the first few, on which models lean.

depute chat model.litertlm --patch examples/sliding_window.py
"""

import numpy as np


def attention(queries, keys, values, mask, window=64, sinks=4):
    is_seen = mask > -np.inf
    age, place = is_seen[:, ::-1].cumsum(1)[:, ::-1], is_seen.cumsum(1)
    mask = np.where((age <= window) | (place <= sinks), mask, -np.inf)
    keys, values = (x.repeat(len(queries) // len(x), 0) for x in (keys, values))
    scores = queries @ keys.swapaxes(1, 2) / queries.shape[-1] ** 0.5 + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ values
