import ctypes
import pickle

import numpy as np
import pytest

from depute.delegates import Simd
from depute.delegates.simd.native import cpu
from tests.support import instruction_sets
from tests.support.graphs import Graph, on_simd

TINY = np.float32(1e-20)


def squares(value=TINY):
    g = Graph()
    x = g.feed(np.full(100_000, value, np.float32))
    g.add("MUL", x, x)
    return g


@pytest.mark.parametrize("threads", [1, 3])
def test_subnormals_are_kept_unless_it_is_set(threads, monkeypatch):
    instruction_sets.share_everything(monkeypatch)
    subnormal = TINY * TINY
    for delegate, wanted in (Simd(flush_to_zero=True), 0), (Simd(), subnormal):
        (found,) = on_simd(squares(), delegates=delegate, num_threads=threads)
        assert TINY * TINY == subnormal > 0  # in this thread, afterwards
        assert (found == wanted).all()


@pytest.mark.parametrize("threads", [1, 3])
def test_the_callers_rounding_is_neither_used_nor_lost(threads, monkeypatch):
    instruction_sets.share_everything(monkeypatch)
    third, system = np.float32(1 / 3), ctypes.CDLL(None)
    downward = 0x400 if cpu.host().architecture == cpu.X86 else 0x800000
    g, nearest = squares(third), third * third
    interpreter = g.open(num_threads=threads, strict=True)
    interpreter.allocate_tensors()
    system.fesetround(downward)
    try:
        (found,) = g.run(interpreter)
        afterwards = third * third
    finally:
        system.fesetround(0)
    assert (found == nearest).all() and afterwards < nearest


def test_it_is_pickled():
    g = squares()
    interpreter = pickle.loads(pickle.dumps(g.open(delegates=Simd(flush_to_zero=True))))
    assert not g.run(interpreter)[0].any()


def test_a_pickle_from_before_the_option_loads():
    old = b"cdepute.delegates.simd\nSimd\n)R."
    assert on_simd(squares(), delegates=pickle.loads(old))[0].all()


def test_it_is_true_or_false():
    with pytest.raises(TypeError, match="flush_to_zero is True or False, not 'no'"):
        Simd(flush_to_zero="no")
