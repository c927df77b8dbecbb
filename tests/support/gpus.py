"""The adapters that tests run `gpu` on. Without a GPU they are Mesa's, in software."""

from dataclasses import replace

import numpy as np
import pytest

from depute.delegates import Gpu
from depute.delegates.gpu import compiler, schedule
from depute.delegates.gpu.kernels import depthwise, product
from depute.lower.expression import Load, stored_in
from depute.lower.primitives import Map
from tests.support.graphs import assert_close, owners

TARGETS = {
    "vulkan": dict(backend="vulkan"),
    "vulkan-fp16": dict(backend="vulkan", allow_precision_loss=True),
    "gles": dict(backend="gles"),
}
LARGEST_HALF = 65504


def gpu(target="vulkan", **arguments):
    pytest.importorskip("wgpu")
    delegate = Gpu(**TARGETS[target] | arguments)
    try:
        _ = delegate.device
    except RuntimeError as error:
        pytest.skip(f"no driver for {target}: {error}")
    if target.endswith("fp16") and delegate.precision != "float16":
        pytest.skip("the adapter has no float16")
    return delegate


def with_limits(**limits):
    """A device on which wgpu enforces lower limits than the adapter's."""
    return gpu().wgpu_device.adapter.request_device_sync(required_limits=limits)


def on_gpu(g, *outputs, delegate=None):
    delegate = delegate or gpu()
    interpreter = g.open(*outputs, delegates=delegate, strict=True)
    assert set(owners(interpreter)) == {delegate.name}
    return g.run(interpreter)


def specialise_as_if_large(monkeypatch, choice):
    """For `sustained_speed`: small layers get the widest tiles, and a size is taken untimed."""
    for module in (depthwise, product):
        monkeypatch.setattr(module, "ENOUGH_THREADS", 2)

    launch = pytest.importorskip("depute.delegates.gpu.device.launch")

    def any_size(device, shader, _):
        sizes = launch._sizes(device, shader)
        return sizes[choice % len(sizes)]

    monkeypatch.setattr(launch, "_fastest", any_size)


def store_as_inside_a_model(monkeypatch):
    """A partition's own inputs and outputs are never float16, so each gets a copy that may be."""

    def with_copies(primitives, partition, style):
        outer = {
            t: t if t.type == "INT64" else replace(t) for t in partition.inputs + partition.outputs
        }
        pairs = (
            [(t, outer[t]) for t in partition.inputs],
            [(outer[t], t) for t in partition.outputs],
        )
        before, after = (
            [Map(a, stored_in(a, Load(b))) for a, b in each if a is not b] for each in pairs
        )
        nodes = replace(partition.nodes[0], outputs=partition.inputs), *partition.nodes
        inputs, outputs = (
            tuple(map(outer.get, ends)) for ends in (partition.inputs, partition.outputs)
        )
        whole = replace(partition, nodes=nodes, inputs=inputs, outputs=outputs)
        return schedule.schedule([*before, *primitives, *after], whole, style)

    monkeypatch.setattr(compiler, "schedule", with_copies)


def round_inputs_to_halves(g):
    """So that FLOOR, LESS and the like have one right answer."""
    for tensor, values in g.feeds.items():
        if tensor.type == "FLOAT32":
            g.feeds[tensor] = np.asarray(np.float32(np.float16(values)))


def assert_close_in_halves(got, wanted, context="", tolerance=5 * 2**-10):
    """The tolerance is the one that Android allows a driver in float16."""
    for a, b in zip(got, wanted, strict=True):
        if a.dtype != np.float32:
            assert_close([a], [b], context)
            continue
        assert a.shape == b.shape
        held = (np.clip(x, -LARGEST_HALF, LARGEST_HALF) for x in (a, b))
        np.testing.assert_allclose(*held, rtol=tolerance, atol=tolerance, err_msg=str(context))
