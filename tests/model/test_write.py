"""Writing models that were edited, and those too large for a FlatBuffer."""

import io
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import depute
from depute.model import Model, Quantization, Tensor, load, parse
from depute.model import write as writer
from depute.model.write import serialize, write
from tests.model.edits import edited
from tests.model.judge import changes, generated, pack, packed_files, plain, unpack
from tests.model.synthetic import Synthetic, compiled, runnable, zipped
from tests.support.peer import litert

X = np.random.default_rng(0).random((1, 64), np.float32)


def run(content):
    return litert(content, "AUTO").get_signature_runner("run")(a=X)["b"]


def with_tensors(model, change):
    first, *others = model.subgraphs
    return replace(model, subgraphs=(replace(first, tensors=tuple(change(first.tensors))), *others))


def changed(content, name, **fields):
    """The file with these attributes of one tensor changed."""
    model = edited(parse(content), lambda t: replace(t, **fields) if t.name == name else t)
    return serialize(model)


@pytest.mark.parametrize(
    "change",
    [
        reversed,
        lambda tensors: [tensor for tensor in tensors if tensor.name != "unused"],
        lambda tensors: [Tensor(99, "new", (1,), "INT8", data=np.int8([1])), *tensors],
    ],
    ids=["reordered", "removed", "added"],
)
def test_signatures_and_block_scales_follow_their_tensors(change):
    original = pack(runnable())
    written = serialize(with_tensors(parse(original), change))
    model = unpack(written)
    tensors = {tensor.name: i for i, tensor in enumerate(model.subgraphs[0].tensors)}
    details = model.subgraphs[0].tensors[tensors[b"weights"]].quantization.details
    assert details.scales == tensors[b"scales"] != 3 and details.zeroPoints == -1
    (signature,) = model.signatureDefs
    ends = signature.inputs[0].tensorIndex, signature.outputs[0].tensorIndex
    assert ends == (tensors[b"x"], tensors[b"out"])
    assert run(written).tobytes() == run(original).tobytes()


def test_moving_tensors_there_and_back_loses_nothing():
    original = Synthetic(0).content()
    moved = serialize(with_tensors(parse(original), reversed))
    assert changes(original, moved)
    assert changes(original, serialize(with_tensors(parse(moved), reversed))) == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t[:3] + t[4:], "tensor 2 refers to tensor 3, but 0 tensors have that index"),
        (lambda t: (*t, replace(t[0])), "signature 'run' refers to tensor 0, but 2 tensors"),
        (lambda t: t[:5] + t[6:], r"tensor 5 \('bias'\) is used, but is not in its subgraph"),
    ],
)
def test_a_reference_that_cannot_be_followed_is_refused(change, cause):
    with pytest.raises(depute.ModelError, match=cause):
        serialize(with_tensors(parse(pack(runnable())), change))


def test_replaced_data_is_written_and_the_old_is_gone():
    original = changed(pack(runnable()), "bias", data=np.zeros(8, np.float32))
    assert runnable().buffers[3].data.tobytes() not in original
    written = changed(original, "bias", data=np.arange(16, dtype=np.float32)[::2])
    np.testing.assert_array_equal(run(written), run(original) + np.arange(0, 16, 2, "f"))


def test_a_part_of_the_old_data_is_written_without_the_rest():
    original = pack(runnable())
    model = edited(
        parse(original),
        lambda t: replace(t, shape=(1,), data=t.data[:1]) if t.name == "bias" else t,
    )
    written = unpack(serialize(model))
    bias = written.buffers[written.subgraphs[0].tensors[5].buffer]
    assert bias.data.tobytes() == runnable().buffers[3].data[:4].tobytes()


def test_no_constant_is_written_from_stale_bytes():
    def other(tensor):
        if tensor.data is None or not tensor.data.size:
            return tensor
        if tensor.type == "STRING":
            return replace(tensor, data=np.array([b"new", b""], object))
        return replace(tensor, data=(~tensor.data.view(np.uint8)).view(tensor.data.dtype))

    model = edited(parse(Synthetic(1).content()), other)
    written = unpack(serialize(model))
    for ours, theirs in zip(model.subgraphs[0].tensors, written.subgraphs[0].tensors, strict=True):
        if ours.type == "STRING":
            assert written.buffers[theirs.buffer].data.tobytes().endswith(b"\x13\0\0\0new")
        elif ours.data is not None and ours.data.size:
            assert written.buffers[theirs.buffer].data.tobytes() == ours.data.tobytes()


def test_changing_one_user_of_a_buffer_leaves_the_other():
    model = runnable()
    model.subgraphs[0].tensors[1] = generated.TensorT([8], buffer=3, name="twin")
    original = pack(model)
    written = changed(original, "twin", data=np.ones(8, np.float32))
    assert changes(original, written) == ["model.subgraphs[0].tensors[1].buffer", "model.buffers"]
    assert run(written).tobytes() == run(original).tobytes()


def test_min_and_max_last_until_the_quantization_changes():
    model = runnable()
    model.subgraphs[0].tensors[1].quantization = generated.QuantizationParametersT([1], [2], [3])
    original = pack(model)
    renamed = edited(parse(original), lambda t: replace(t, name="é") if t.index == 1 else t)
    assert changes(original, serialize(renamed)) == ["model.subgraphs[0].tensors[1].name"]
    grid = Quantization(np.float32([4]), np.int64([5]))
    written = unpack(changed(original, "unused", quantization=grid)).subgraphs[0].tensors[1]
    new = written.quantization
    assert (new.min, new.max, new.scale.tolist(), new.zeroPoint.tolist()) == (None, None, [4], [5])
    written = unpack(changed(original, "weights", quantization=None)).subgraphs[0].tensors[2]
    assert written.quantization is None


def with_last_node(content, **fields):
    model = edited(parse(content), node=lambda n: replace(n, **fields) if n.index == 1 else n)
    return serialize(model)


def test_changed_options_are_written_where_the_file_had_none():
    original = changed(pack(runnable()), "bias", data=np.zeros(8, np.float32))
    written = with_last_node(original, options={"fused_activation_function": "RELU"})
    assert run(original).min() < 0
    np.testing.assert_array_equal(run(written), np.maximum(run(original), 0))


def test_a_changed_operator_leaves_its_code_and_options_behind():
    original = compiled(b"the NPU's code")
    model = edited(parse(original), node=lambda n: replace(n, op="ABS", custom_options=None))
    written = unpack(content := serialize(model))
    assert [code.builtinCode for code in written.operatorCodes] == [generated.BuiltinOperator.ABS]
    assert written.subgraphs[0].operators[0].customOptions is None and b"NPU" not in content
    model = edited(parse(pack(runnable())), node=lambda n: replace(n, op="ABS", options={}))
    assert unpack(serialize(model)).subgraphs[0].operators[0].builtinOptions is None


def test_the_marks_on_variable_inputs_follow_the_inputs():
    model = runnable()
    model.subgraphs[0].tensors[1].isVariable = True
    model.subgraphs[0].operators[1] = generated.OperatorT(1, [4, 1], [6])
    model.subgraphs[0].operators[1].mutatingVariableInputs = [False, True]
    swapped = edited(parse(pack(model)), node=lambda n: replace(n, inputs=n.inputs[::-1]))
    operator = unpack(serialize(swapped)).subgraphs[0].operators[1]
    assert operator.mutatingVariableInputs.tolist() == [True, False]


def test_changed_metadata():
    model = runnable()
    model.buffers += [generated.BufferT(list(text)) for text in (b"stays", b"stale", b"gone")]
    model.metadata = [generated.MetadataT(name, 4 + i) for i, name in enumerate("abc")]
    model.metadataBuffer = [4, 5, 6]
    ours = parse(pack(model))
    new = {"a": ours.metadata["a"], "b": memoryview(b"fresh"), "d": memoryview(b"added")}
    written = unpack(content := serialize(replace(ours, metadata=new)))
    found = [(each.name, written.buffers[each.buffer].data.tobytes()) for each in written.metadata]
    assert found == [(b"a", b"stays"), (b"b", b"fresh"), (b"d", b"added")]
    assert written.metadataBuffer.tolist() == [each.buffer for each in written.metadata[:2]]
    assert b"stale" not in content and b"gone" not in content


def test_subgraphs_can_go_into_another_model():
    original = pack(runnable())
    ours, other = parse(original), parse(Synthetic(0).content())
    host = runnable()
    host.buffers[1:], host.operatorCodes = host.buffers[:0:-1], host.operatorCodes[::-1]
    host.subgraphs, host.signatureDefs = [generated.SubGraphT()], None
    for model in (Model(()), parse(pack(host))):
        written = serialize(replace(model, subgraphs=ours.subgraphs, signatures=ours.signatures))
        assert run(written).tobytes() == run(original).tobytes()
    with pytest.raises(depute.ModelError, match="external buffer 77"):
        serialize(Model(other.subgraphs))
    with pytest.raises(depute.ModelError, match=r"code of node 0 .* is not in the model's file"):
        serialize(Model(parse(compiled(b"code")).subgraphs))


def test_weights_that_are_kept_but_cannot_be_run_are_refused():
    external, other_blocks = runnable(), runnable()
    external.subgraphs[0].tensors[5] = generated.TensorT([8], externalBuffer=1)
    other_blocks.subgraphs[0].tensors[2].quantization.details.blockShape = [2, 16]
    for model, cause in ((external, "tensor 5 is in a separate file"), (other_blocks, "axes")):
        with pytest.raises(ValueError, match=cause):
            depute.Interpreter(model_content=pack(model)).allocate_tensors()


def test_weights_go_outside_a_flatbuffer_that_would_be_too_large(monkeypatch, tmp_path):
    model = runnable()
    model.buffers.append(generated.BufferT(list(b"1.5.0")))
    model.metadata = [generated.MetadataT("min_runtime_version", 4)]
    original = zipped(pack(model))
    monkeypatch.setattr(writer, "MAX_FLATBUFFER_BYTES", len(pack(model)) - 50)
    with (path := tmp_path / "large.tflite").open("wb") as file:
        write(parse(original), file)
    written = unpack(content := path.read_bytes())
    for old, new in zip(model.buffers[1:4], written.buffers[1:4], strict=True):
        assert new.data is None and new.offset % 64 == 0
        assert content[new.offset :][: new.size] == old.data.tobytes()
    found = [(each.name, written.buffers[each.buffer].data.tobytes()) for each in written.metadata]
    assert found == [
        (b"min_runtime_version", b"1.5.0"),
        (b"buffer_location", b"outside flatbuffers"),
    ]
    assert plain(written.subgraphs, content) == plain(unpack(original).subgraphs, original)
    assert packed_files(content) == packed_files(original)
    assert run(content).tobytes() == run(original).tobytes()
    assert serialize(load(path)) == content


def test_large_custom_options_go_outside_too(monkeypatch):
    monkeypatch.setattr(writer, "MAX_FLATBUFFER_BYTES", 2000)
    options = np.random.default_rng(0).bytes(3000)
    content = with_last_node(pack(runnable()), op="Mine", custom_options=options)
    operator = unpack(content).subgraphs[0].operators[1]
    assert operator.customOptions is None and operator.largeCustomOptionsOffset % 16 == 0
    assert (
        content[operator.largeCustomOptionsOffset :][: operator.largeCustomOptionsSize] == options
    )
    monkeypatch.setattr(writer, "MAX_FLATBUFFER_BYTES", 200)
    with pytest.raises(depute.ModelError, match="even without its weights"):
        serialize(parse(content))


def test_weights_are_aligned():
    content = serialize(parse(Synthetic(2).content()))
    start, buffers = np.frombuffer(content, np.uint8).ctypes.data, unpack(content).buffers
    places = [b.data.ctypes.data - start if b.data is not None else b.offset for b in buffers]
    assert {place % 16 for place in places if place > 1} == {0}


def test_writing_to_a_file_does_not_copy_the_weights():
    class Counting(io.RawIOBase):
        size = 0

        def write(self, piece):
            self.size += len(piece)
            return len(piece)

    large = Tensor(9, "large", (1 << 21,), "FLOAT32", data=np.ones(1 << 21, np.float32))
    model = with_tensors(parse(zipped(pack(runnable()))), lambda tensors: (*tensors, large))
    for each in (model, parse(serialize(model))):
        tracemalloc.start()
        try:
            write(each, file := Counting())
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert file.size > large.nbytes > 8 * peak


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file cannot be overwritten there")
def test_a_model_is_not_written_from_a_file_that_has_changed(monkeypatch, tmp_path):
    monkeypatch.setattr("depute.model.file.LARGEST_COPIED", 0)
    (path := tmp_path / "model.tflite").write_bytes(pack(runnable()))
    model = load(path)
    with path.open("wb") as file, pytest.raises(depute.ModelError, match="cannot be written"):
        write(model, file)
