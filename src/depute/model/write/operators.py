"""A `Node` as its table, and the model's list of operator codes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from depute.errors import ModelError
from depute.model import schema
from depute.model.graph import Fields, Node
from depute.model.write.fields import Positions, means, name_of, updated
from depute.model.write.original import Original

_LARGEST_OLD_CODE = 127
_NUMBERS = {name: number for number, name in enumerate(schema.OPERATORS)}
_UNIONS = "builtin_options", "builtin_options_2"


class Code(NamedTuple):
    number: int
    custom_name: str
    version: int

    @classmethod
    def of_node(cls, node: Node) -> "Code":
        if node.custom_options is not None:
            return cls(_NUMBERS["CUSTOM"], node.op, node.version)
        if node.op not in _NUMBERS:
            raise ModelError(f"{node.label} is no builtin operator, and has no custom options")
        return cls(_NUMBERS[node.op], "", node.version)

    @classmethod
    def of_table(cls, table: Fields) -> "Code":
        number = max(table.get("deprecated_builtin_code", 0), table.get("builtin_code", 0))
        name = name_of(table.get("custom_code")) if number == _NUMBERS["CUSTOM"] else ""
        return cls(number, name, table.get("version", 1))

    def table(self) -> Fields:
        return {
            "deprecated_builtin_code": min(self.number, _LARGEST_OLD_CODE),
            "custom_code": self.custom_name if self.number == _NUMBERS["CUSTOM"] else None,
            "version": self.version,
            "builtin_code": self.number,
        }


class Codes:
    """The original's stay in order, but for those whose nodes are all gone.

    A runtime looks up every code in the list, so one that it lacks must not stay behind.
    """

    def __init__(self, original: Original, nodes: Iterable[Node]) -> None:
        tables = list(original.all("operator_codes"))
        self._stored = dict(enumerate(map(Code.of_table, tables)))
        known = {code: index for index, code in reversed(self._stored.items())}
        chosen = {}
        for node in nodes:
            code, own = Code.of_node(node), (node.stored or {}).get("opcode_index", 0)
            if code not in known:
                known[code] = len(tables)
                tables.append(code.table())
            chosen[node] = own if self._stored.get(own) == code else known[code]
        gone = {each.get("opcode_index", 0) for each in original.operators()} - {*chosen.values()}
        places = {old: new for new, old in enumerate(sorted({*range(len(tables))} - gone))}
        self.tables = [tables[index] for index in places]
        self.indices = {node: places[index] for node, index in chosen.items()}

    def is_as_stored(self, node: Node) -> bool:
        """Whether it is still the operator that it was in the original, in whatever version."""
        if node.stored is None:
            return False
        was = self._stored.get(node.stored.get("opcode_index", 0))
        return was is not None and was[:2] == Code.of_node(node)[:2]


def operator_table(node: Node, positions: Positions, codes: Codes) -> dict[str, Any]:
    """All but its custom options."""
    stored = node.stored or {}
    fields = updated(
        node.stored,
        opcode_index=codes.indices[node],
        inputs=positions.of(node.operands),
        outputs=positions.of(node.outputs),
        intermediates=positions.of(node.intermediates),
    )
    indices = [tensor.index if tensor else -1 for tensor in node.operands]
    if len(stored.get("mutating_variable_inputs", ())) and not means(stored.get("inputs"), indices):
        fields["mutating_variable_inputs"] = [bool(t and t.is_variable) for t in node.operands]
    return fields | _options(node, codes.is_as_stored(node))


def _options(node: Node, is_same: bool) -> dict[str, Any]:
    """The fields to change. LiteRT reads an absent table as zeros, so that one stays absent."""
    none = dict.fromkeys(name + suffix for name in _UNIONS for suffix in ("", "_type"))
    if (description := schema.option_tables().get(node.kind)) is None:
        return {} if is_same else none
    second, tag = divmod(description.tag, schema.SECOND_UNION)
    union, stored = _UNIONS[second], node.stored or {}
    old = stored.get(union) if stored.get(f"{union}_type") == tag else None
    wanted = {field: _option(node, field) for field in description.fields}
    changed = {
        field.name: value
        for field, value in wanted.items()
        if not (is_same and _reads_as(field, (old or {}).get(field.name), value))
    }
    if is_same and not changed:
        return {}
    if old is None:
        changed = {field.name: value for field, value in wanted.items()}
    return ({} if is_same else none) | {f"{union}_type": tag, union: {**(old or {}), **changed}}


def _option(node: Node, field: schema.Field) -> Any:
    value = node.options.get(field.name)
    if field.name == "quant_spec" and not value:  # few layers have one, and () is no FlexBuffer
        return None
    if value is not None and (names := schema.ENUMS.get(field.type)):
        return names.index(value)
    return value


def _reads_as(field: schema.Field, stored: Any, value: Any) -> bool:
    if value is None:
        return stored is None or (field.is_vector and not len(stored))
    if stored is None and field.default:
        return bool(value == field.default)
    return means(stored, value)
