"""Prefill, decode and the cache, against a network that has no cache."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from depute import ModelError, llm
from depute.llm import bundles, language_model
from depute.llm.bundles.bundle import DECODER, EMBEDDER, Bundle
from depute.llm.engine.engine import Engine
from depute.llm.engine.layout import Layout
from depute.model import parse
from tests.support.bundles import litertlm
from tests.support.peer import litert
from tests.support.transformers import Transformer

TOKENS = (np.arange(64) * 37 % 250 + 5).tolist()
VARIANTS = [
    {},
    dict(mask_type="BOOL"),
    dict(mask_type=None),
    dict(transposed=False, mask_type=None),
    dict(separate_embedder=True),
    dict(prefill_lengths=()),
    dict(prefill_lengths=(4, 24)),
]


def parts(net):
    models = {DECODER: parse(net.content())}
    return Bundle(models | ({EMBEDDER: parse(net.embedder())} if net.separate_embedder else {}))


def next_logits(engine, tokens):
    engine.fill(tokens[:-1])
    return engine.step(tokens[-1])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_way_through_the_cache(variant):
    net = Transformer(**variant)
    engine, wanted = Engine(Layout(parts(net)), 0, 1, ["reference"]), net.logits(TOKENS)
    assert engine.capacity == 64
    # A padded chunk, whole ones, a step back, and a chunk that would overhang the cache.
    for count in (1, 2, 11, 44, 30, 55, 64):
        got = next_logits(engine, TOKENS[:count])
        np.testing.assert_allclose(got, wanted[count - 1], atol=1e-4, err_msg=str(count))
    other = [*TOKENS[:5], *TOKENS[:12]]
    np.testing.assert_allclose(next_logits(engine, other), net.logits(other)[-1], atol=1e-4)


@pytest.mark.parametrize(
    "name", ["ring.litertlm", "split_cache.litertlm", "roles.task", "older.task"]
)
def test_bundles_of_googles_tools(name, made_by_google):
    expected = np.load(Path(__file__).with_name("fixtures") / f"{Path(name).stem}.npz")
    tokens = expected["tokens"].tolist()
    engine = Engine(Layout(bundles.read(made_by_google(name))), 0, 1, ["reference"])
    for count in (11, 12, 44, 45, 20, 53, 60):
        got = next_logits(engine, tokens[:count])[:8]
        np.testing.assert_allclose(
            got, expected["logits"][count - 1], atol=1e-4, err_msg=str(count)
        )


def test_a_prompt_goes_through_prefill_and_only_once(monkeypatch):
    engine, chunks = Engine(Layout(parts(Transformer(1))), 0, 1, ["reference"]), []
    run = engine._run
    monkeypatch.setattr(engine, "_run", lambda s, chunk: (chunks.append(len(chunk)), run(s, chunk)))
    assert engine.fill(TOKENS[:33])[0] == 33
    assert engine.fill(TOKENS[:43])[0] == 10
    assert engine.fill(TOKENS[:20])[0] == 0
    assert chunks == [16, 16, 1, 10]


def test_on_simd(bundle, net):
    with llm.load(bundle, num_threads=2) as model:
        assert model.generate(TOKENS[:30], temperature=0, max_tokens=8).tokens == net.greedy(
            TOKENS[:30], 8
        )
        np.testing.assert_allclose(model.logits(TOKENS), net.logits(TOKENS), atol=1e-3)


def test_perplexity(model, net):
    logits = net.logits(TOKENS[:20])[:-1]
    chances = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True))[range(19), TOKENS[1:20]]
    assert model.perplexity(TOKENS[:20]) == pytest.approx(chances.prod() ** (-1 / 19), rel=1e-4)


@pytest.mark.slow
def test_int8_perplexity_against_litert(tmp_path):
    from benchmarks.llm_accuracy import litert_perplexity

    net = Transformer(weight_type="INT8")
    litert(net.content())
    with llm.load(litertlm(tmp_path, net)) as model:
        wanted = litert_perplexity(tmp_path / "decoder.tflite", TOKENS)
        assert model.perplexity(TOKENS) == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize(
    ("side", "old", "new", "cause"),
    [
        ("outputs", "logits", "scores", "no output named logits"),
        ("outputs", "kv_cache_k_0", "other", "does not update kv_cache_k_0"),
        ("inputs", "mask", "pixels", r"cannot fill: pixels, FLOAT32 \[1, 1, 1, 64\]"),
        ("inputs", "mask", "local_mask", "only its bundle can tell"),
        ("inputs", "tokens", "embeddings", "has no TF_LITE_EMBEDDER"),
        ("inputs", "mask", "attn_mask", None),
        ("inputs", "tokens", "token_ids", None),
        ("inputs", "input_pos", "positions", None),
    ],
)
def test_other_names(side, old, new, cause):
    net = Transformer(1, prefill_lengths=())
    (decode,) = (model := net.model()).signatures
    names = {new if name == old else name: index for name, index in getattr(decode, side).items()}
    bundle = Bundle({DECODER: replace(model, signatures=(replace(decode, **{side: names}),))})
    if cause:
        with pytest.raises(ModelError, match=cause):
            Layout(bundle)
    else:
        got = next_logits(Engine(Layout(bundle), 0, 1, ["reference"]), TOKENS[:3])
        np.testing.assert_allclose(got, net.logits(TOKENS[:3])[-1], atol=1e-4)


def test_threads_is_the_older_name_of_num_threads(bundle, monkeypatch):
    counts, real = [], language_model.Engine
    monkeypatch.setattr(language_model, "Engine", lambda *a: counts.append(a[2]) or real(*a))
    for given in (dict(num_threads=3), dict(threads=3), dict(threads=3, num_threads=3)):
        llm.load(bundle, delegates="reference", **given).close()
    llm.load(bundle, None, 3, "reference").close()
    assert counts == [3] * 4
    with pytest.raises(ValueError, match="threads=1 contradicts num_threads=2"):
        llm.load(bundle, threads=1, num_threads=2)
