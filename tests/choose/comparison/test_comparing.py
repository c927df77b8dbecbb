import wave

import numpy as np
import pytest

from depute.choose.comparison import comparing, measures
from depute.choose.comparison.limits import Limits
from depute.errors import InputError
from depute.run.findings import Detection, Findings
from depute.run.inputs import Settings
from tests.support.apps import streaming
from tests.support.colours import COLOURS, classifier, paint
from tests.support.graphs import Graph, grid

FLOAT, NEGATED = classifier(), classifier(np.eye(3) * -6)
# It takes blue for green.
COLOUR_BLIND = classifier([[6, 0, 0], [0, 6, 6], [0, 0, 0]])
WITH_BACKGROUND = classifier(np.eye(4, 3, -1) * 6)


def compare(a, b, data=None, labels=None, settings=None, **limits):
    arguments = dict(data=data, labels=labels, settings=settings, limits=Limits(**limits))
    return comparing.compare(a, b, delegates="reference", **arguments).comparison


def value(result, name):
    return max(each.value for each in result.measures if each.name == name)


def times(*factors, shape=(1, 8), names="abc", quantization=None):
    """Each output is the input times a factor."""
    g = Graph()
    x = g.input(shape, "INT8" if quantization else None, quantization)
    x = g.add("DEQUANTIZE", x) if quantization else x
    for factor, name in zip(factors, names, strict=False):
        g.add("MUL", x, g.constant(np.array(factor, np.float32)), out=dict(name=name))
    return g.content()


@pytest.fixture
def photos(tmp_path):
    return paint(tmp_path / "photos", {f"{name}.png": name for name in COLOURS})


@pytest.mark.parametrize("quantization", [grid(1 / 255, -128), grid(1 / 128, 0), grid(1, -128)])
def test_a_quantized_copy_gets_the_same_real_values(photos, quantization):
    for pair in [(FLOAT, classifier(None, quantization)), (classifier(None, quantization), FLOAT)]:
        result = compare(*pair, photos)
        assert result.passed and not result.inconclusive and value(result, "error") < 0.01


def test_a_range_that_one_input_cannot_hold_is_noted(photos):
    result = compare(
        FLOAT, classifier(None, grid(1 / 255, -128)), photos, None, Settings((0,), (1,))
    )
    assert "B clips its input, which holds 0 to 1" in result.notes


@pytest.mark.parametrize("has_data", [True, False])
def test_a_negated_last_layer_fails(photos, has_data):
    result = compare(FLOAT, NEGATED, photos if has_data else None)
    assert not result.passed and value(result, "agreement") == 0


def test_nan_fails(photos):
    result = compare(FLOAT, classifier(np.full((3, 3), np.nan)), photos)
    assert not result.passed and value(result, "agreement") == 0


@pytest.mark.parametrize(
    ("model", "names", "labels"),
    [
        (FLOAT, "0 1 2", None),
        (FLOAT, "1 2 3", None),
        (FLOAT, "apple leaf sky", None),
        (FLOAT, "Red_one green navy", "red one\ngreen\nblue, navy"),
        (FLOAT, "red green blue", "background\nred\ngreen\nblue"),
        (WITH_BACKGROUND, "red green blue", "red\ngreen\nblue"),
        (WITH_BACKGROUND, "0 1 2", None),
        (WITH_BACKGROUND, "1 2 3", None),
    ],
    ids=range(8),
)
def test_folders_name_the_classes(tmp_path, model, names, labels):
    paint(tmp_path, {f"test/{n}/x.png": c for n, c in zip(names.split(), COLOURS, strict=True)})
    (file := tmp_path / "labels.txt").write_text(labels or "")
    result = compare(model, model, tmp_path, labels and file)
    assert (result.a.accuracy, result.inconclusive) == (1, [])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("red.png,0\ngreen.png,1\nblue.png,2", "utf-8"),
        ("File;Class\r\nred.png;0\r\ngreen.png;1\r\nblue.png;2\r\n;\r\n", "utf-8-sig"),
        ("label\tpath\r\n0\t.\\red.png\r\n1\tgreen.png\r\n2\tblue.png\r\n", "utf-16"),
        ('sep=,\n,id,note,label\n7,red,"a, b",0.0\n8,green,,1.0\n9,blue,,2.0\n', "utf-8"),
    ],
)
def test_a_csv_names_the_classes(photos, text, encoding):
    (photos / "truth.csv").write_bytes(text.encode(encoding))
    for data in (photos, photos / "truth.csv"):
        result = compare(FLOAT, COLOUR_BLIND, data)
        assert (result.inputs, result.a.accuracy, result.b.accuracy) == (3, 1, 2 / 3)
        assert value(result, "drop") == pytest.approx(1 / 3) and not result.passed
        assert result.worst[0].input.endswith("blue.png")


def test_a_default_gives_way_to_a_close_call_but_a_given_limit_does_not(photos):
    paint(photos, {"yellow.png": (200, 198, 0)})
    tipped = classifier(np.diag([6, 6.2, 6]))
    assert compare(FLOAT, tipped, photos).passed
    assert compare(FLOAT, tipped, photos, min_agreement="75%").passed
    assert not compare(FLOAT, tipped, photos, min_agreement="76%").passed


@pytest.mark.parametrize(
    "limit", "min_accuracy max_drop min_overlap max_distance max_latency".split()
)
def test_a_limit_on_what_was_not_measured_is_an_error(photos, limit):
    with pytest.raises(InputError, match=f"--{limit.replace('_', '-')} cannot be checked"):
        compare(FLOAT, FLOAT, photos, **{limit: "50%"})


def test_a_size_is_in_bytes_or_a_share_of_the_first(photos):
    sizes = "100%", "99%", len(FLOAT), len(FLOAT) - 1, "1 MB", "0.1kB"
    assert [compare(FLOAT, FLOAT, photos, max_size=s).passed for s in sizes] == [True, False] * 3


def test_it_says_when_it_cannot_tell(tmp_path):
    near = classifier(np.eye(3) * 5.5)
    reds = paint(tmp_path, {"a.png": "red", "b.png": (250, 0, 0)})
    assert "generated inputs" in compare(FLOAT, near).inconclusive[0]
    assert "the same class" in compare(FLOAT, near, reds).inconclusive[0]
    assert "the same outputs" in compare(times(0), times(0)).inconclusive[0]


def test_each_input_runs_from_the_first_state():
    g = streaming()
    twice = [{tensor.name: values for tensor, values in g.feeds.items()}] * 2
    assert "the same outputs" in compare(g.content(), g.content(), twice).inconclusive[0]


def test_outputs_are_paired_by_name_or_else_by_value():
    assert value(compare(times(1, 2), times(2, 1, names="ba")), "error") == 0
    assert value(compare(times(1, 2), times(2, 1, names="xy")), "error") == 0
    assert value(compare(times(1, 2), times(2, 1)), "error") == pytest.approx(1)


@pytest.mark.parametrize(
    ("other", "end"), [(times(1, shape=(1, 9)), "inputs"), (times(1, 2), "outputs")], ids=["i", "o"]
)
def test_models_that_do_not_match(other, end):
    with pytest.raises(InputError, match=rf"their {end} do not match: A .*\[1, 8\], and B"):
        compare(times(1), other)


def test_sounds_and_arrays(tmp_path):
    with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((np.arange(8, dtype="<i2") * 2560).tobytes())
    np.save(tmp_path / "real.npy", np.arange(8) / 16)
    np.save(tmp_path / "stored.npy", np.arange(8, dtype=np.int8))
    result = compare(times(1), times(1, quantization=grid(1 / 128, 3)), tmp_path)
    assert (result.inputs, value(result, "error")) == (3, 0)


def test_the_distance_of_embeddings():
    result = compare(times(1), times([1] * 6 + [-1] * 2), np.ones(8, np.float32))
    assert value(result, "distance") == pytest.approx(0.5) and not result.passed


def test_the_overlap_of_masks():
    halves = np.ones((16, 16, 1), np.float32)
    halves[8:] = 0
    fewer = np.ones((16, 16, 1))
    fewer[:2] = 0
    result = compare(times(1, shape=(1, 16, 16, 1)), times(fewer, shape=(1, 16, 16, 1)), halves)
    assert value(result, "overlap") == 0.75


def test_boxes_are_matched_by_class_in_any_order():
    cat, dog = Detection(1, None, 0.9, [0, 0, 1, 1]), Detection(2, None, 0.9, [0, 0, 1, 1])
    half_cat, weak = Detection(1, None, 0.4, [0, 0, 0.5, 1]), Detection(3, None, 0.1, [0, 0, 1, 1])

    def overlap(a, b):
        return measures.of_findings(Findings(detections=a), Findings(detections=b))[2].mean

    assert overlap([cat, dog], [weak, dog, cat]) == 1
    assert (overlap([cat], [half_cat]), overlap([cat], [dog]), overlap([], [cat])) == (0.5, 0, 0)


def test_only_keypoints_that_one_is_sure_of_count():
    a, b = [[0, 0, 0.9], [0, 0, 0.1]], [[0.3, 0.4, 0.1], [1, 1, 0.1]]
    assert measures.of_findings(Findings(keypoints=a), Findings(keypoints=b))[2] == (0.5, 1)
