"""Elements are built as a tree, so that a name from a model is never markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from depute.choose.tables import Table
from depute.files import visible

_COLOURS = 8


def tag(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """`kind` is the class, and an underscore in an attribute's name a hyphen."""
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set("class" if key == "kind" else key.replace("_", "-"), visible(text))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + visible(child)
        elif child:
            element.text = (element.text or "") + visible(child)
    return element


def svg(width: float, height: float, label: str, *children: Element | None) -> Element:
    return tag("svg", *children, viewBox=f"0 0 {width:g} {height:g}", role="img", aria_label=label)


def tooltip(*lines: str | None) -> Element:
    title = Element("title")
    title.text = "\n".join(visible(line) for line in lines if line)
    return title


def table(content: Table) -> Element | None:
    kinds = ["number" if header.startswith(">") else "text" for header in content.headers]

    def row(cell: str, texts: Iterable[str]) -> Element:
        return tag("tr", *(tag(cell, t, kind=k) for t, k in zip(texts, kinds, strict=True)))

    head = tag("thead", row("th", (header.lstrip(">") for header in content.headers)))
    body = tag("tbody", *(row("td", texts) for texts in content.rows))
    return tag("div", tag("table", head, body), kind="scrolls") if content.rows else None


class Palette:
    """Each delegate keeps its colour all over the page."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = [n for n in dict.fromkeys(["simd", *names]) if n not in ("reference", "CPU")]

    def __call__(self, name: str) -> str:
        return f"c{self._names.index(name) % _COLOURS}" if name in self._names else "grey"

    def key(self, name: str, text: str, style: str = "") -> Element:
        return tag("span", tag("i", kind=f"{self(name)} {style}"), text, kind="key")
