"""An operator's options, as a read-only mapping from the schema's field names."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from depute.errors import ModelError
from depute.model.flatbuffer import Table
from depute.model.schema import ENUMS, SECOND_UNION, Field, option_tables


def read_options(op: str, operator: Table | None = None) -> Mapping[str, Any]:
    """The options in an Operator table. Those that it lacks take the schema's defaults."""
    description = option_tables().get(op)
    if description is None:
        return MappingProxyType({})
    tag_slot, tag = union_slot(description.tag)
    table = None
    if operator and operator.scalar(tag_slot, "B") == tag:
        table = operator.table(tag_slot + 1)
    return MappingProxyType({f.name: _value(table, f) for f in description.fields})


def union_slot(tag: int) -> tuple[int, int]:
    """The Operator slot that holds this tag, and its value there. The table is in the next."""
    return (11, tag - SECOND_UNION) if tag > SECOND_UNION else (3, tag)


def _value(table: Table | None, field: Field) -> Any:
    if field.type == "string":
        return table.string(field.slot) if table else ""
    if field.is_vector:
        return tuple(table.array(field.slot, field.code).tolist()) if table else ()
    value = table.scalar(field.slot, field.code, field.default) if table else field.default
    if field.type in ENUMS:
        names = ENUMS[field.type]
        if not 0 <= value < len(names):
            raise ModelError(f"its option {field.name} has the unknown value {value}")
        return names[value]
    return {"bool": bool, "float": float}.get(field.type, int)(value)
