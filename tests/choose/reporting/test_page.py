"""The HTML report, as text and in Chromium."""

import pytest

import depute
from depute.choose import to_html
from depute.choose.reporting.graph import COLUMNS, cells
from tests.support.delegates import Picky, random_graph
from tests.support.graphs import Graph
from tests.support.pages import Tags
from tests.support.plugins import Wrong

pytestmark = pytest.mark.usefixtures("in_process", "hurried")

NASTY = '<script>document.title="broken"</script><img src=//example.invalid>"\'&amp;[bold]\x1b'


def nasty_model():
    g = Graph()
    x = g.input([2, 5], name=NASTY)
    g.add("NEG", g.add("ADD", x, x, out=dict(name=NASTY)), out=dict(name=NASTY))
    return g.content()


class Refusing(Picky):
    device = NASTY

    def refusal(self, node):
        return NASTY if node.op in ("NEG", "TRANSPOSE") else None


def results():
    field = [Refusing(name=NASTY), Wrong()]
    yield depute.check(nasty_model(), delegates=field)
    yield depute.bench(nasty_model(), delegates=field, profile=True, sustain=0.2)
    yield depute.bench(nasty_model(), delegates=Wrong())
    yield depute.tune(nasty_model(), delegates=field, budget="1ms", threads=1, store=False)


def large():
    g, outputs = random_graph(3, size=820)
    return depute.check(g.content(*outputs), delegates=Refusing())


def test_names_stay_text_and_nothing_is_fetched():
    for result in results():
        page = Tags(to_html(result))
        assert page.tags.count("script") == 1 and "img" not in page.tags
        assert all(link.startswith("#") for link in page.links)
        assert NASTY[:-1] + "\\x1b" in page.text


@pytest.fixture
def shown(browser, tmp_path):
    """Opens a result. No page may ask for anything, or have an error."""
    page, events = browser.new_page(viewport=dict(width=1200, height=800)), []
    page.on("request", lambda r: r.url.startswith("file:") or events.append(r.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def show(result):
        (tmp_path / "report.html").write_text(to_html(result), "utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert events == []


@pytest.mark.slow
def test_in_a_browser(shown):
    checked, sustained, nothing, tuned = results()
    page = shown(checked)
    assert page.title() == "model: depute check"
    page.locator(".refused").hover()
    assert f"Refused: {NASTY[:-1]}" in page.locator("#tip").inner_text()
    page.locator(".fault").hover()
    assert "node 0 (ADD) runs on wrong" in page.locator("#tip").inner_text()
    fills = page.eval_on_selector_all(".node rect", "a => a.map(e => getComputedStyle(e).fill)")
    assert len(set(fills)) == 4
    for result, lines in (sustained, 1), (nothing, 0), (tuned, 1):
        page = shown(result)
        assert page.get_by_label("Latency over time").locator("polyline").count() == lines
        assert page.get_by_label("Latencies").is_visible() == bool(lines)
    page.set_viewport_size(dict(width=380, height=700))
    assert page.evaluate("document.documentElement.scrollWidth") == 380


@pytest.mark.slow
def test_a_thousand_nodes(shown):
    nodes = (result := large()).reports[0].nodes
    places = cells(nodes)
    steps = [cell.band * COLUMNS + cell.column for cell in places]
    assert len(set(places)) == len(nodes) > 1000
    assert all(steps[source] < steps[i] for i, node in enumerate(nodes) for source in node.reads)
    page = shown(result)
    (last := page.locator(".node").last).hover()
    assert last.bounding_box()["width"] > 40
    assert f"node {nodes[-1].index} " in page.locator("#tip").inner_text()
    assert page.locator(".near").count() == len(nodes[-1].reads)
    page.get_by_role("searchbox").fill("(transpose)")
    transposes = sum(node.op == "TRANSPOSE" for node in nodes)
    assert page.locator("output").inner_text() == f"{transposes} found"
