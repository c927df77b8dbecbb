"""Lays a graph out from left to right, and wraps it as a text is wrapped."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from depute.choose.results import PlacedNode

COLUMNS, LANES = 19, 6


class Cell(NamedTuple):
    band: int
    column: int
    lane: int


def cells(nodes: Sequence[PlacedNode]) -> list[Cell]:
    """Places each node to the right of what it reads. Each subgraph begins a new band."""
    found, lanes, first = list[Cell](), defaultdict[int, set[int]](set), 0
    for position, (node, depth) in enumerate(zip(nodes, _depths(nodes), strict=True)):
        if position and node.subgraph != nodes[position - 1].subgraph and not node.reads:
            first = (max(lanes) // COLUMNS + 1) * COLUMNS
        sources = [found[source] for source in node.reads]
        step = max([first + depth, *(c.band * COLUMNS + c.column + 1 for c in sources)])
        while len(lanes[step]) == LANES:
            step += 1
        wanted = min((c.lane for c in sources if c.band == step // COLUMNS), default=0)
        lane = min(set(range(LANES)) - lanes[step], key=lambda free: (abs(free - wanted), free))
        lanes[step].add(lane)
        found.append(Cell(*divmod(step, COLUMNS), lane))
    return found


def _depths(nodes: Sequence[PlacedNode]) -> list[int]:
    """Puts each node just before its first reader, so that the first column does not pile up."""
    depths, latest = list[int](), dict[int, int]()
    for node in nodes:
        depths.append(max((depths[source] + 1 for source in node.reads), default=0))
    for position in reversed(range(len(nodes))):
        depths[position] = depth = latest.get(position, depths[position])
        for source in nodes[position].reads:
            latest[source] = min(latest.get(source, depth), depth - 1)
    return depths
