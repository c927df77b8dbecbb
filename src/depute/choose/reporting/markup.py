"""The page's tables and colours."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from depute.choose.reporting.tables import Table
from depute.html import tag

_COLOURS = 8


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
