import pytest

from depute.delegates.simd.schedule import bands
from depute.delegates.simd.view import Ring
from depute.runtime import arena
from tests.support import guard_pages, instruction_sets
from tests.support.graphs import Graph, assert_close, assert_identical, on_simd


def random_chain(type, seed):
    g = Graph(type, seed)
    x = g.input([g.pick(1, 1, 2), g.number(9, 40), g.number(5, 20), g.pick(3, 8, 17)])
    x = g.add("MUL", x, g.input([1, 1, 1, x.shape[3]], low=0, high=1)) if g.pick(0, 1) else x
    for number in range(g.number(2, 5)):
        taps, depth = g.pick(1, 2, 3, 3, 5), x.shape[3]
        padding = g.pick("SAME", "VALID") if min(x.shape[1:3]) > 9 else "SAME"
        window = dict(padding=padding, stride_h=g.pick(1, 1, 2, 3), stride_w=g.pick(1, 1, 2))
        if g.pick(0, 0, 1):
            edges = [[0, 0], [g.number(0, 6), g.number(0, 6)], [1, 0], [0, 0]]
            x = g.add("PAD", x, g.constant(edges), like=x)
        match g.number(0, 4):
            case 0 | 1:
                taps, window = (taps, window) if number == 0 else (1, {**window, "stride_h": 1})
                weights = g.parameters(x, [g.pick(2, 5, 16, 40, 128), taps, taps, depth])
                x = g.add("CONV_2D", x, *weights, **window)
            case 2 | 3:
                weights, window["dilation_h_factor"] = (
                    g.parameters(x, [1, taps, 3, depth], axis=3),
                    g.pick(1, 1, 2),
                )
                x = g.add("DEPTHWISE_CONV_2D", x, *weights, depth_multiplier=1, **window)
            case 4:
                op = g.pick("MAX_POOL_2D", "AVERAGE_POOL_2D")
                x = g.add(op, x, like=x, filter_height=taps, filter_width=2, **window)
    return g


def rings(stages):
    kernels = {call.kernel for stage in stages for call in stage.calls()}
    return {buffer for k in kernels for buffer, _ in k.pointers if isinstance(buffer, Ring)}


@pytest.mark.parametrize("type", ["FLOAT32", "INT8"])
def test_chains_change_no_bit(each_isa, type, stages, monkeypatch, request):
    instruction_sets.share_everything(monkeypatch)
    monkeypatch.setattr("depute.delegates.simd.plan.winograd.choose", lambda *_: None)
    monkeypatch.setattr(bands, "_ROOM", 1e9)
    chained, count = 0, 10 * request.config.getoption("--effort")
    for number in range(count):
        g = random_chain(type, [number, *each_isa.name.encode()])
        instruction_sets.use(monkeypatch, each_isa, cache=1 << 30)
        apart = on_simd(g)
        assert not rings(stages)
        if type == "FLOAT32":
            assert_close(apart, g.expected(), g)
        instruction_sets.use(monkeypatch, each_isa, cache=16)
        monkeypatch.setattr(bands, "_MOST_ROWS", g.number(1, 4))
        guard_pages.install(monkeypatch, "after" if number % 3 else "before")
        assert_identical(on_simd(g, num_threads=g.pick(1, 2, 5)), apart, g)
        chained += bool(rings(stages))
    assert chained >= count // 2


def test_the_wide_map_of_a_bottleneck_is_never_whole(monkeypatch):
    g, window = Graph(), dict(padding="SAME", stride_h=1, stride_w=1)
    x = g.input([1, 400, 64, 8])
    wide = g.add("CONV_2D", x, *g.parameters(x, [96, 1, 1, 8]), **window)
    weights = g.parameters(wide, [1, 3, 3, 96], axis=3)
    wide = g.add("DEPTHWISE_CONV_2D", wide, *weights, depth_multiplier=1, **window)
    g.add("ADD", x, g.add("CONV_2D", wide, *g.parameters(wide, [8, 1, 1, 96]), **window))
    wanted, sizes, layout = g.expected(), [], arena.layout
    monkeypatch.setattr(arena, "layout", lambda b: sizes.extend(n for n, *_ in b) or layout(b))
    monkeypatch.setattr(arena, "LEAST_SHARED", 1)
    assert_close(on_simd(g), wanted)
    assert 0 < sum(sizes) < wide.nbytes / 20
