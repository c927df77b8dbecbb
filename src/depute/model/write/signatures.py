"""A `Signature` as its table."""

from collections.abc import Mapping, Sequence

from depute.errors import ModelError
from depute.model.graph import Fields, Signature
from depute.model.write.fields import Positions, name_of, updated


def signature_table(signature: Signature, subgraphs: Sequence[Positions]) -> Fields:
    user = f"signature {signature.key!r}"
    if not 0 <= signature.subgraph < len(subgraphs):
        raise ModelError(
            f"{user} refers to subgraph {signature.subgraph}, but there are {len(subgraphs)}"
        )
    positions, stored = subgraphs[signature.subgraph], signature.stored
    fields = updated(stored, signature_key=signature.key, subgraph_index=signature.subgraph)
    for side, indices in (("inputs", signature.inputs), ("outputs", signature.outputs)):
        entries = _entries(indices, (stored or {}).get(side, ()))
        if entries or stored is None or side in stored:
            fields[side] = [
                {"name": name, "tensor_index": positions.of_index(index, user)}
                for name, index in entries
            ]
    return fields


def _entries(indices: Mapping[str, int], stored: Sequence[Fields]) -> list[tuple[object, int]]:
    """The stored ones, where a name may come twice or not be UTF-8, if nothing has changed."""
    entries = [(table.get("name"), table.get("tensor_index", 0)) for table in stored]
    if [*{name_of(name): index for name, index in entries}.items()] == [*indices.items()]:
        return entries
    spelled = {name_of(name): name for name, _ in entries}
    return [(spelled.get(name, name), index) for name, index in indices.items()]
