"""The compact description of the format, against the code that LiteRT generates from its schema."""

import re

import flatbuffers
import numpy as np
import pytest

from depute.model import Model, Node, Subgraph, parse, schema
from depute.model.write import serialize

generated = pytest.importorskip("ai_edge_litert.schema_py_generated")


def names(enum):
    members = {value: name for name, value in vars(enum).items() if not name.startswith("_")}
    return [members[value] for value in range(len(members))]


def camel(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def test_codes():
    assert names(generated.BuiltinOperator)[: len(schema.OPERATORS)] == schema.OPERATORS
    renamed = dict(
        Activation="ActivationFunctionType", WeightsFormat="FullyConnectedOptionsWeightsFormat"
    )
    for name, members in schema.ENUMS.items():
        assert names(getattr(generated, renamed.get(name, name)))[: len(members)] == list(members)


def litert_reads(op, options):
    node = Node(0, 0, op, (), (), options)
    callees = [Subgraph((), (), (), ())] * 20
    content = serialize(Model((Subgraph((), (node,), (), ()), *callees)))
    operator = generated.ModelT.InitFromPackedBuf(content).subgraphs[0].operators[0]
    return content, operator.builtinOptions or operator.builtinOptions2


def telling_value(field):
    if field.type in schema.ENUMS:
        return schema.ENUMS[field.type][-1]
    if field.type == "string":
        return field.name
    number = {"bool": not field.default, "float": field.slot + 0.5}.get(field.type, field.slot + 3)
    return (number, number) if field.is_vector else number


@pytest.mark.parametrize("op", schema.option_tables())
def test_options(op):
    fields = schema.option_tables()[op].fields
    options = {field.name: telling_value(field) for field in fields}
    content, theirs = litert_reads(op, options)
    assert parse(content).subgraphs[0].nodes[0].options == options
    _, defaults = litert_reads(op, {})
    for field in fields:
        value, wanted = getattr(theirs, camel(field.name)), options[field.name]
        if field.type in schema.ENUMS:
            value = schema.ENUMS[field.type][value]
        assert np.array_equal(value.decode() if isinstance(value, bytes) else value, wanted)
        assert (getattr(defaults, camel(field.name)) or 0) == field.default


def test_the_rarer_fields_of_an_operator():
    """LiteRT's code writes them, we read and write them, and it reads them back."""
    operator = generated.OperatorT(
        inputs=[0, -1],
        outputs=[1],
        mutatingVariableInputs=[False, True],
        intermediates=[2],
        largeCustomOptionsOffset=4096,
        largeCustomOptionsSize=3,
    )
    graph = generated.SubGraphT([generated.TensorT()] * 3, [0], [1], [operator])
    code = generated.OperatorCodeT(deprecatedBuiltinCode=32, customCode="Mine", version=4)
    builder = flatbuffers.Builder()
    builder.Finish(generated.ModelT(3, [code], [graph]).Pack(builder), b"TFL3")
    model = parse(bytes(builder.Output()).ljust(4096, b"\0") + b"abc")
    (node,) = model.nodes()
    assert (node.op, node.version, node.custom_options, node.omitted) == ("Mine", 4, b"abc", (1,))
    (back,) = generated.ModelT.InitFromPackedBuf(serialize(model)).subgraphs[0].operators
    assert (list(back.intermediates), bytes(back.customOptions)) == ([2], b"abc")
