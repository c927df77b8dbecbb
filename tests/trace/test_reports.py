"""The tree, the JSON and the page."""

import re

import pytest

from tests.support.android import rows, zipped
from tests.support.pages import Tags
from tests.support.peer import ROOT

NASTY = '<img src=x onerror="document.title=1">[bold]&amp;\x1b[2J\u202e'
SHOWN = NASTY.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")


@pytest.fixture
def app(trace, chat_dex, brain):
    files = {"classes.dex": chat_dex, f"{NASTY}/libbrain.so": brain, f"{NASTY}.dex": b"x"}
    trace.write({"a.apk": zipped(files | {f"{NASTY}.pte": b""})})
    return "a.apk"


def test_the_tree_gives_evidence_and_marks_what_was_not_seen(trace, app):
    lines = [line.lstrip("│├└─ ") for line in trace.text(app).splitlines()]
    assert lines[0] == "a.apk (APK): It runs ExecuTorch."
    assert "3. JNI: 2 of 2 natives bound" in lines
    assert "holds ExecuTorch  et_pal_init" in lines
    assert "MHA: AttentionMHA  examples/models/llama/attention.py:328  [known]" in lines
    assert any("2 natives by fbjni" in line and line.endswith("[inferred]") for line in lines)


def test_long_lists_are_folded(trace):
    trace.write({f"F{i}.java": "import ai.onnxruntime.OrtSession;" for i in range(9)})
    assert "3 more files  (+3)" in trace.text(".") and "F8.java" not in trace.text(".")
    assert "F8.java" in trace.text(".", "--all")


def test_names_stay_text(trace, app):
    text = trace.text(app, "--html", "report.html")
    assert text.count(SHOWN) >= 3 and not {"\x1b", "\u202e"} & {*text}
    assert rows(trace(app)["models"], "file") == [f"a.apk!/{NASTY}.pte"]
    page = Tags((trace.folder / "report.html").read_text("utf-8"))
    assert "img" not in page.tags and page.text.count(SHOWN) >= 3
    assert page.links and all(link.startswith("https://github.com/pytorch/") for link in page.links)


def test_a_name_that_is_not_utf8(trace, brain):
    trace.write({"caf\udce9/lib.so": brain})
    assert "stripped, JNI_OnLoad  caf\\udce9/lib.so" in trace.text(".", "--html", "report.html")


def test_the_manual_has_each_field(trace, app):
    trace.write({"build.gradle": "dependencies { api 'a.b:c:1' }", "A.kt": "import a.b.C"})
    words = set(re.findall(r"`(\w+)`", (ROOT / "docs/trace.md").read_text()))

    def fields(value):
        if isinstance(value, dict):
            return {*value, *fields([*value.values()])}
        return set().union(*map(fields, value)) if isinstance(value, list) else set()

    assert fields([trace("."), trace(app)]) - words == set()


def test_without_the_extra_it_says_what_to_install(trace, monkeypatch):
    monkeypatch.setattr("depute.errors.find_spec", lambda module: None)
    wanted = pytest.importorskip("tomli").loads((ROOT / "pyproject.toml").read_text())
    quoted = " ".join(f'"{each}"' for each in wanted["project"]["optional-dependencies"]["trace"])
    assert trace.error(".") == f"depute: dulwich, among others, is missing: pip install {quoted}"


@pytest.mark.slow
@pytest.mark.parametrize("width", [1200, 400])
def test_in_chromium(trace, app, browser, width):
    trace.text(app, "--html", "report.html")
    page, events = browser.new_page(viewport=dict(width=width, height=800)), []
    page.on("request", lambda request: request.url.startswith("file:") or events.append(request))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.goto((trace.folder / "report.html").as_uri())
    assert page.title() == "a.apk (APK): depute trace"
    assert page.inner_text(".verdict") == "It runs ExecuTorch."
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    native = page.get_by_text("generate(String)")
    assert native.is_visible()
    page.get_by_text("3. JNI").click()
    assert not native.is_visible() and events == []
