"""Builds the HTML reports. They are element trees, so a name from a model is never markup."""

import base64
import hashlib
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from depute.files import visible


def tag(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """Makes an element. `kind` sets its class, and `_` in an attribute's name becomes `-`.

    A child that is None, and an attribute that is False, are left out.
    """
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else "" if value is True else str(value)
        if value is not False:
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


def report(command: str, subject: str, note: str, version: str, *parts: Element | None) -> str:
    """Returns a whole page. It has its style and script inside, and may load nothing else."""
    top = tag("p", command, kind="command"), tag("h1", subject), tag("p", note, kind="faint")
    body = tag("main", *top, *parts, tag("footer", f"depute {version}", kind="faint"))
    style, script = _asset("style", "style.css"), _asset("script", "script.js", type="module")
    digest = base64.b64encode(hashlib.sha256((script.text or "").encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    if body.find(".//img") is not None:
        policy += "; img-src data:"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{subject}: {command}"),
        style,
    )
    page = tag("html", head, tag("body", body, script), lang="en")
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _asset(name: str, file: str, **attributes: str) -> Element:
    element = tag(name, **attributes)
    element.text = files(__name__).joinpath(file).read_text("utf-8")
    return element
