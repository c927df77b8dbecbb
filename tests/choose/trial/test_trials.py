"""Delegates that misbehave, each in a real child process."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import depute
from depute.choose import tuning
from depute.delegates import Reference
from depute.runtime.delegation import registry
from tests.support.delegates import Picky, chain, line
from tests.support.graphs import Graph, owners
from tests.support.peer import ROOT, published
from tests.support.plugins import Garbage, Sound, Wrong, install

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")


def children(parent):
    files = Path(f"/proc/{parent}/task").glob("*/children")
    return {int(pid) for file in files for pid in file.read_text().split()}


@pytest.mark.slow
def test_each_is_rejected_for_its_own_fault(plugins, choices, hurried, monkeypatch):
    monkeypatch.setenv("FADES_AFTER", "0.4")
    content, before = chain("TANH", "ADD", "RELU").content(), children(os.getpid())
    names = ["wrong", "crashing", "hanging", "fading"]
    result = depute.tune(
        content, delegates=names, num_threads=1, budget="30ms", sustain=1, timeout=8
    )
    reasons = {each.delegate: each.rejected for each in result.candidates}
    assert result.chosen.delegate == "simd" and reasons["simd"] is None
    assert reasons["wrong"].startswith("it is inaccurate: node 1 (ADD) is wrong")
    assert reasons["crashing"] == "it crashed with SIGSEGV (Segmentation fault) while running"
    assert reasons["hanging"] == "it hangs: it timed out while running, at the deadline of 8 s"
    assert reasons["fading"].startswith("it throttles") and "over the budget" in reasons["fading"]
    assert children(os.getpid()) == before


def test_a_noisy_delegate_and_a_users_operator(forget_registrations, capfd):
    class Chatty(Picky):
        def refusal(self, node):
            os.write(1, b"INFO: created\n")
            print(sys.stdin.read(), file=sys.stderr)
            return None if node.op == "TANH" else "no"

    depute.register_op("Twice", lambda node, x: x * 2, shape=lambda node: node.inputs[0].shape)
    g = Graph()
    g.add("TANH", g.add("Twice", g.input([3]), custom=b"", out=dict(shape=[3])))
    result = depute.check(g.content(), delegates=Chatty())
    assert result.passed and [node.delegated for node in result.reports[0].nodes] == [False, True]
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_other_ways_to_fail():
    class Aborting(Sound):
        name = "aborting"

        def prepare(self, *_):
            print("driver: out of luck", flush=True)
            os.abort()

    class Leaving(Sound):
        name = "leaving"

        def refusal(self, node):
            sys.exit(3)

    class Absent(Sound):
        name = "absent"

        @property
        def device(self):
            raise OSError("no such device")

    to_try = [Aborting(), Leaving(), Absent(), Picky(fails="run"), Sound()]
    result = depute.check(line(2).content(), delegates=to_try)
    assert [(report.status, report.share) for report in result.reports] == [
        *[("crashed", 1), ("crashed", 0), ("unavailable", 1), ("failed", 1), ("ok", 1)]
    ]
    assert result.failures == [
        "aborting: it crashed with SIGABRT (Aborted) while preparing: driver: out of luck",
        "leaving: it crashed with exit status 3 while preparing",
        "picky: the delegate 'picky' failed to run: OSError: the driver fell over",
    ]


@pytest.mark.slow
def test_an_operator_that_nobody_has():
    with pytest.raises(depute.PrepareError, match="Coral"):
        depute.check(published("mnist_lstm_edgetpu.tflite"), delegates="simd")


def test_garbage_that_comes_later(in_process, hurried):
    result = depute.bench(line(1).content(), delegates=Garbage(good_runs=5))
    assert "changed between runs" in result.measurements[0].rejected


def test_bench(in_process, hurried):
    class Sleepy(Picky):
        def prepare(self, partition, inputs, outputs):
            time.sleep(0.05)
            run = super().prepare(partition, inputs, outputs)
            return lambda: (run(), time.sleep(0.01))

    result = depute.bench(line(3).content(), delegates=Sleepy({1}), runs=12, profile=True)
    (found,) = result.measurements
    assert found.start_up_ms >= 50 and found.first_run_ms >= 10 and found.peak_memory_bytes > 1e7
    assert found.latency.runs >= 12 and 10 <= found.latency.median.ms <= found.latency.p99.ms
    assert [node.runs_on for node in found.profile] == ["simd", "picky", "simd"]
    assert max(found.profile, key=lambda node: node.ms).index == 1


def test_tune_tries_precisions_and_threads(in_process, hurried, tmp_path, monkeypatch):
    target = "tests.support.plugins:Sound"
    install(tmp_path, **{"npu": target, "npu-fp16": target, "npu-fp32": target, "other": target})
    monkeypatch.syspath_prepend(tmp_path)
    to_try = ["npu", Picky(range(8))]
    result = depute.tune(line(10).content(), delegates=to_try, num_threads=[2, 1], store=False)
    assert [(each.delegate, each.threads) for each in result.candidates] == [
        *[("simd", 1), ("simd", 2), ("npu", 1), ("npu-fp16", 1), ("npu-fp32", 1), ("picky", 1)]
    ]
    assert result.candidates[3].rejected.endswith("there is no float16 here")
    assert result.candidates[-1].rejected == "its share of the operators is 80%, under 90%"


@pytest.mark.parametrize("keyword", ["num_threads", "threads"])
@pytest.mark.parametrize("command", [depute.bench, partial(depute.tune, store=False)])
def test_both_names_for_threads(in_process, hurried, command, keyword):
    result = command(line(1).content(), delegates="simd", **{keyword: 3})
    found = getattr(result, "measurements", None) or result.candidates
    assert [each.threads for each in found] == [3]


def test_little_time_goes_to_a_slow_candidate(in_process, hurried, monkeypatch):
    class Slow(Sound):
        precision = "float16"

        def after(self, *_):
            time.sleep(0.05)

    installed = {"simd": depute.delegates.Simd, "slow": Slow, "slow-fp16": Slow}
    monkeypatch.setattr(registry, "installed", lambda: installed)
    _, slow, halves = depute.tune(line(1).content(), num_threads=1, store=False).candidates
    assert slow.latency.runs == 3 and slow.rejected.startswith("it is slower")
    assert halves.rejected.startswith("it was not tried: slow takes")


def test_the_chosen_one_has_all_its_nodes_verified(in_process, hurried, monkeypatch):
    class Slow(Sound):
        name = "simd"

        def after(self, *_):
            time.sleep(0.05)

    monkeypatch.setattr(registry, "installed", lambda: {"simd": Slow, "wrong": Wrong})
    monkeypatch.setattr(registry, "factory", lambda n: registry.installed().get(n, Reference))
    monkeypatch.setattr(tuning, "_VERIFY_SECONDS", 0)
    g = chain("ADD")
    g.add("MUL", g.nodes[-1].outputs[0], g.constant(np.zeros(1, np.float32)))  # which hides it
    result = depute.tune(g.content(), num_threads=1, store=False)
    assert result.chosen.delegate == "simd" and result.candidates[1].latency
    assert "node 0 (ADD) is wrong" in result.candidates[1].rejected


def test_auto_uses_what_tune_stored(in_process, hurried, plugins, choices, monkeypatch):
    monkeypatch.setattr(depute.delegates.Simd, "prepare", lambda *_: lambda: None)  # so, wrong
    g = line(2)
    result = depute.tune(g.content(), delegates="sound", num_threads=1, input_shapes=[3, 5])
    assert result.chosen.delegate == "sound" and Path(result.stored).parent == choices
    interpreter = g.open(delegates="auto")
    interpreter(np.zeros((3, 5)))
    assert owners(interpreter) == ["sound"] * 2


def test_a_choice_that_cannot_be_stored_is_still_given(in_process, hurried):
    with pytest.warns(depute.DelegateWarning, match="the choice is not stored"):
        result = depute.tune(line(2).content(), delegates="simd", num_threads=1)
    assert result.chosen and not result.stored


def start(*arguments, plugins=""):
    command = [sys.executable, "-m", "depute", *map(str, arguments), "--json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(plugins), str(ROOT)])}
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    # A shell starts a background job with Ctrl-C ignored, and its children inherit that.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, env=environment, start_new_session=True, preexec_fn=listen, **pipes
    )


@pytest.mark.slow
def test_ctrl_c_keeps_what_was_measured(tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(line(2).content())
    page = tmp_path / "report.html"
    with start("bench", model, "--delegate=simd", "--sustain=5m", "--html", page) as command:
        assert "sustaining simd" in command.stderr.readline()
        (child,) = children(command.pid)
        os.killpg(command.pid, signal.SIGINT)
        result = json.loads(command.communicate()[0])
    assert command.returncode == 130 and result["interrupted"]
    assert 0 < result["measurements"][0]["sustained"]["seconds"] < 60
    assert "Interrupted" in page.read_text() and not Path(f"/proc/{child}").exists()


@pytest.mark.slow
def test_a_hung_child_does_not_outlive_its_parent(plugins, tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(line(2).content())

    def is_paused(pid):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "S"

    with start("check", model, "--delegate=hanging", "--timeout=2s", plugins=tmp_path) as command:
        while not (hung := [pid for pid in children(command.pid) if is_paused(pid)]):
            time.sleep(0.05)
        time.sleep(1)
        command.kill()
    end = time.monotonic() + 30
    with pytest.raises((FileNotFoundError, ProcessLookupError, ChildProcessError)):
        while time.monotonic() < end:
            if Path(f"/proc/{hung[0]}/stat").read_text().split()[2] == "Z":
                raise ChildProcessError
            time.sleep(0.1)


@pytest.mark.slow
def test_budgets_on_mobilenet(choices, hurried):
    model = published("mobilenet_v2_int8.tflite")
    chosen = depute.tune(model, delegates="simd", budget="1s", num_threads=[1, 2]).chosen
    assert (chosen.delegate, chosen.threads) == ("simd", 1)
