import json
from dataclasses import replace

import numpy as np
import pytest

import depute
from depute.blocks.report import blocks_of
from depute.cli import main
from depute.model import load
from depute.model.write import serialize
from tests.support.attention import RandomAttention
from tests.support.graphs import Graph
from tests.support.peer import published
from tests.support.transformers import Transformer


def inspected(path, capsys, *flags):
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(path), "--blocks", *flags])
    return capsys.readouterr().out


def nameless(model):
    def erased(graph):
        tensors = tuple(replace(tensor, name="") for tensor in graph.tensors)

        def swapped(some):
            return tuple(tensors[tensor.index] for tensor in some)

        nodes = (
            replace(n, inputs=swapped(n.inputs), outputs=swapped(n.outputs)) for n in graph.nodes
        )
        return type(graph)(tensors, tuple(nodes), swapped(graph.inputs), swapped(graph.outputs))

    return replace(model, subgraphs=tuple(map(erased, model.subgraphs)))


@pytest.mark.parametrize(
    "net",
    [Transformer(), Transformer(transposed=False, mask_type=None, kv_heads=1, weight_type="INT8")],
    ids=["export_hf", "composites"],
)
def test_a_llama_with_no_names(net, tmp_path, capsys):
    (path := tmp_path / "model.tflite").write_bytes(serialize(nameless(net.model())))
    prefill, decode = json.loads(inspected(path, capsys, "--json"))["signatures"]
    assert [len(each[kind]) for each in (prefill, decode) for kind in ("attention", "ffn")] == [
        1,
        1,
        2,
        2,
    ]
    for tokens, block in [(16, prefill["attention"][0]), *((1, b) for b in decode["attention"])]:
        wanted = dict(heads=4, kv_heads=net.kv_heads, head_size=8, tokens=tokens, keys=64)
        wanted |= dict(rotary=True, rotary_base=10_000, qk_norm=False, soft_cap=None, masked=True)
        assert wanted.items() <= block.items()
        assert [weight["roles"] for weight in block["weights"]] == [["q"], ["k"], ["v"], ["out"]]
        assert block["parameters"] == 32 * 8 * (8 + 2 * net.kv_heads)
    for layer, block in enumerate(decode["ffn"]):
        wanted = dict(layer=layer, width=32, inner_width=48, activation="SiLU", gated=True)
        assert wanted.items() <= block.items()
        assert block["multiply_adds"] == 3 * 32 * 48 + 3 * 48
        assert {weight["type"] for weight in block["weights"]} == {net.weight_type}
    text = inspected(path, capsys)
    assert "signature decode: 2 attention blocks" in text and "gated SiLU" in text


def test_googles_toy_model():
    for found in blocks_of(load(published("toy_llm_kv_cache_f32.tflite"))):
        (attention,), (ffn,) = found.attention, found.ffn
        assert (attention.heads, attention.kv_heads, attention.head_size) == (32, 4, 4)
        assert (attention.tokens, attention.rotary, ffn.gated, ffn.activation) == (
            100,
            True,
            True,
            "GELU",
        )


@pytest.mark.parametrize("split", [False, True])
def test_attention_in_any_layout(split):
    for seed in range(60):
        g = RandomAttention(seed, split)
        ((block,),) = (found.attention for found in blocks_of(g.model()))
        sizes = block.heads, block.kv_heads, block.head_size, block.tokens, block.keys
        assert sizes == (g.heads, g.kv_heads, g.size, g.tokens, g.length), g
        assert (block.soft_cap, block.masked, block.rotary) == (g.cap, bool(g.mask_kind), False)


def mlp(middle, type="FLOAT32", outputs=6, **options):
    g = Graph(type)
    x = g.input([1, 3, 6])
    x = g.add("FULLY_CONNECTED", x, *g.parameters(x, [20, 6]), keep_num_dims=True, **options)
    x = middle(g, x)
    g.add("FULLY_CONNECTED", x, *g.parameters(x, [outputs, x.shape[-1]]), keep_num_dims=True)
    return [(b.activation, b.gated) for b in blocks_of(g.model())[0].ffn]


def halves(g, x):
    up, gate = g.add("SPLIT", g.constant(-1), x, count=2, num_splits=2)
    return g.add("MUL", up, g.add("GELU", gate))


def test_activations_are_named_by_what_they_compute():
    def squared(g, x):
        return g.add("SQUARE", g.add("MAXIMUM", x, g.constant(np.float32([0]))))

    assert mlp(lambda g, x: x, fused_activation_function="RELU") == [("ReLU", False)]
    assert mlp(lambda g, x: g.add("GELU", x), "INT8") == [("GELU", False)]
    assert mlp(squared) == [("squared ReLU", False)]
    assert mlp(lambda g, x: g.add("ELU", x)) == [("other", False)]
    assert mlp(halves) == [("GELU", True)]


def test_what_is_no_ffn():
    assert mlp(lambda g, x: x) == []
    assert mlp(lambda g, x: g.add("RELU", x), outputs=7) == []
    assert mlp(lambda g, x: g.add("SOFTMAX", x, beta=1.0)) == []


def test_a_model_with_no_blocks(capsys):
    text = inspected(published("mlperf_kws_dscnn_int8.tflite"), capsys)
    assert "no attention blocks, no FFN blocks" in text


def test_a_profile_splits_the_time_by_block(in_process, hurried):
    content = Transformer(transposed=False).content()
    result = depute.bench(
        content, delegates="reference", signature="decode", threads=1, profile=True
    )
    (measured,) = result.measurements
    kinds = [("attention", 0), ("ffn", 0), ("attention", 1), ("ffn", 1), ("other", None)]
    assert [(block.kind, block.layer) for block in measured.blocks] == kinds
    assert all(block.ms > 0 for block in measured.blocks)
    total = sum(node.ms for node in measured.profile)
    assert sum(block.ms for block in measured.blocks) == pytest.approx(total)
