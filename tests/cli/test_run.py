import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.graphs import Graph, grid
from tests.support.peer import published


def best(report):
    return [run["outputs"][0]["top"][0]["label"] for run in report["runs"]]


def echo(shape, type="FLOAT32", quantization=False):
    """Writes a model whose output is its input."""
    g = Graph(type)
    x = g.input(shape, quantization=quantization)
    g.add("RESHAPE", x, g.constant(shape), like=x)
    Path("echo.tflite").write_bytes(g.content())


def test_labels_and_normalisation_come_from_the_model(depute):
    report = depute.json("run", "shapes.tflite", "star.png", "cross.png")
    assert best(report) == ["star", "cross"]
    assert "std 255, from the model's metadata" in report["runs"][0]["inputs"][0]["notes"][-1]


def test_the_delegate_flag(depute):
    report = depute.json("run", "shapes.tflite", "star.png", "--delegate", "reference")
    assert report["operators"] == {"reference": 8}


def test_names_stay_text(depute):
    Path("labels.txt").write_text("[bold]\x1b[2Jstar\nb\nc\nd\ne\n")
    shown = depute("run", "shapes.tflite", "star.png", "--labels", "labels.txt")
    assert r"[bold]\x1b[2Jstar" in shown and "\x1b" not in shown


def test_too_few_labels_are_pointed_out(depute):
    Path("labels.txt").write_text("a\nb\n")
    assert "2 labels for 5" in depute("run", "shapes.tflite", "star.png", "--labels", "labels.txt")


@pytest.mark.parametrize(
    ("type", "quantization", "flags", "wanted", "note"),
    [
        ("FLOAT32", False, [], [1, 0.2, 0], "assumed pixels from 0 to 1"),
        ("FLOAT32", False, ["--mean", "5,1,0", "--std", "50"], [5, 1, 0], "as asked"),
        ("UINT8", grid(0.5, 3), [], [255, 51, 0], "assumed pixels from 0 to 255"),
        ("INT8", grid(0.5, 3), [], [127, -77, -128], "assumed pixels from -128 to 127"),
        ("INT8", grid(0.5, 3), ["--std", "51"], [13, 5, 3], "quantized with scale 0.5"),
    ],
)
def test_pixels(depute, type, quantization, flags, wanted, note):
    echo([1, 2, 2, 3], type, quantization)
    Image.new("RGB", (7, 5), (255, 51, 0)).save("flat.png")
    assert note in depute("run", "echo.tflite", "flat.png", "--output", "out.npy", *flags)
    np.testing.assert_allclose(np.load("out.npy")[0, 1, 1], wanted, rtol=1e-6)


def test_channels_first(depute):
    echo([1, 3, 5, 6])
    Image.new("RGB", (7, 5), (255, 0, 0)).save("red.png")
    depute("run", "echo.tflite", "red.png", "--output", "out.npy")
    assert np.load("out.npy").mean((0, 2, 3)).tolist() == [1, 0, 0]


def test_several_inputs_by_name_or_in_order(depute):
    g = Graph()
    g.add("SUB", g.input([2], name="a"), g.input([2], name="b"), out=dict(name="../gap"))
    Path("sub.tflite").write_bytes(g.content())
    np.savez("both.npz", b=[1.0, 1], a=[5.0, 7])
    np.save("a.npy", [5.0, 7])
    np.save("b.npy", [1.0, 1])
    depute("run", "sub.tflite", "both.npz", "--output", "out.json")
    depute("run", "sub.tflite", "a.npy", "b.npy", "--output", "out.npz")
    assert json.loads(Path("out.json").read_text()) == {"_gap": [4, 6]}
    assert np.load("out.npz")["_gap"].tolist() == [4, 6]
    assert "got 1 of the model's 2 inputs" in depute.complaint("run", "sub.tflite", "a.npy")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gone.tflite star.png", "gone.tflite.*No such file"),
        ("star.png shapes.tflite", "star.png.*it is an image"),
        ("shapes.tflite", "no input file"),
        ("shapes.tflite gone.png", "gone.png: No such file"),
        ("shapes.tflite notes.txt", "notes.txt: it is not an image"),
        ("shapes.tflite small.npy", r"small.npy: it is FLOAT64 \[3\].*FLOAT32 \[1, 32, 32, 1\]"),
        ("shapes.tflite ints.npy", "ints.npy: it is INT64"),
        ("shapes.tflite pickle.npy", "pickle.npy: its arrays cannot be read"),
        ("shapes.tflite star.png --labels gone.txt", "gone.txt: No such file"),
        ("shapes.tflite star.png --labels star.png", "star.png: it is not a text file"),
        ("shapes.tflite star.png --delegate tpu", "unknown delegate 'tpu'"),
        ("shapes.tflite star.png --output gone/out.npz", "out.npz: No such file"),
        ("shapes.tflite star.png --output notes.txt", "notes.txt: the output file must end in"),
        ("shapes.tflite star.png --output small.npy", "small.npy: there are 2 outputs"),
        ("shapes.tflite star.png --mean x", "--mean takes a number"),
        ("shapes.tflite star.png --std 0", "std cannot be 0"),
        ("shapes.tflite star.png --fast", "No such option"),
    ],
)
def test_bad_input(depute, arguments, cause):
    Path("notes.txt").write_text("hello")
    np.save("small.npy", np.zeros(3))
    np.save("ints.npy", np.zeros((1, 32, 32, 1), np.int64))
    np.save("pickle.npy", np.array([{}]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert re.search(cause, depute.complaint("run", *arguments.split()))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_parrot(depute):
    photo, labels = published("inputs/parrot.jpg"), published("inputs/imagenet_labels.txt")
    shown = depute("run", published("mobilenet_v2_int8.tflite"), photo, "--labels", labels)
    assert shown.splitlines()[1].endswith("macaw")


def test_speech(depute):
    report = depute.json("run", published("yamnet_int8.tflite"), published("inputs/yes_1000ms.wav"))
    assert best(report) == ["Speech"]


def test_a_detector(depute):
    model, labels = published("ssd_mobilenet_v1_uint8.tflite"), published("inputs/coco_labels.txt")
    report = depute.json("run", model, published("inputs/cat.bmp"), "--labels", labels)
    assert report["runs"][0]["detections"][0]["label"] == "cat"
