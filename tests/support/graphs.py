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


def type_of(array):
    return "STRING" if array.dtype.hasobject else array.dtype.name.upper()


def packed(values, bits):
    """The first value goes into the lowest bits."""
    parts = np.resize(values.astype(np.uint8), (-(-values.size * bits // 8), 8 // bits))
    return np.uint8((parts & 2**bits - 1) << np.arange(0, 8, bits)).sum(1, np.uint8)


class Graph:
    """Real values lie within about ±4, so that random scales neither clip nor flatten them.

    With `stale`, outputs are stored with no shape, which leaves it to the runtime under test.
    """

    def __init__(self, type="FLOAT32", seed=0, stale=False):
        self.type, _, self.variant = type.partition("/")
        self.rng, self.stale = np.random.default_rng(seed), stale
        # The subgraphs that its nodes call, which are numbered from 1.
        self.callees = []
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
        real = self.rng.uniform(max(low, 0) if tensor.type == "UINT32" else low, high, tensor.shape)
        if tensor.type == "STRING":
            return np.array([b"ab\0"[: int(x)] for x in np.abs(real).flat], object).reshape(
                real.shape
            )
        if tensor.type == "BOOL":
            return np.asarray(real > 0)
        if tensor.dtype.kind == "c":
            real = real + 1j * self.rng.uniform(low, high, tensor.shape)
        if q := tensor.quantization:
            limits = np.iinfo(tensor.dtype)
            real = np.clip(np.ceil(real / q.scale) + q.zero_point, limits.min, limits.max)
        return np.asarray(real).astype(tensor.dtype)

    def input(self, shape, type=None, quantization=None, low=-4, high=4, **fields):
        if (type or self.type) == "STRING" and not len(shape):  # LiteRT garbles such an input
            return self.random_constant(shape)
        tensor = self.tensor(shape, type, quantization, **fields)
        self.feeds[tensor] = self.values(tensor, low, high)
        return tensor

    def feed(self, values, quantization=False):
        """An input with these very values."""
        tensor = self.tensor(values.shape, type_of(values), quantization)
        self.feeds[tensor] = values
        return tensor

    def constant(self, values, quantization=False):
        data = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        return self.tensor(data.shape, type_of(data), quantization, data)

    def random_constant(self, shape, low=-4, high=4, quantization=None, type=None):
        blank = self.tensor(shape, type, quantization)
        self.tensors[-1] = replace(blank, data=self.values(blank, low, high))
        return self.tensors[-1]

    def parameters(self, x, shape, axis=0, per_channel=True):
        """Weights and a bias that keep a layer's output about as large as its input."""
        channels = shape[axis]
        reach = 1.5 / np.sqrt(np.prod(shape) / channels)
        bias = self.rng.uniform(-1, 1, channels)
        if x.dtype.kind == "f" and not self.variant:
            weights = self.rng.uniform(-reach, reach, shape)
            return self.constant(weights.astype(x.dtype)), self.constant(bias.astype(x.dtype))
        if x.type == "UINT8":
            weights = self.rng.integers(0, 256, shape, np.uint8)
            quantization = grid(reach / 128, self.pick(128, self.number(100, 160)))
        else:
            most = {"INT4": 7, "INT2": 1}.get(self.variant, 127)
            weights = self.rng.integers(-most, most + 1, shape, np.int8)
            spread = self.rng.uniform(0.5, 1.2, channels if per_channel else 1)
            quantization = grid(spread * reach / (most + 1), 0, axis)
        if self.variant in ("INT4", "INT2"):
            stored = self.tensor(
                shape, self.variant, quantization, packed(weights, int(self.variant[3]))
            )
        else:
            stored = self.constant(weights, quantization)
        if x.dtype.kind == "f":
            return stored, self.constant(bias.astype(np.float32))
        scales = quantization.scales * np.float32(x.quantization.scale)
        bias = np.round(bias / scales).astype(np.int64 if x.type == "INT16" else np.int32)
        return stored, self.constant(bias, grid(scales, 0))

    def add(self, op, *operands, like=None, out=None, count=1, custom=None, inner=(), **options):
        """Outputs have the type and scale of `like`, or what `out` passes to `tensor`.

        `out` may be a list, with an entry for each output.
        """
        if like:
            out = dict(type=like.type, quantization=like.quantization or False)
        each = out if isinstance(out, list) else [out or {}] * count
        outputs, count = [self.tensor(**{"shape": (), **fields}) for fields in each], len(each)
        node = Node(
            0,
            len(self.nodes),
            op,
            inputs=tuple(tensor for tensor in operands if tensor),
            outputs=tuple(outputs),
            options={**read_options(op), **options},
            omitted=tuple(i for i, tensor in enumerate(operands) if tensor is None),
            custom_options=custom,
            intermediates=tuple(inner),
            version=2 if op == "BROADCAST_TO" else 1,
        )
        if not self.stale and not any("shape" in fields for fields in each):
            outputs = list(ops.shaped(node).outputs)
            self.tensors[len(self.tensors) - count :] = outputs
        self.nodes.append(replace(node, outputs=tuple(outputs)))
        return outputs[0] if count == 1 else outputs

    def model(self, *outputs, signature=None):
        """Unless they are given, the outputs are the results that nothing reads."""
        read = {tensor for node in self.nodes for tensor in node.inputs}
        outputs = outputs or [t for node in self.nodes for t in node.outputs if t not in read]
        graph = Subgraph(tuple(self.tensors), tuple(self.nodes), tuple(self.feeds), tuple(outputs))
        named = [{t.name: t.index for t in ends} for ends in (self.feeds, outputs)]
        return Model(
            (graph, *self.callees), (Signature(signature, 0, *named),) if signature else ()
        )

    def callee(self, graph, *outputs):
        """Makes another graph a subgraph of this one, and returns its number."""
        self.callees.append(graph.model(*outputs).subgraphs[0])
        return len(self.callees)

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
        indices = [details["index"] for details in interpreter.get_output_details()]
        return [np.asarray(interpreter.get_tensor(index)) for index in indices]

    def runs(self, interpreter):
        """Twice, so that state counts too."""
        return self.run(interpreter) + self.run(interpreter)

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
        if a.dtype.kind in "bOS":
            assert a.tolist() == b.tolist(), str(context)
        elif a.dtype == np.float16:
            np.testing.assert_allclose(a, b, rtol=4e-3, atol=1e-2, err_msg=str(context))
        elif a.dtype.kind in "fc":
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, err_msg=str(context))
        else:
            allowed = steps if a.dtype.itemsize <= 2 else 0
            wide = a.astype(np.int64), b.astype(np.int64)
            np.testing.assert_allclose(*wide, rtol=0, atol=allowed, err_msg=str(context))


def owners(interpreter):
    return [node.delegate for node in interpreter.delegation.nodes]


def on_simd(g, *outputs, **arguments):
    interpreter = g.open(*outputs, strict=True, **arguments)
    assert set(owners(interpreter)) == {"simd"}
    return g.run(interpreter)


def assert_identical(got, wanted, context=""):
    assert len(got) == len(wanted) > 0
    for a, b in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(a, b, str(context), strict=True)
