"""Builds small models with random values, and runs them."""

from dataclasses import replace

import numpy as np

import depute
from depute import ops
from depute.model import Model, Node, Quantization, Signature, Subgraph, Tensor
from depute.model.options import read_options
from depute.model.write import serialize


def grid(scale, zero_point, axis=0):
    scales = np.atleast_1d(np.float32(scale))
    return Quantization(scales, np.full(len(scales), zero_point, np.int64), axis)


class Graph:
    """Real values lie within about ±4, so that random scales neither clip nor flatten them.

    With `stale`, outputs are stored with no shape, which leaves it to the runtime under test.
    """

    def __init__(self, type="FLOAT32", seed=0, stale=False):
        self.type, self.rng, self.stale = type, np.random.default_rng(seed), stale
        self.tensors, self.nodes, self.feeds = [], [], {}

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def tensor(self, shape, type=None, quantization=None, data=None, reach=4, **fields):
        type = type or self.type
        if quantization is None and type in ("INT8", "UINT8", "INT16"):
            limits = np.iinfo(type.lower())
            centre = (limits.max + limits.min + 1) // 2
            zero_point = 0 if type == "INT16" else centre + self.number(-40, 40)
            scale = self.rng.uniform(1.4, 2.6) * reach / (limits.max - limits.min)
            quantization = grid(scale, zero_point)
        index = len(self.tensors)
        name = fields.pop("name", f"t{index}")
        tensor = Tensor(index, name, tuple(shape), type, quantization or None, data, **fields)
        self.tensors.append(tensor)
        return tensor

    def values(self, tensor, low=-4, high=4):
        real = self.rng.uniform(low, high, tensor.shape)
        if q := tensor.quantization:
            limits = np.iinfo(tensor.dtype)
            real = np.clip(np.ceil(real / q.scale) + q.zero_point, limits.min, limits.max)
        return np.asarray(real).astype(tensor.dtype)

    def input(self, shape, type=None, quantization=None, low=-4, high=4, **fields):
        tensor = self.tensor(shape, type, quantization, **fields)
        self.feeds[tensor] = self.values(tensor, low, high)
        return tensor

    def feed(self, values, quantization=False):
        """An input with these very values."""
        tensor = self.tensor(values.shape, values.dtype.name.upper(), quantization)
        self.feeds[tensor] = values
        return tensor

    def constant(self, values, quantization=False):
        data = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        return self.tensor(data.shape, data.dtype.name.upper(), quantization, data)

    def random_constant(self, shape, low=-4, high=4, quantization=None):
        blank = self.tensor(shape, quantization=quantization)
        self.tensors[-1] = replace(blank, data=self.values(blank, low, high))
        return self.tensors[-1]

    def parameters(self, x, shape, axis=0, per_channel=True):
        """Weights and a bias that keep a layer's output about as large as its input."""
        channels = shape[axis]
        reach = 1.5 / np.sqrt(np.prod(shape) / channels)
        bias = self.rng.uniform(-1, 1, channels)
        if x.type == "FLOAT32":
            weights = self.rng.uniform(-reach, reach, shape)
            return self.constant(weights.astype(np.float32)), self.constant(bias.astype(np.float32))
        if x.type == "UINT8":
            weights = self.rng.integers(0, 256, shape, np.uint8)
            quantization = grid(reach / 128, self.pick(128, self.number(100, 160)))
        else:
            weights = self.rng.integers(-127, 128, shape, np.int8)
            spread = self.rng.uniform(0.5, 1.2, channels if per_channel else 1)
            quantization = grid(spread * reach / 128, 0, axis)
        scales = quantization.scales * np.float32(x.quantization.scale)
        bias = np.round(bias / scales).astype(np.int64 if x.type == "INT16" else np.int32)
        return self.constant(weights, quantization), self.constant(bias, grid(scales, 0))

    def add(self, op, *operands, like=None, out=None, count=1, custom=None, **options):
        """Outputs have the type and scale of `like`, or what `out` passes to `tensor`."""
        if like:
            out = dict(type=like.type, quantization=like.quantization or False)
        outputs = [self.tensor((), **(out or {})) for _ in range(count)]
        node = Node(
            0,
            len(self.nodes),
            op,
            inputs=tuple(tensor for tensor in operands if tensor),
            outputs=tuple(outputs),
            options={**read_options(op), **options},
            omitted=tuple(i for i, tensor in enumerate(operands) if tensor is None),
            custom_options=custom,
        )
        if not self.stale:
            for i, shape in enumerate(ops.infer_shapes(node)):
                outputs[i] = self.tensors[outputs[i].index] = replace(outputs[i], shape=shape)
        self.nodes.append(replace(node, outputs=tuple(outputs)))
        return outputs[0] if count == 1 else outputs

    def model(self, *outputs, signature=None):
        """Unless they are given, the outputs are the results that nothing reads."""
        read = {tensor for node in self.nodes for tensor in node.inputs}
        outputs = outputs or [t for node in self.nodes for t in node.outputs if t not in read]
        graph = Subgraph(tuple(self.tensors), tuple(self.nodes), tuple(self.feeds), tuple(outputs))
        named = [{t.name: t.index for t in ends} for ends in (self.feeds, outputs)]
        return Model((graph,), (Signature(signature, 0, *named),) if signature else ())

    def content(self, *outputs, signature=None):
        return serialize(self.model(*outputs, signature=signature))

    def open(self, *outputs, **arguments):
        return depute.Interpreter(model_content=self.content(*outputs), **arguments)

    def run(self, interpreter):
        """Works on LiteRT's interpreter too."""
        interpreter.allocate_tensors()
        for tensor, values in self.feeds.items():
            interpreter.set_tensor(tensor.index, values)
        interpreter.invoke()
        return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]

    def expected(self, *outputs):
        return self.run(self.open(*outputs, delegates="reference"))

    def __str__(self):
        return "; ".join(
            f"{node.op} {[list(t.shape) for t in node.inputs]} {dict(node.options)}"
            for node in self.nodes
        )


def assert_close(got, wanted, context="", steps=1):
    """Within a step when quantized, and 1e-4 of the value (or of 0.1, if it is less) in float."""
    assert len(got) == len(wanted) > 0
    for a, b in zip(got, wanted, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), str(context)
        if a.dtype.kind in "fc":
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, err_msg=str(context))
        else:
            allowed = steps if a.dtype.itemsize <= 2 else 0
            wide = a.astype(np.int64), b.astype(np.int64)
            np.testing.assert_allclose(*wide, rtol=0, atol=allowed, err_msg=str(context))


def owners(interpreter):
    return [node.delegate for node in interpreter.delegation.nodes]
