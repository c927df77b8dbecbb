"""The compact description of the format, against the code that LiteRT generates from its schema."""

import re
from pathlib import Path

import numpy as np
import pytest

from depute.model import Model, Node, Subgraph, parse, schema
from depute.model.write import serialize

generated = pytest.importorskip("ai_edge_litert.schema_py_generated")

KINDS = "Bool Int8 Uint8 Int32 Uint32 Int64 Uint64 Float32"
# The generated code has nothing for these.
RETIRED = "deprecated_tag", "new_height", "new_width"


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


def test_tables_have_litert_s_fields_in_litert_s_slots():
    source = Path(generated.__file__).read_text()
    adders = r"def (\w+?)Add(\w+)\(builder, \w+\):\s+builder.Prepend(\w+)Slot\((\d+),"
    theirs = {name[:-1]: set() for name in vars(generated) if re.fullmatch("[A-Z].*[a-z]T", name)}
    for table, field, kind, slot in re.findall(adders, source):
        theirs[table].add((int(slot), field.lower(), kind))
    renamed = {}
    for union, members in schema.UNIONS.items():
        renamed.update(zip(members, names(getattr(generated, union))[1:], strict=True))
    kinds = dict(zip("?bBiIqQf", KINDS.split(), strict=True))

    def described(field):
        is_scalar = not field.is_vector and field.type in (*schema.SCALARS, *schema.ENUMS)
        kind = kinds[field.code] if is_scalar else "UOffsetTRelative"
        return field.slot, field.name.replace("_", ""), kind

    ours = {
        renamed.get(name, name): {described(field) for field in fields if field.name not in RETIRED}
        for name, fields in schema.tables().items()
    }
    assert ours == theirs
