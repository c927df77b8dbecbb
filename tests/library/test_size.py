"""What a library does without, to keep to its size."""

import pytest

from depute.delegates.simd import isa
from depute.delegates.simd.native.cpu import ARM
from depute.library import sources
from depute.library.contents import Contents, delegated
from depute.library.payload import budget
from depute.library.payload.budget import Variant, to_leave_out
from depute.model import parse
from tests.support.graphs import Graph, assert_close
from tests.support.libraries import HOST, InLiteRT, only, toolchain, written
from tests.support.peer import litert

pytestmark = pytest.mark.slow


def test_plans_for_one_thread_go_before_an_instruction_set():
    sizes = {
        Variant(name, each): 10 for name in ("neon", "neon-dot", "neon-i8mm") for each in (0, 1)
    }
    alone = {variant for variant in sizes if not variant.is_threaded}
    assert to_leave_out(sizes, 10) == {("neon", False)}
    assert to_leave_out(sizes, 30) == alone
    assert to_leave_out(sizes, 31) == {*alone, ("neon-i8mm", True)}
    assert to_leave_out(sizes, 41) == set()


def test_a_library_that_is_too_large(tmp_path, monkeypatch):
    only(monkeypatch, *isa.ALL[ARM])
    monkeypatch.setattr(budget, "RUNTIME_BYTES", 0)
    g = Graph("INT8")
    g.add(
        "CONV_2D",
        x := g.input([1, 9, 9, 64]),
        *g.parameters(x, [64, 1, 1, 64]),
        stride_w=1,
        stride_h=1,
    )
    contents = Contents("net", model := parse(g.content()), None, delegated(model, {}))

    def within(most):
        monkeypatch.setitem(budget.MAX_BYTES, ARM, most)
        sources.write_sources(contents, ARM, folder := tmp_path / str(most))
        size = sum(path.stat().st_size for path in folder.glob("*.bin"))
        return (
            size,
            sources.held_instruction_sets(folder),
            [*sources.size_notes(contents, ARM, folder)],
        )

    whole, held, notes = within(1 << 20)
    assert (held, notes) == (["neon", "neon-dot", "neon-i8mm"], [])
    size, held, (note,) = within(whole - 2000)
    assert size <= whole - 2000 and held == ["neon", "neon-dot"] and "neon-i8mm CPUs" in note
    size, held, (note,) = within(1024)
    assert (size, len(held)) == (whole, 3) and "over the usual 1 KiB" in note


def test_a_delegate_takes_its_scales_from_litert(tmp_path):
    """Stored, they would take over three bytes for each channel."""
    g, channels = Graph("INT8"), 8000
    weights, _ = g.parameters(x := g.input([2, 8]), [channels, 8])
    g.add("FULLY_CONNECTED", x, weights, None)
    folder = written(tmp_path, g.content(), standalone=False)
    assert (folder / "data.bin").stat().st_size < 3 * channels  # its sums take two
    app = InLiteRT(toolchain.shared(folder, HOST, "net")[0], g.content())
    assert_close(g.run(app.interpreter), g.run(litert(g.content())))
    assert app.nodes_taken == 1
