"""The `metal` delegate for tests. Off a Mac it runs on MLX's CPU back end."""

import pytest

from depute.delegates import Metal
from tests.support.graphs import owners


def mlx():
    return pytest.importorskip("mlx.core")


def metal(precision="float32", **arguments):
    mlx()
    return Metal(precision, **arguments)


def opened(g, *outputs, delegate=None):
    """An interpreter in which the delegate took every node."""
    delegate = delegate or metal()
    interpreter = g.open(*outputs, delegates=delegate, strict=True)
    assert set(owners(interpreter)) == {delegate.name}
    return interpreter


def on_metal(g, *outputs, delegate=None):
    return g.run(opened(g, *outputs, delegate=delegate))


def refusal(g, delegate=None):
    """Of the last node."""
    interpreter = g.open(delegates=[delegate or metal(), "reference"], strict=True)
    return interpreter.delegation.nodes[-1].refusals["metal"]
