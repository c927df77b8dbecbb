"""How "auto" uses what `tune` stored."""

import gc
import json
import os
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import depute
from depute.model import parse
from depute.runtime.delegation import accelerators, chain, registry
from depute.runtime.delegation import choices as stored
from depute.runtime.delegation.choices import Choice, Store
from tests.support.delegates import Picky, line
from tests.support.graphs import assert_close, owners
from tests.support.plugins import Sound

pytestmark = pytest.mark.usefixtures("plugins", "choices")

SOUND = Choice("sound", 1, Sound.device)


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setattr(depute.delegates.Gpu, "is_software", True)


def save(g, choice=SOUND, shape=(2, 5), warn=pytest.fail):
    return Store(parse(g.content()), warn).save(0, [shape], choice)


def picked(g, **arguments):
    return {*owners(g.open(delegates="auto", **arguments))}


def test_it_is_for_one_model_machine_and_driver(monkeypatch):
    save(g := line(2))
    assert (picked(g), picked(line(3)), {*owners(g.open())}) == ({"sound"}, {"simd"}, {"simd"})
    with monkeypatch.context() as patch:
        patch.setattr(Sound, "device", "a newer driver")
        assert picked(g) == {"simd"}
    monkeypatch.setattr(stored, "machine", lambda: "another")
    assert picked(g) == {"simd"}


def test_each_shape_has_its_own():
    save(g := line(2), shape=(8, 5))
    save(g, Choice("reference", 1, None), shape=(9, 5))
    interpreter = g.open(delegates="auto", strict=True)
    for batch, wanted in [(2, "simd"), (8, "sound"), (9, "reference"), (2, "simd"), (8, "sound")]:
        assert_close([interpreter(x := np.ones((batch, 5), "f"))], [np.tanh(np.tanh(x))])
        assert owners(interpreter) == [wanted] * 2
    assert owners(pickle.loads(pickle.dumps(interpreter))) == ["sound"] * 2


def test_its_threads_give_way_to_the_callers(monkeypatch):
    save(g := line(1), Choice("sound", 3, Sound.device))
    seen, closed = [], []
    gc.collect()  # or an earlier test's delegate may be closed during this one
    monkeypatch.setattr(Sound, "after", lambda _, partition, __: seen.append(partition.num_threads))
    monkeypatch.setattr(Sound, "close", lambda self: closed.append(self))
    for threads in (None, 1):
        with g.open(delegates="auto", num_threads=threads) as interpreter:
            g.run(interpreter)
    assert seen == [3, 1] and len(closed) == 2


def test_a_stored_cpu_spares_opening_the_gpu(monkeypatch):
    save(g := line(1), Choice("simd", 1, "an older name"))
    monkeypatch.setattr(depute.delegates.Gpu, "__init__", lambda _: pytest.fail("it was made"))
    assert picked(g) == {"simd"}


def test_one_that_is_gone_or_fails_falls_back(monkeypatch):
    save(g := line(1), Choice("uninstalled", 1, None))
    with pytest.warns(depute.DelegateWarning, match="unknown delegate 'uninstalled'"):
        assert picked(g) == {"simd"}
    save(g)
    monkeypatch.setattr(Sound, "after", lambda *_: 1 / 0)
    with pytest.warns(depute.DelegateWarning, match="ZeroDivisionError") as heard:
        assert_close(g.runs(g.open(delegates="auto"))[1:], g.expected())
    assert len(heard) == 1


GOOD = dict(version=1, delegate="sound", threads=1, device=None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[
            (text, "damaged")
            for text in (b"", b"{", b"\xff\0", b"[]", b"[" * 50_000, b" " * 99_000)
        ],
        *[
            (GOOD | change, "damaged")
            for change in ({"threads": 0}, {"delegate": 5}, {"version": 0})
        ],
        ({"version": 2}, "format 2, from a newer depute"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_ignored_and_kept(content, message):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    (path := save(g := line(1))).write_bytes(content)
    with pytest.warns(depute.DelegateWarning, match=f"{path.name} is ignored: .*{message}"):
        assert picked(g, strict=True) == {"simd"}
    heard = []
    assert save(g, warn=heard.append) == save(g, warn=heard.append) != path
    assert path.read_bytes() == content and len(heard) == 2 and picked(g) == {"sound"}


def test_a_pipe_in_its_place_is_not_waited_for():
    (path := save(g := line(1))).unlink()
    os.mkfifo(path)
    with pytest.warns(depute.DelegateWarning, match="damaged"):
        assert picked(g) == {"simd"}


def test_format_1_stays_readable(choices, monkeypatch):
    """The name and the content are as the first release wrote them."""
    monkeypatch.setattr(stored, "machine", lambda: "AMD EPYC, 2 CPUs, Linux x86_64")
    choices.mkdir()
    path = choices / "7-4acc52a5afcfbe382b23579068e15798-0.json"
    path.write_text('{"version": 1, "delegate": "gpu", "threads": 2, "device": "x"}')
    model = depute.model.Model((), content=memoryview(b"a model"))
    assert Store(model, pytest.fail).load(0, [(1, 8)]) == Choice("gpu", 2, "x")


@pytest.mark.parametrize(
    ("platform", "level", "wanted"),
    [
        ("linux", None, ["gpu"]),
        ("darwin", None, ["coreml", "metal"]),
        ("android", 34, ["nnapi", "gpu"]),
        ("linux", 27, ["nnapi", "gpu"]),
        ("android", 35, ["gpu"]),
    ],
)
def test_each_platforms_accelerators(platform, level, wanted, monkeypatch):
    monkeypatch.setattr(accelerators, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(accelerators, "android_level", lambda: level)
    assert [*accelerators.accelerators()] == wanted


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (dict(taken=range(9)), {}, ["first"] * 9 + ["simd"]),
        (dict(taken=range(8)), {}, ["second"] * 10),
        (dict(is_software=True), {}, ["second"] * 10),
        (dict(fails="refusal"), dict(taken=range(8)), ["simd"] * 10),
    ],
)
def test_without_a_choice_the_first_that_is_real_and_takes_enough(
    first, second, wanted, monkeypatch
):
    made = {"first": Picky(name="first", **first), "second": Picky(name="second", **second)}
    installed = {name: lambda each=each: each for name, each in made.items()}
    monkeypatch.setattr(registry, "installed", lambda: installed)
    monkeypatch.setattr(chain, "accelerators", lambda: [*made])
    assert owners(line(10).open(delegates="auto", strict=True)) == wanted
