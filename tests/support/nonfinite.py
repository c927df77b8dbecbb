"""Puts NaN and infinities among a graph's inputs."""

import numpy as np

KINDS = {"infinity": [np.inf, -np.inf], "nan": [np.nan]}


def has_floats(graph):
    return any(values.dtype.kind == "f" and values.size for values in graph.feeds.values())


def sown(graph, kind):
    """Feeds in which a few floats of each input are of that kind, and at times the first."""
    feeds = dict(graph.feeds)
    for tensor, values in feeds.items():
        if values.dtype.kind == "f" and values.size:
            places = graph.rng.integers(0, values.size, graph.pick(1, 2, 1 + values.size // 8))
            places[0] *= graph.pick(0, 1, 1)
            feeds[tensor] = values.copy()
            feeds[tensor].flat[places] = graph.rng.choice(KINDS[kind], len(places))
    return feeds


def blurred(results):
    """With infinities as NaN. Which of them comes out can depend on the order of the arithmetic."""
    return [np.where(np.isinf(x), np.nan, x) if x.dtype.kind in "fc" else x for x in results]
