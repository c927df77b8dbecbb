"""A trace as one HTML file, in the style of the other reports."""

from xml.etree.ElementTree import Element

from depute.html import document, tag
from depute.trace.outline import LEGEND, Node, outline, title, verdict
from depute.trace.report import Trace


def to_html(trace: Trace) -> str:
    is_found = any(each.in_use for each in trace.engines)
    body = tag(
        "main",
        tag("p", "depute trace", kind="command"),
        tag("h1", title(trace)),
        tag("p", LEGEND, kind="faint"),
        tag("p", verdict(trace), kind=f"verdict {'good' if is_found else 'bad'}"),
        *(tag("p", f"Warning: {each}", kind="warning") for each in trace.warnings),
        *(tag("p", f"{each.file}: {each.cause}", kind="problem") for each in trace.problems),
    )
    for root in outline(trace):
        body.extend([tag("h2", root.text), _list(root.children)])
    body.append(tag("footer", f"depute {trace.depute_version}", kind="faint"))
    return document(f"{title(trace)}: depute trace", body)


def _list(nodes: list[Node]) -> Element:
    return tag("ul", *map(_item, nodes), kind="tree")


def _item(node: Node) -> Element:
    where = tag("code", node.where) if node.where else None
    line = (
        tag("span", node.text, kind="problem" if node.is_amiss else "plain"),
        tag("a", where, href=node.url) if node.url else where,
        tag("span", f"[{node.basis}]", kind="warning")
        if node.basis in ("inferred", "known")
        else None,
    )
    if not node.children:
        return tag("li", *line)
    details = tag("details", tag("summary", *line), _list(node.children))
    if not node.is_folded:
        details.set("open", "")
    return tag("li", details)
