"""The model's graph, laid out from left to right and coloured by where each node runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element

from depute.choose.reporting import wording
from depute.choose.reporting.markup import Palette
from depute.choose.results import Fault, PlacedNode, Report
from depute.html import svg, tag, tooltip

_WIDTH, _HEIGHT, _STEP, _LANE, _BETWEEN_BANDS, _MARGIN = 46, 20, 58, 25, 14, 16
_LETTERS = 7
_SHORT = {
    "CONV_2D": "conv",
    "DEPTHWISE_CONV_2D": "dwconv",
    "TRANSPOSE_CONV": "tconv",
    "FULLY_CONNECTED": "dense",
    "BATCH_MATMUL": "matmul",
    "AVERAGE_POOL_2D": "avgpool",
    "MAX_POOL_2D": "maxpool",
    "CONCATENATION": "concat",
    "DYNAMIC_UPDATE_SLICE": "update",
    "LOGISTIC": "sigmoid",
    "HARD_SWISH": "hswish",
    "TRANSPOSE": "transp",
    "QUANTIZE": "quant",
    "STRIDED_SLICE": "slice",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "lstm",
    "TFLite_Detection_PostProcess": "detect",
}
COLUMNS, LANES = 19, 6


class Cell(NamedTuple):
    band: int
    column: int
    lane: int


def graph(report: Report, palette: Palette, anchor: str) -> Element:
    delegates = Counter(node.runs_on for node in report.nodes)
    keys = (palette.key(name, f"{name}: {count:,}") for name, count in delegates.most_common())
    drawing = _drawing(report, palette, anchor)
    return tag(
        "div",
        tag("p", *keys, kind="keys"),
        _overview(report, palette, anchor),
        tag("div", drawing, kind="drawing"),
        kind="graph",
    )


def _overview(report: Report, palette: Palette, anchor: str) -> Element:
    """Draws all the nodes as one bar, where each stretch links to its first node."""
    stretches, start = [], 0
    for delegate, members in groupby(report.nodes, key=lambda node: node.runs_on):
        first, *others = members
        text = f"{wording.count(1 + len(others), 'node')} on {delegate}, from {_label(first)}"
        style, link = f"flex-grow:{1 + len(others)}", f"#{anchor}-{start}"
        stretches.append(tag("a", kind=palette(delegate), style=style, href=link, title=text))
        start += 1 + len(others)
    return tag("div", *stretches, kind="overview")


def _drawing(report: Report, palette: Palette, anchor: str) -> Element:
    places, lanes = cells(report.nodes), Counter[int]()
    for cell in places:
        lanes[cell.band] = max(lanes[cell.band], cell.lane + 1)
    heights = (lanes[band] * _LANE + _BETWEEN_BANDS for band in range(max(lanes) + 1))
    tops = [*accumulate(heights, initial=_MARGIN)]
    corners = [(_MARGIN + c.column * _STEP, tops[c.band] + c.lane * _LANE) for c in places]
    wires = (
        wire
        for target, node in enumerate(report.nodes)
        for source in node.reads
        for wire in _wire(places[source], places[target], corners[source], corners[target])
    )
    faults = {(f.subgraph, f.index): f for f in report.accuracy.faults} if report.accuracy else {}
    boxes = [
        _box(node, corner, palette, f"{anchor}-{i}", faults.get((node.subgraph, node.index)))
        for i, (node, corner) in enumerate(zip(report.nodes, corners, strict=True))
    ]
    lines = tag("path", d="".join(dict.fromkeys(wires)), kind="wires")
    width = 2 * _MARGIN + (COLUMNS - 1) * _STEP + _WIDTH
    return svg(width, tops[-1] - _BETWEEN_BANDS, f"The graph on {report.name}", lines, *boxes)


def _wire(a: Cell, b: Cell, start: tuple[int, int], end: tuple[int, int]) -> Iterator[str]:
    """Draws an edge. One to another band is only a stub, and hovering shows both ends."""
    x, y, gap = start[0] + _WIDTH, start[1] + _HEIGHT // 2, _STEP - _WIDTH
    to_x, to_y = end[0], end[1] + _HEIGHT // 2
    if a.band != b.band:
        yield from (f"M{x} {y}h{gap}", f"M{to_x} {to_y}h-{gap}")
    elif b.column == a.column + 1:
        yield f"M{x} {y}C{to_x} {y} {x} {to_y} {to_x} {to_y}"
    else:  # between the lanes, and so behind no node
        above, half = start[1] - (_LANE - _HEIGHT) / 2, gap // 2
        yield f"M{x} {y}h{half - 2}V{above}H{to_x - half + 2}V{to_y}H{to_x}"


def _box(
    node: PlacedNode, corner: tuple[int, int], palette: Palette, id: str, fault: Fault | None
) -> Element:
    part = "" if node.partition is None else f", in partition {node.partition}"
    part += f", on its {node.unit}" if node.unit else ""
    about = tooltip(
        f"{_label(node)} runs on {node.runs_on}{part}",
        node.reason and f"Refused: {node.reason}",
        f"At fault: {wording.difference(fault.difference)}" if fault else None,
        f"{node.output} {list(node.shape)}",
        f"{node.multiply_adds:,} multiply-adds",
    )
    short = _SHORT.get(node.op) or node.op.lower().replace("_", "")[:_LETTERS]
    kinds = "node", palette(node.runs_on), "refused" * (not node.delegated), "fault" * bool(fault)
    return tag(
        "g",
        about,
        tag("rect", width=_WIDTH, height=_HEIGHT, rx=4),
        tag("text", short, x=_WIDTH // 2, y=14),
        transform="translate({} {})".format(*corner),
        kind=" ".join(filter(None, kinds)),
        id=id,
        data_reads=" ".join(map(str, node.reads)),
    )


def _label(node: PlacedNode) -> str:
    return wording.node(node.subgraph, node.index, node.op)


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
