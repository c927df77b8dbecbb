"""Tokenizers, streaming and templates."""

import sys

import pytest

from depute.llm import template
from depute.llm.bundles.bundle import Bundle
from depute.llm.streaming import TextStream
from depute.llm.template import Template
from depute.llm.tokenizer import open_tokenizer
from depute.llm.vocabulary import Vocabulary
from tests.support.bundles import (
    START,
    TURN_END,
    bytes_as_tokens,
    sentencepiece_model,
    tokenizer_json,
)
from tests.support.environments import call, environment
from tests.support.peer import ROOT


def streamed(tokenizer, text, stops=()):
    stream, pieces = TextStream(tokenizer, stops, []), []
    for token in tokenizer.encode(text):
        if not stream.is_stopped:
            pieces.append(stream.add(token))
    return [piece for piece in [*pieces, stream.rest()] if piece]


@pytest.mark.parametrize("kind", ["json", "pieces", "spelled"])
def test_a_stream_has_whole_characters_and_every_space(kind):
    is_spelled = kind == "spelled"
    content = tokenizer_json() if kind == "json" else sentencepiece_model(is_spelled)
    tokenizer, text = open_tokenizer(content, is_spelled), "the  café 字 and the 🦜 chat\n"
    pieces = streamed(tokenizer, text)
    assert "".join(pieces) == text and len(pieces) > 8
    assert tokenizer.decode([5000]) == ""
    assert tokenizer.encode("a\udcff") == tokenizer.encode("a?")


@pytest.mark.parametrize(
    ("text", "pieces"),
    [("aEND!b", ["a"]), ("aENb", ["a", "ENb"]), ("aEEND!", ["a", "E"]), ("aEN", ["a", "EN"])],
)
def test_a_stop_text_is_never_shown(text, pieces):
    assert streamed(open_tokenizer(tokenizer_json()), text, ["END!"]) == pieces


def test_a_tokenizer_adds_its_start_and_neither_pads_nor_cuts():
    start, text = (
        dict(SpecialToken=dict(id="<s>", type_id=0)),
        dict(Sequence=dict(id="A", type_id=0)),
    )
    content = tokenizer_json(
        truncation=dict(max_length=3, strategy="LongestFirst", stride=0, direction="Right"),
        post_processor=dict(
            type="TemplateProcessing",
            single=[start, text],
            pair=[start, text, dict(Sequence=dict(id="B", type_id=1))],
            special_tokens={"<s>": dict(id="<s>", ids=[START], tokens=["<s>"])},
        ),
    )
    vocabulary = Vocabulary(Bundle(tokenizer=content), 260, guess_ends=True)
    assert vocabulary.encode("hello") == vocabulary.encode("<s>hello")
    assert vocabulary.encode("hello") == [START, *bytes_as_tokens("hello")]
    assert vocabulary.stop_tokens == [TURN_END]


def test_stops():
    stops = [".<|im_end|>\n", "<|im_end|>\n", (7,), tuple(bytes_as_tokens("ab")), (999,)]
    vocabulary = Vocabulary(Bundle(tokenizer=tokenizer_json(), stops=stops), 260, guess_ends=False)
    assert (vocabulary.stop_tokens, sorted(vocabulary.stop_texts)) == ([7], ["<|im_end|>\n", "ab"])


@pytest.fixture(scope="module")
def render():
    shared = Template(Bundle(), "<s>", "</s>")

    def rendered(source):
        shared._source = source
        return shared.render([dict(role="user", content="<é>")])

    yield rendered
    shared.close()


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("  {% for m in messages %}\n{{ m.content }}{% break %}\n{% endfor %}", "<é>"),
        ("{{ bos_token }}{{ messages[0].content | tojson }}", '<s>"<é>"'),
        ("{% generation %}{{ messages[0].content }}{%- endgeneration %}", "<é>"),
        ("{% for p in messages[0].content %}{{ p.text }}{% endfor %}.", "<é>."),
        ("{{ strftime_now('%%') }}{{ messages[0].content }}{{ tools }}", "%<é>"),
    ],
)
def test_templates(render, source, text):
    assert render(source) == text


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.sys }}", "unsafe"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "Expected an expression"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ 'ab' * messages|length * 10**6 }}", "2,000,000 characters"),
    ],
)
def test_the_sandbox(render, source, cause):
    with pytest.raises(ValueError, match=f"the chat template failed: .*{cause}"):
        render(source)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not limit its memory")
def test_a_greedy_template(render):
    with pytest.raises(ValueError, match="too much memory"):
        render("{{ 'a'.ljust(2 * 10**9) | length }}")


@pytest.mark.slow
def test_an_endless_template(render, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=r"took over 0\.1 seconds"):
        patch.setattr(template, "MOST_SECONDS", 0.1)
        render("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}")
    assert render("{{ messages[0].content }}") == "<é>"


@pytest.mark.slow
def test_the_oldest_libraries_that_we_allow(tmp_path):
    oldest = "jinja2==3.1.6", "sentencepiece==0.2.1", "tokenizers==0.20.0"
    bin = environment(tmp_path, f"{ROOT}[llm]", *oldest, "pytest")
    old_swig = "-W", "ignore::DeprecationWarning"
    call(bin / "pytest", "-q", *old_swig, "-m", "not slow", "tests/llm/test_text.py")
