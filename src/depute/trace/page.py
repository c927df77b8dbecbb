"""A trace as one HTML file, in the style of the other reports."""

from xml.etree.ElementTree import Element

from depute.html import report, tag
from depute.trace.outline import LEGEND, Node, outline, title, verdict
from depute.trace.report import Trace


def to_html(trace: Trace) -> str:
    is_found = any(each.in_use for each in trace.engines)
    parts = [
        tag("p", verdict(trace), kind=f"verdict {'good' if is_found else 'bad'}"),
        *(tag("p", f"Warning: {each}", kind="warning") for each in trace.warnings),
        *(tag("p", f"{each.file}: {each.cause}", kind="problem") for each in trace.problems),
    ]
    for root in outline(trace):
        parts += [tag("h2", root.text), _list(root.children)]
    return report("depute trace", title(trace), LEGEND, trace.depute_version, *parts)


def _list(nodes: list[Node]) -> Element:
    return tag("ul", *map(_item, nodes), kind="tree")


def _item(node: Node) -> Element:
    where = tag("code", node.where) if node.where else None
    is_unseen = node.basis in ("inferred", "known")
    line = (
        tag("span", node.text, kind="problem" if node.is_problem else "plain"),
        tag("a", where, href=node.url) if node.url else where,
        tag("span", f"[{node.basis}]", kind="warning") if is_unseen else None,
    )
    if not node.children:
        return tag("li", *line)
    summary, is_open = tag("summary", *line), not node.is_folded
    return tag("li", tag("details", summary, _list(node.children), open=is_open))
