"""Seeded models that LiteRT's schema classes write, and that between them set every field."""

import io
import re
import struct
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
from flatbuffers import flexbuffers

from depute.model import schema
from tests.model.judge import generated as g
from tests.model.judge import pack

TYPES = {name: code for name, code in vars(g.TensorType).items() if name[0] != "_"}
# Where the data outside the FlatBuffer starts.
OUTSIDE = 1 << 17


def members(union):
    return {tag: name for name, tag in vars(union).items() if name[0] != "_" and tag}


@cache
def declared():
    """The Python type of each field of each class, from the comments in the generated code."""
    classes = re.split(r"\nclass ", Path(g.__file__).read_text())
    return {c.split("(")[0]: re.findall(r"self\.(\w+) = \w+  # type: (.*)", c) for c in classes}


class Synthetic:
    """It is a valid graph, though not one that could run."""

    def __init__(self, seed):
        self.rng, self.outside = np.random.default_rng(seed), b""
        self.buffers, self.codes = [g.BufferT()], []
        self.shared = self.buffer(self.rng.bytes(24))
        callee = g.SubGraphT([g.TensorT(buffer=self.shared, shape=[6])])
        self.tensors = [g.TensorT(name=self.name()), *self.constants()]
        operators = [*self.builtins(), *self.customs()]
        main = g.SubGraphT(self.tensors, [0], operators[0].outputs, operators, self.name(), 7)
        self.codes.append(g.OperatorCodeT(127, None, 9, 5000))  # unused, and unknown
        self.buffer(b"nothing refers to this")
        twice = self.name()
        metadata = [g.MetadataT(n, self.buffer(self.rng.bytes(9))) for n in (twice, twice, None)]
        ends = [g.TensorMapT(self.name(), 0), g.TensorMapT(b"\xfe", 1), g.TensorMapT(b"\xff", 2)]
        self.model = g.ModelT(
            version=3,
            operatorCodes=self.codes,
            subgraphs=[main, callee, g.SubGraphT([], [], [], [], "")],
            description=self.name(),
            buffers=self.buffers,
            metadataBuffer=[metadata[1].buffer, self.buffer(b"only in the old list")],
            metadata=metadata,
            signatureDefs=[
                g.SignatureDefT(ends, ends[::-1], self.name()),
                g.SignatureDefT(None, [g.TensorMapT()], None, 1),
            ],
            externalBufferGroups=[g.ExternalBufferGroupT(self.name()) for _ in range(2)],
            externalBuffers=[g.ExternalBufferT(77, 1, 2**33, 2**32, self.name())],
        )

    def content(self):
        tables = pack(self.model)
        assert len(tables) <= OUTSIDE
        return tables.ljust(OUTSIDE, b"\0") + self.outside

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def name(self):
        return self.pick(b"n", "é".encode(), b"\xff\0\xc3") + self.rng.bytes(3).hex().encode()

    def beyond(self, content):
        self.outside += content
        return OUTSIDE + len(self.outside) - len(content), len(content)

    def buffer(self, content):
        inside = g.BufferT(np.frombuffer(content, np.uint8))
        self.buffers.append(inside if self.pick(0, 1) else g.BufferT(None, *self.beyond(content)))
        return len(self.buffers) - 1

    def tensor(self, kind, shape, content=None, **fields):
        if content is not None:
            fields["buffer"] = self.buffer(content)
        return g.TensorT(shape, TYPES[kind], name=self.name(), hasRank=self.pick(0, 1), **fields)

    def constants(self):
        for kind in sorted(TYPES.keys() - {"STRING", "RESOURCE"}):  # with bytes to spare
            yield self.tensor(kind, [2, 3], self.rng.bytes(97))
        yield self.tensor("STRING", [2], struct.pack("<4i", 2, 18, 19, 21) + b"..a\xff\0..")
        yield self.tensor("RESOURCE", [])
        yield self.tensor("FLOAT32", [2, 3], buffer=self.shared)
        yield self.tensor("INT8", [5], buffer=self.shared)
        yield from (self.tensor("INT8", [4], b"same") for _ in range(2))
        yield from (self.tensor("INT32", [0], content) for content in (None, b"", b"left"))
        self.buffers += [g.BufferT(), g.BufferT([]), g.BufferT(None, 1, 1)]
        yield from [self.tensor("INT8", [3], buffer=len(self.buffers) - i) for i in (1, 2, 3)]
        yield self.tensor("FLOAT32", [1, 2], shapeSignature=[-1, 2], isVariable=True)
        yield g.TensorT([], name="", shapeSignature=[], variantTensors=[])
        inner = [g.VariantSubTypeT([2, -1], TYPES["INT64"], True), g.VariantSubTypeT()]
        yield self.tensor("VARIANT", [], variantTensors=inner)
        yield self.tensor("FLOAT32", [2**20], externalBuffer=77)
        for shape, grid in self.quantizations():
            yield self.tensor("INT8", shape, self.rng.bytes(6), quantization=grid)
        for tags in ((1, 2), (2, 3), (3, 1)):
            yield self.tensor("FLOAT16", [2, 4], self.rng.bytes(9), sparsity=self.sparsity(*tags))

    def quantizations(self):
        grid, (low, high, scales) = g.QuantizationParametersT, self.rng.random((3, 3)).tolist()
        yield [2, 3], grid()
        yield [2, 3], grid([], [], [], [])
        yield [2, 3], grid(low, high, None, [4], quantizedDimension=1)
        yield [2, 3], grid(low, high, scales, [1, -2, 2**40], quantizedDimension=1)
        yield [2, 3], grid(None, None, scales, self.pick([5], None), quantizedDimension=1)
        yield [3], grid(None, None, scales, [0, 0, 0], quantizedDimension=3)
        yield [2, 3], grid(low, None, scales[:1], [0], 1, g.CustomQuantizationT([1, 2, 3]))
        yield [2, 3], grid(low, high, scales, [1], 2, g.BlockwiseQuantizationT(3, 4, 3, [1, 3]), 1)
        yield [2, 3], grid(detailsType=2, details=g.BlockwiseQuantizationT(5, -1, 3))
        yield [2, 3], grid(detailsType=3, details=g.MultiAxisQuantizationT(6, 2, 1, [1, 0]))

    def sparsity(self, *tags):
        segments, indices = (
            (tag, getattr(g, members(g.SparseIndexVector)[tag] + "T")(values))
            for tag, values in zip(tags, ([0, 1, 2], [1, 0]), strict=True)
        )
        rows = g.DimensionMetadataT(1, self.pick(0, 2), *segments, *indices)
        levels = [g.DimensionMetadataT(0, 2), rows, g.DimensionMetadataT(0, 2)]
        return g.SparsityParametersT([0, 1, 2], self.pick([1], [], None), levels)

    def options(self, name):
        """1 is a member of every enum, and a subgraph that may be called."""
        table = getattr(g, name + "T")()
        for field, kind in declared()[name + "T"]:
            default = getattr(table, field)
            value = {"Optional[str]": self.name(), "float": self.rng.random()}.get(kind)
            if value is None:
                value = [1] * self.pick(1, 2, 3) if "List" in kind else int(default != 1)
            if "Subgraph" in field or self.pick(1, 1, 1, 0):
                setattr(table, field, value)
        return table

    def operator(self, number, custom=None, **fields):
        old = min(number, 127)
        old, new = self.pick((old, number), (old, 0) if number < 127 else (0, number))
        self.codes.append(g.OperatorCodeT(old, custom, self.pick(1, 1, 3), new))
        self.tensors.append(g.TensorT())
        return g.OperatorT(
            len(self.codes) - 1,
            inputs=[0, -1, self.pick(1, 2, 3)],
            outputs=[len(self.tensors) - 1],
            mutatingVariableInputs=self.pick(None, [], [False, False, True]),
            intermediates=self.pick(None, [], [4, 5]),
            debugMetadataIndex=self.pick(-1, 0, 12),
            **fields,
        )

    def builtins(self):
        """Each table of options, on an operator that takes it, or else on one that takes none."""
        owners = {table.tag: op for op, table in schema.option_tables().items()}
        unions = (g.BuiltinOptions, "builtinOptions", 0), (g.BuiltinOptions2, "builtinOptions2", 1)
        for union, field, second in unions:
            for tag, name in members(union).items():
                number = getattr(g.BuiltinOperator, owners.get(1000 * second + tag, "ABS"))
                yield self.operator(number, **{f"{field}Type": tag, field: self.options(name)})
        add = g.BuiltinOperator.ADD
        yield self.operator(add)
        yield self.operator(add, builtinOptionsType=9, builtinOptions=g.SoftmaxOptionsT(0.5))
        yield self.operator(add, custom="ignored", customOptions=[1, 2])

    def customs(self):
        custom = g.BuiltinOperator.CUSTOM
        for options in (None, [], list(self.rng.bytes(9))):
            yield self.operator(custom, self.name(), customOptions=options, customOptionsFormat=1)
        offset, size = self.beyond(self.rng.bytes(33))
        yield self.operator(
            custom, "ADD", largeCustomOptionsOffset=offset, largeCustomOptionsSize=size
        )


def runnable():
    """out = (x @ weights.T) + bias, with 4-bit weights in blocks, and a signature."""
    rng = np.random.default_rng(0)
    contents = rng.bytes(8 * 32), rng.random((8, 2)).astype("e"), rng.random(8, "f")
    buffers = [g.BufferT(), *(g.BufferT(np.frombuffer(c, np.uint8)) for c in contents)]
    blocks = g.QuantizationParametersT(detailsType=2, details=g.BlockwiseQuantizationT(3, -1, 32))
    tensors = [
        g.TensorT([1, 64], name="x"),
        g.TensorT([1], name="unused"),
        g.TensorT([8, 64], TYPES["INT4"], 1, "weights", blocks),
        g.TensorT([8, 2], TYPES["FLOAT16"], 2, "scales"),
        g.TensorT([1, 8], name="product"),
        g.TensorT([8], buffer=3, name="bias"),
        g.TensorT([1, 8], name="out"),
        g.TensorT([1], name="last"),
    ]
    operators = [
        g.OperatorT(0, [0, 2, -1], [4], 8, g.FullyConnectedOptionsT()),
        g.OperatorT(1, [4, 5], [6]),
    ]
    return g.ModelT(
        3,
        [g.OperatorCodeT(9, None, 1, 9), g.OperatorCodeT()],
        [g.SubGraphT(tensors, [0], [6], operators)],
        buffers=buffers,
        signatureDefs=[g.SignatureDefT([g.TensorMapT("a", 0)], [g.TensorMapT("b", 6)], "run")],
    )


def zipped(start=b"", files=(("labels.txt", b"cat\ndog\n"), ("ß/vocab", b"a" * 99))):
    with zipfile.ZipFile(file := io.BytesIO(start), "a") as archive:
        archive.comment = b"a comment"
        for method, (name, content) in zip((0, 8), files, strict=False):
            archive.writestr(name, content, method)
    return file.getvalue()


def compiled(code):
    """As LiteRT's compiler for NPUs leaves a model."""
    options = dict(bytecode_offset=OUTSIDE + 4096, bytecode_size=len(code), name="partition")
    model, operator = runnable(), g.OperatorT(0, [0], [6])
    operator.customOptions = list(flexbuffers.Dumps(options))
    model.operatorCodes = [g.OperatorCodeT(32, "DISPATCH_OP", 1, 32)]
    model.subgraphs[0].operators = [operator]
    return pack(model).ljust(OUTSIDE + 4096, b"\0") + code
