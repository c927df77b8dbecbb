from dataclasses import replace

import numpy as np
import pytest

import depute
from depute.demo import model_content
from depute.model import Model, load, parse
from depute.model.metadata import packed_file, read_metadata
from depute.model.write import serialize
from tests.support.delegates import line
from tests.support.peer import published


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"abc", "only 3 bytes"),
        (b"plain text, at some length", "not a TFLite model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "Git LFS pointer"),
        (b"\x08\x07\x12\x07pytorch\x1a\x051.9.0", "ONNX"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (model_content()[:5000], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_called_what_it_is(content, cause, tmp_path):
    (path := tmp_path / "bad.tflite").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.tflite: .*{cause}"):
        depute.Interpreter(path)


def test_a_missing_file_and_a_folder(tmp_path):
    for path, cause in ((tmp_path / "gone", "No such file"), (tmp_path, "directory")):
        with pytest.raises(ValueError, match=f"Could not open.*{cause}"):
            depute.Interpreter(path)


def test_every_truncation_is_reported():
    content = line(3).content()
    for size in range(len(content) - 8):
        with pytest.raises(depute.ModelError):
            parse(content[:size])


def rewired(change):
    (graph,) = line(3).model().subgraphs
    return serialize(Model((replace(graph, nodes=tuple(change(graph.nodes))),)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (reversed, "out of order, or form a cycle"),
        (lambda nodes: [replace(nodes[0], inputs=nodes[2].outputs), *nodes[1:]], "cycle"),
        (lambda nodes: [*nodes, nodes[0]], "already has a value"),
    ],
)
def test_dataflow(change, cause):
    with pytest.raises(depute.ModelError, match=cause):
        parse(rewired(change))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (dict(shape=[2, -3]), "negative size"),
        (dict(shape=[1] * 17), "rank is 17"),
        (dict(shape=[2**16, 2**16]), "over the limit"),
        (dict(shape=[9], data=np.zeros(8, np.float32)), "needs 36 bytes"),
    ],
)
def test_tensors(fields, cause):
    g = line(1)
    g.tensor(**fields)
    with pytest.raises(depute.ModelError, match=f"tensor 2: .*{cause}"):
        parse(g.content())


def test_weights_are_views_on_the_file():
    model = load(published("mobilenet_v2_int8.tflite"))
    whole = np.frombuffer(model.content, np.uint8)
    weights = [t.data for t in model.subgraphs[0].tensors if t.data is not None]
    assert weights and all(np.may_share_memory(data, whole) for data in weights)


def test_published_metadata():
    model = load(published("yamnet_int8.tflite"))
    metadata = read_metadata(model)
    assert metadata.inputs[0].sample_rate == 16000
    assert packed_file(model, metadata.outputs[0].labels_file).startswith(b"Speech")
