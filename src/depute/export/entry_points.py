"""Decides which ways in a library gets: the delegate, the standalone model, or both."""

from collections.abc import Sequence

from depute.choose.workload import Workload
from depute.errors import InputError
from depute.library.contents import Contents, delegated_for
from depute.library.graphs.delegated import Delegated
from depute.library.graphs.offline import Refused
from depute.library.graphs.standalone import Standalone

_MOST_NODES_NAMED = 8


def contents_for(
    work: Workload, name: str, delegate: bool, standalone: bool
) -> tuple[Contents, list[str]]:
    """Returns as much as can be had, and notes about it. Raises `Refused` if that is nothing."""
    model, stored, notes = work.model, work.model.subgraphs[work.subgraph], []
    shapes = work.resized
    if any(-1 in (t.shape_signature or ()) and t.index not in shapes for t in stored.inputs):
        notes.append(
            "sizes that may vary are fixed at those in the file; --input-shape sets others"
        )
    whole = None
    graphs: Sequence[Delegated] = ()
    try:
        whole = Standalone.of(model, work.subgraph, shapes) if standalone else None
    except Refused as refused:
        if not delegate:
            raise
        notes.append(
            f"there is only the delegate, since the model cannot run alone: {_why(refused)}"
        )
    try:
        graphs = delegated_for(model, work.subgraph, shapes) if delegate else ()
    except (Refused, InputError) as error:
        if not whole:
            raise
        notes.append(f"there is only the standalone model, and no delegate: {_why(error)}")
    if whole and len(model.signatures) > 1 and work.subject.signature is None:
        keys = ", ".join(each.key for each in model.signatures)
        notes.append(f"the standalone model is the first subgraph; --signature picks one of {keys}")
    contents = Contents(name, model, whole, graphs)
    if graphs and not contents.falls_back:
        notes.append("LiteRT reports an error if the app resizes an input under this delegate")
    if graphs and whole:
        notes.append("the library holds the weights; for the delegate alone, add --no-standalone")
    return contents, notes


def _why(error: Exception) -> str:
    if not isinstance(error, Refused) or len(error.obstacles) <= _MOST_NODES_NAMED:
        return str(error)
    named, others = error.obstacles[:_MOST_NODES_NAMED], error.obstacles[_MOST_NODES_NAMED:]
    return f"{Refused(named)}; and {len(others)} more, which --to c lists"
