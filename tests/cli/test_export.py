"""`depute export`. Packages are loaded back from disk; off a Mac, by the evaluator."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depute import Interpreter
from depute.delegates import CoreML
from depute.delegates.coreml import package
from tests.stand_ins import coreml
from tests.support.graphs import Graph, assert_close
from tests.support.peer import litert, published

OUT, TO = Path("x.mlpackage"), ("--to", "coreml", "-o", "x.mlpackage")
EXACT = "--precision", "float32"
slow = pytest.mark.slow


def saved(g, *outputs, **arguments):
    Path("g.tflite").write_bytes(g.content(*outputs, **arguments))
    return "g.tflite"


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def real(detail, values):
    scale, zero_point = detail["quantization"]
    return (np.float32(values) - zero_point) * np.float32(scale) if scale else values


def on_litert(path, feeds, kernels):
    """The real values of each output, for each of the consecutive feeds."""
    it = litert(path.read_bytes(), kernels)
    it.allocate_tensors()
    for feed in feeds:
        it.set_tensor(it.get_input_details()[0]["index"], feed)
        it.invoke()
        yield [real(each, it.get_tensor(each["index"])) for each in it.get_output_details()]


def sample(detail, name):
    shape, dtype = detail["shape"], np.dtype(detail["dtype"])
    pixels = np.random.default_rng(len(name)).integers(0, 256, shape)
    if len(shape) == 4 and shape[3] == 3:
        pixels = np.asarray(Image.open(published("inputs") / name).resize(shape[2:0:-1]), int)[None]
    return (pixels / 255 if dtype.kind == "f" else pixels + np.iinfo(dtype).min).astype(dtype)


@slow
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("mediapipe_face_detection_f16", "float32"),
        ("mlperf_ic_resnet8_f32", "float16"),
        ("mlperf_kws_dscnn_hybrid", "float32"),
        ("mlperf_kws_dscnn_int8", "float32"),
        ("mlperf_vww_mobilenet_int8", "float16"),
        ("mnist_lstm_f32", "float32"),
        ("wake_word_streaming_int8", "float32"),
    ],
)
def test_against_litert(name, precision, depute):
    """Within three times the spread of LiteRT's own kernels, after one step is forgiven."""
    path = published(f"{name}.tflite")
    result = depute.json("export", path, *TO, "--precision", precision)
    (first, *state), peer = result["inputs"], litert(path.read_bytes())
    (detail,), details = peer.get_input_details(), peer.get_output_details()
    assert [each["original"] for each in (first, *result["outputs"][: len(details)])] == [
        each["name"] for each in (detail, *details)
    ]
    feeds = [sample(detail, name) for name in ("parrot.jpg", "cat.bmp", "grace_hopper.bmp")]
    model, got = coreml.load(OUT), []
    state = {each["name"]: np.zeros(each["shape"], each["type"]) for each in state}
    for feed in feeds:
        found = model.predict({first["name"]: real(detail, feed), **state})
        state = {name: found[f"new_{name}"] for name in state}
        got.append([found[each["name"]] for each in result["outputs"]])
    kernels = "BUILTIN_REF", "AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    runs = [got, *([*on_litert(path, feeds, each)] for each in kernels)]
    for number, output in enumerate(details):
        ours, wanted, *others = (np.array([each[number] for each in run]) for run in runs)
        assert ours.shape == wanted.shape
        step = output["quantization"][0] * 1.001
        error, *spread = (np.linalg.norm((abs(x - wanted) - step).clip(0)) for x in (ours, *others))
        least = (1e-4 if precision == "float32" else 1e-2) * np.linalg.norm(wanted)
        assert error <= max(3 * max(spread), least)


@slow
def test_a_classifier_of_images(depute):
    path, labels = published("mobilenet_v2_int8.tflite"), published("inputs/imagenet_labels.txt")
    assert "classLabel" in depute("export", path, *TO, "--image", "--labels", labels)
    assert size(OUT) < path.stat().st_size and "transpose" not in coreml.kinds(OUT)
    (feature,) = coreml.spec(OUT).description.input
    photo = Image.open(published("inputs/parrot.jpg")).resize((224, 224))
    found = coreml.load(OUT).predict({feature.name: photo})
    assert found["classLabel"] == "macaw" and len(found["classLabel_probs"]) == 1001


@slow
@pytest.mark.parametrize("shape", [(1, 4, 5, 3), (1, 3, 4, 5), (1, 4, 5, 1), (1, 4, 5)])
def test_pixels_are_normalised(shape, depute):
    g, is_grey = Graph(), 3 not in shape
    g.add("NEG", g.input(shape, name="x"), out=dict(name="y"))
    mean = [100] if is_grey else [100, 50, 0]
    depute("export", saved(g), *TO, *EXACT, "--image", "--mean", str(mean)[1:-1], "--std", 4)
    pixels = g.rng.integers(0, 256, (4, 5, len(mean)), np.uint8)
    wanted = np.float32((np.array(mean) - pixels) / 4)
    wanted = wanted.transpose(2, 0, 1) if shape[1] == 3 else wanted
    found = coreml.load(OUT).predict({"x": Image.fromarray(pixels.squeeze())})
    assert_close([found["y"]], [wanted.reshape(shape)])


@slow
def test_names_are_kept_as_far_as_core_ml_allows(depute):
    g = Graph()
    a, b, _ = (g.input(shape, name=name) for shape, name in (([], "a:0"), ([2], "a_0"), ([2], "")))
    total = g.add("ADD", a, b, out=dict(name="1/é"))
    outputs = (
        total,
        g.add("NEG", total, out=dict(name="state")),
        g.add("ABS", b, out=dict(name="op0")),
    )
    depute("export", saved(g, *outputs, b), *TO, *EXACT)
    description = coreml.spec(OUT).description
    names = {"a_0_2": "a:0", "a_0": "a_0", "unnamed": ""}
    names |= {"_1__": "1/é", "state_1": "state", "op0": "op0", "a_0_1": "a_0"}
    features = *description.input, *description.output
    assert {feature.name: feature.shortDescription for feature in features} == names
    assert json.loads(description.metadata.userDefined["depute.names"]) == names
    feeds = zip(description.input, g.feeds.values(), strict=True)
    found = coreml.load(OUT).predict({feature.name: np.atleast_1d(x) for feature, x in feeds})
    assert_close([found[feature.name] for feature in description.output], g.expected(*outputs, b))


@slow
def test_a_signature(depute):
    path = published("toy_llm_kv_cache_f32.tflite")
    key, names = [*Interpreter(path).get_signature_list().items()][-1]
    result = depute.json("export", path, *TO, "--signature", key)
    for ends in ("inputs", "outputs"):
        assert sorted(each["name"] for each in result[ends]) == sorted(names[ends])


@slow
def test_weights_that_are_dequantized_at_load_stay_small(depute):
    g = Graph()
    weights = g.add("DEQUANTIZE", g.random_constant([256, 256], -0.1, 0.1, type="INT8"))
    g.add("FULLY_CONNECTED", g.input([1, 256], name="x"), weights, out=dict(name="y"))
    depute("export", saved(g), *TO, *EXACT)
    assert size(OUT) < 1.1 * 256 * 256
    assert_close([coreml.load(OUT).predict({"x": next(iter(g.feeds.values()))})["y"]], g.expected())


@slow
def test_an_int64_that_is_known_to_fit(depute):
    g = Graph()
    best = g.add("ARG_MAX", g.input([6, 5], name="x"), g.constant(1), out=dict(type="INT64"))
    best = g.add("RESHAPE", best, g.constant([2, 3]), like=best)
    g.add("CAST", best, out=dict(type="INT32", name="y"))
    depute("export", saved(g), *TO, *EXACT)
    assert_close([coreml.load(OUT).predict({"x": next(iter(g.feeds.values()))})["y"]], g.expected())


@slow
def test_the_command_prints_only_its_report(depute):
    command = sys.executable, "-m", "depute", "export", "shapes.tflite", "--to", "coreml", "--json"
    done = subprocess.run(command, capture_output=True, check=True)
    result = json.loads(done.stdout)
    assert (done.stderr, result["precision"]) == (b"", CoreML().precision)
    made = Path(result["path"])
    assert made == Path("shapes.mlpackage") and (made / "Manifest.json").is_file()
    usual = os.stat("shapes.tflite").st_mode & 0o044
    assert {path.stat().st_mode & 0o044 for path in (made, *made.rglob("*"))} == {usual}


@slow
@pytest.mark.parametrize("failing", ["write", "rename"])
def test_a_failure_keeps_what_was_there(failing, depute, monkeypatch):
    depute("export", "shapes.tflite", *TO, *EXACT)
    before, rename = (size(OUT), sorted(os.listdir())), Path.rename

    def fail(*arguments):
        if failing == "rename" and arguments[0].name != "new.mlpackage":
            return rename(*arguments)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(*{"write": (package, "write"), "rename": (Path, "rename")}[failing], fail)
        assert "x.mlpackage: No space left" in depute.error("export", "shapes.tflite", *TO)
    assert (size(OUT), sorted(os.listdir())) == before
    depute("export", "shapes.tflite", *TO)
    assert size(OUT) < before[0] and sorted(os.listdir()) == before[1]


def test_all_that_cannot_be_converted_is_listed(depute):
    g = Graph()
    x = g.add("Mystery", g.input([4]), custom=b"", out=dict(shape=[4]))
    g.add("TANH", g.add("FLOOR_MOD", x, x))
    g.add("ABS", g.add("RESHAPE", x, g.constant([1, 2, 1, 2, 1, 1])))
    model, before = saved(g), os.listdir()
    head, *lines = depute("export", model, *TO, status=1).splitlines()
    assert "nothing was written" in head and os.listdir() == before
    places = "node 0 (Mystery)", "node 1 (FLOOR_MOD)", "node 3 (RESHAPE)", "node 4 (ABS)"
    assert [line.split(":")[1].strip() for line in lines] == [*places]
    assert "only for integers" in lines[1] and "rank 6" in lines[3]


def test_an_output_that_nothing_writes(depute):
    g = Graph()
    y = g.add("ABS", g.input([4]))
    model = saved(g, y, g.tensor([4], name="orphan"))
    assert "nothing writes the tensor 'orphan'" in depute("export", model, *TO, status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "x.mlmodel"], "end in .mlpackage"),
        (["-o", "absent/x.mlpackage"], "no such folder"),
        (["-o", "mine.mlpackage"], "not a package is there"),
        (["--to", "onnx"], "coreml"),
        (["--precision", "int8"], "float16"),
        (["--mean", "1"], "add --image"),
        (["--image", "--std", "0"], "std cannot be 0"),
        (["--image", "--mean", "1,2"], "one for each"),
        (["--labels", "mine.mlpackage/notes"], "it has 2 labels"),
        (["--labels", "absent.txt"], "absent.txt"),
        (["--signature", "absent"], "no signature 'absent'"),
    ],
)
def test_bad_input(arguments, cause, depute):
    Path("mine.mlpackage").mkdir()
    Path("mine.mlpackage/notes").write_text("one\ntwo\n")
    assert cause in depute.error("export", "shapes.tflite", *TO, *arguments)
    assert not OUT.exists() and Path("mine.mlpackage/notes").exists()


def test_without_coremltools_it_gives_the_command(depute, monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools", None)
    assert 'pip install "coremltools>=9.0"' in depute.error("export", "shapes.tflite", *TO)
