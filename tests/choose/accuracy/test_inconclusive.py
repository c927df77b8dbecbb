"""Where the tolerance cannot tell right from wrong, the verdict says so."""

import json

import numpy as np
import pytest

import depute
from depute.choose import to_html
from depute.choose.accuracy.baseline import Baseline
from depute.choose.accuracy.compare import Criteria, compare_tensors
from depute.choose.workload import workload
from depute.cli import main
from tests.support.delegates import line
from tests.support.graphs import Graph
from tests.support.peer import published
from tests.support.plugins import Sound

pytestmark = pytest.mark.usefixtures("in_process", "hurried")

CRITERIA = Criteria.of("float32", None)
NEGATIVE = -np.linspace(1, 2, 200, dtype=np.float32).reshape(4, 50)


class Spoiling(Sound):
    """Right on each node alone, as a delegate with a fault in its fusion is."""

    def __init__(self, spoil):
        self.spoil = spoil

    def after(self, partition, outputs):
        if len(partition.nodes) > 1:
            outputs[-1][...] = self.spoil(outputs[-1])


def dead_on_noise():
    """Its first output is sharp. Its second is all zeros unless an input is negative."""
    g = Graph()
    x = g.add("NEG", g.input([4, 50]))
    return g.content(g.add("TANH", x), g.add("RELU", x))


def chaotic():
    """It magnifies the last bits of its input."""
    g = Graph()
    g.add("SIN", g.add("MUL", g.input([4, 50]), g.constant(np.float32([1e7]))))
    return g.content()


@pytest.mark.parametrize(
    ("error", "moved", "allowed", "verdict"),
    [
        (0.1, 0.05, 0.15, "right"),
        (0.2, 0.05, 0.15, "wrong"),
        (0.2, 0.7, 0.25, "right"),
        (0.53, 0.7, 0.25, "inconclusive"),
        (2.5, 0.7, 0.25, "wrong"),
        (0, 0.7, 0.001, "right"),
    ],
)
def test_rounding_excuses_only_so_much(error, moved, allowed, verdict):
    ones = np.ones(4)
    noisy_runs = [[[ones + moved]]]
    (found,) = compare_tensors([Graph().tensor([4])], [[ones + error]], [[ones]], 1e-3, noisy_runs)
    assert found.allowed == pytest.approx(allowed)
    assert (found.is_allowed, found.is_wrong) == (verdict == "right", verdict == "wrong")


@pytest.mark.parametrize(
    ("spoil", "status"), [(np.copy, "ok"), (np.flip, "inconclusive"), (np.zeros_like, "inaccurate")]
)
def test_a_model_that_magnifies_rounding(spoil, status):
    (found,) = depute.check(chaotic(), delegates=Spoiling(spoil)).reports
    assert found.status == status and found.accuracy.outputs[0].allowed <= 0.25


def test_real_inputs_settle_a_blank_output_beside_a_sharp_one():
    content, blanking = dead_on_noise(), Spoiling(np.zeros_like)
    result = depute.check(content, delegates=blanking)
    (found,) = result.reports
    assert (found.status, found.problem) == ("inconclusive", None) and "real inputs" in found.doubt
    assert [bool(each.doubt) for each in found.accuracy.outputs] == [False, True]
    assert result.inconclusive == [f"sound: {found.doubt}"] and not result.failures
    assert "check passed" not in to_html(result) and "inconclusive whether" in to_html(result)
    for delegate, status in [(blanking, "inaccurate"), (Sound(), "ok")]:
        assert (
            depute.check(content, delegates=delegate, inputs=NEGATIVE).reports[0].status == status
        )


@pytest.mark.parametrize("value", [-128, 3, 127])
def test_a_flat_or_saturated_output(value):
    g = Graph("INT8")
    x = g.input([4, 50])
    g.add("RESHAPE", x, g.constant([200]), like=x)
    result = depute.check(g.content(), delegates=Sound(), inputs=np.full((4, 50), value, np.int8))
    assert result.reports[0].status == "inconclusive"


def test_a_tolerance_that_zeros_would_pass():
    for tolerance, status in [(0.01, "ok"), (2, "inconclusive")]:
        result = depute.check(line(2).content(), delegates=Sound(), tolerance=tolerance)
        assert result.reports[0].status == status


def test_outputs_that_ignore_the_inputs_are_settled_only_by_the_nodes():
    class OnlyFused(Sound):
        def prepare(self, partition, inputs, outputs):
            if len(partition.nodes) == 1:
                raise ValueError("it is no pattern of mine")
            return super().prepare(partition, inputs, outputs)

    g = Graph()
    g.add("MAXIMUM", g.add("TANH", g.input([4, 50])), g.constant(-NEGATIVE))
    assert depute.check(g.content(), delegates=Sound()).reports[0].status == "ok"
    assert "input of zeros" in depute.check(g.content(), delegates=OnlyFused()).reports[0].doubt
    tuned = depute.tune(g.content(), delegates=OnlyFused(), threads=1, store=False)
    assert [each.status for each in tuned.candidates] == ["ok", "inconclusive"]


def test_the_commands_say_so(tmp_path, capsys):
    def run(*words):
        with pytest.raises(SystemExit, match="0"):
            main([*words, str(model), "--delegate=simd"])
        return capsys.readouterr().out

    (model := tmp_path / "model.tflite").write_bytes(dead_on_noise())
    assert run("check").splitlines()[-1] == "inconclusive: simd"
    assert "inconclusive whether simd is right" in run("bench")
    tune, page = ("tune", "--threads=1", "--no-store"), tmp_path / "report.html"
    *_, choice, caveat = run(*tune, f"--html={page}").splitlines()
    assert choice.startswith("Use simd") and "inconclusive whether simd is right" in caveat
    assert f'<p class="verdict unsure">{caveat}</p>' in page.read_text("utf-8")
    chosen = json.loads(run(*tune, "--json"))["chosen"]
    assert chosen["status"] == "inconclusive" and chosen["doubt"] in caveat


@pytest.mark.slow
def test_a_detector_is_judged_by_the_boxes_that_it_is_sure_of():
    model, photo = published("ssd_mobilenet_v1_uint8.tflite"), published("inputs/cat.bmp")
    baseline = Baseline(workload(model, None, None, photo))
    (boxes,), (classes,), scores, count = baseline.wanted

    def is_right(boxes, classes):
        found = baseline.differences([[boxes], [classes], scores, count], CRITERIA)
        return all(each.is_allowed and not each.doubt for each in found)

    order = [0, *range(9, 0, -1)]
    assert is_right(boxes[:, order], classes[:, order])
    assert not is_right(boxes[:, order], classes[:, order] + 1)
    assert not is_right(boxes[:, order] / 2, classes[:, order])
    assert not is_right(boxes * 0, classes) and not is_right(boxes, classes * 0)
