"""A model that is read and written keeps all that it had, as LiteRT's schema classes see it."""

import copy
import gzip
import json
import pickle
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import depute
from depute.llm import bundles
from depute.model import parse
from depute.model.write import Builder, serialize
from tests.model.edits import edited
from tests.model.judge import (
    assert_nothing_lost,
    changes,
    generated,
    names_at_stated_offsets,
    pack,
    packed_files,
    unpack,
)
from tests.model.synthetic import OUTSIDE, Synthetic, compiled, runnable, zipped
from tests.support.peer import MODELS, ROOT, litert, published

SEEDS = range(6)
PUBLISHED = sorted(path.name for path in MODELS.glob("*.tflite")) or ["none"]
LITERT_REFUSES = "mnist_lstm_edgetpu", "person_detect"
# Between them they have a ZIP, data outside, unused codes and odd quantization.
QUICK = "mediapipe_face_detection_f16", "group_norm", "mlperf_ic_resnet8_int8", "person_detect"


def rewritten(content):
    return serialize(parse(content))


def slow_unless(is_quick, value):
    return pytest.param(value, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("seed", [slow_unless(seed < 2, seed) for seed in SEEDS])
def test_synthetic_models(seed):
    original = Synthetic(seed).content()
    assert_nothing_lost(original, rewritten(original))


def test_the_synthetic_models_set_every_field_of_litert_s_schema():
    classes = [each for each in vars(generated).values() if hasattr(each, "Pack")]
    unset = {(each, field) for each in classes for field in ("", *vars(each()))}

    def visit(value):
        if isinstance(value, list):
            for each in value:
                visit(each)
        elif type(value) in classes:
            unset.discard((type(value), ""))
            for field, default in vars(type(value)()).items():
                if np.size(each := getattr(value, field)) and not np.array_equal(each, default):
                    unset.discard((type(value), field))
                visit(each)

    for seed in SEEDS:
        visit(Synthetic(seed).model)
    assert len(classes) > 150 and unset == set()


@pytest.mark.parametrize("name", [slow_unless(name.startswith(QUICK), name) for name in PUBLISHED])
def test_published_models(name):
    original = published(name).read_bytes()
    assert_nothing_lost(original, rewritten(original))


def behaviour(content):
    """What LiteRT says of the model and computes with it, or why it will not."""
    try:
        it = litert(content, "AUTO")
        it.allocate_tensors()
    except (ValueError, RuntimeError) as error:
        return str(error)
    rng = np.random.default_rng(0)
    for each in it.get_input_details():
        high = 1 if each["dtype"] == np.float32 else 4
        it.set_tensor(each["index"], rng.uniform(0, high, each["shape"]).astype(each["dtype"]))
    it.invoke()
    outputs = [it.get_tensor(each["index"]).tobytes() for each in it.get_output_details()]
    views = it.get_tensor_details(), it._get_ops_details(), it._get_full_signature_list()
    return outputs, json.dumps(views, default=lambda v: np.array(v).astype(str).tolist())


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_litert_runs_published_models_as_before(name):
    original = published(name).read_bytes()
    wanted = behaviour(original)
    assert isinstance(wanted, str) == name.startswith(LITERT_REFUSES)
    assert behaviour(written := rewritten(original)) == wanted
    assert rewritten(written) == written


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/llm/fixtures").glob("*.gz")), ids=lambda path: path.stem
)
def test_the_models_in_bundles(path, tmp_path):
    (bundle := tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    for model in bundles.read(bundle).models.values():
        assert_nothing_lost(bytes(model.content), serialize(model))


def test_tensors_carry_their_fields_through_a_copy():
    original = Synthetic(0).content()
    for copied in (copy.deepcopy, lambda tensor: pickle.loads(pickle.dumps(tensor))):
        assert changes(original, serialize(edited(parse(original), copied))) == []


def test_buffers_on_the_same_bytes_are_written_once():
    model, weights = runnable(), np.random.default_rng(0).bytes(999)
    model.buffers += [generated.BufferT(None, OUTSIDE, len(weights))] * 3
    original = pack(model).ljust(OUTSIDE, b"\0") + weights
    assert_nothing_lost(original, written := rewritten(original))
    assert written.count(weights) == 1


def test_data_inside_the_flatbuffer_counts_before_an_offset():
    model = runnable()
    model.buffers[3].offset, model.buffers[3].size = 64, 32
    original = pack(model)
    assert (
        parse(original).subgraphs[0].tensors[5].data.tobytes()
        == litert(original).get_tensor(5).tobytes()
    )
    assert behaviour(rewritten(original)) == behaviour(original)


@pytest.mark.parametrize(
    "append",
    [zipped, lambda model: model + zipped(), lambda model: zipped(model, files=())],
    ids=["as the metadata tools do", "with cat", "empty"],
)
def test_packed_files(append):
    original = append(pack(runnable()))
    assert packed_files(original)
    assert_nothing_lost(original, rewritten(original))


def test_the_name_of_a_packed_file_keeps_its_bytes():
    original = zipped(pack(runnable())).replace(b"labels", "меш".encode())  # with no flag
    assert names_at_stated_offsets(rewritten(original)) == ["меш.txt".encode(), "ß/vocab".encode()]


def test_a_zip_in_a_buffer_is_not_appended():
    model, archive = runnable(), zipped()
    model.buffers.append(generated.BufferT(None, OUTSIDE, len(archive)))
    original = pack(model).ljust(OUTSIDE, b"\0") + archive
    assert changes(original, written := rewritten(original)) == []
    assert written.count(b"PK\5\6") == 1


@pytest.mark.parametrize("trailer", [b'{"signed": 1}', zipped()[:-30], zipped()[9:]], ids=len)
def test_other_bytes_at_the_end_are_kept(trailer):
    written = rewritten(pack(runnable()) + trailer)
    assert written.endswith(trailer) and rewritten(written) == written


@pytest.mark.parametrize("empty", [None, []])
def test_a_model_with_nothing_in_it(empty):
    graph = generated.SubGraphT(*[empty] * 4)
    original = pack(generated.ModelT(3, empty, [graph], None, *[empty] * 6))
    assert_nothing_lost(original, rewritten(original))


def test_an_npu_s_code_is_where_its_operator_says():
    original = compiled(code := np.random.default_rng(0).bytes(500))
    written = rewritten(original)
    assert changes(original, written) == ["model.subgraphs[0].operators[0].customOptions"]
    (operator,) = unpack(written).subgraphs[0].operators
    options = flexbuffers.Loads(operator.customOptions.tobytes())
    assert (options["bytecode_offset"], options["bytecode_size"]) == (written.index(code), 500)
    assert options["bytecode_offset"] % 4096 == 0 and written.count(code) == 1


def test_an_npu_s_code_in_the_old_format_is_refused():
    model = runnable()
    model.metadata = [generated.MetadataT("NPU_BYTE_CODE", 3)]
    with pytest.raises(depute.ModelError, match="old format"):
        rewritten(pack(model) + b"code")


def by_slot(root=None, tensor=None, quantization=None, operator=None, options=None, signature=None):
    """A model with fields that LiteRT's classes cannot write. Each argument adds to a table."""
    b = Builder()

    def table(fields, more):
        return b.table(fields | (more(b) if more else {}))

    tensors = b.tables([table({4: table({}, quantization)}, tensor)])
    operators = b.tables([table({3: ("B", 15), 4: table({}, options)}, operator)])
    fields = {
        0: ("I", 3),
        1: b.tables([b.table({0: ("b", generated.BuiltinOperator.RESIZE_BILINEAR)})]),
        2: b.tables([b.table({0: tensors, 3: operators})]),
        7: b.tables([table({}, signature)]),
    }
    return b.finish(table(fields, root), b"TFL3")


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        (dict(root=lambda b: {10: ("i", 1)}), "field 10 of the table Model"),
        (dict(tensor=lambda b: {11: b.string("new")}), "field 11 of the table Tensor"),
        (dict(tensor=lambda b: {40: ("?", True)}), "field 40 of the table Tensor"),
        (dict(quantization=lambda b: {7: ("i", 1)}), "field 7 of the table Quantization"),
        (dict(quantization=lambda b: {4: ("B", 4), 5: b.table({})}), "member 4 of the union"),
        (dict(operator=lambda b: {14: ("i", 1)}), "field 14 of the table Operator"),
        (dict(operator=lambda b: {11: ("B", 99), 12: b.table({})}), "member 99 of the union"),
        (dict(options=lambda b: {4: ("i", 1)}), "field 4 of the table options 15"),
        (dict(signature=lambda b: {5: ("i", 1)}), "field 5 of the table SignatureDef"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_newer_schema_added_is_read_past_but_not_dropped(where, cause):
    model = parse(by_slot(**where))
    with pytest.raises(depute.ModelError, match=f"cannot be written: it has {cause}"):
        serialize(model)


def test_retired_fields_are_kept():
    tag, height = lambda b: {3: b.string("serve")}, lambda b: {0: ("i", 24)}
    model = generated.Model.GetRootAs(rewritten(by_slot(signature=tag, options=height)))
    signature, options = (
        model.SignatureDefs(0)._tab,
        model.Subgraphs(0).Operators(0).BuiltinOptions(),
    )
    assert signature.String(signature.Pos + signature.Offset(4 + 2 * 3)) == b"serve"
    assert struct.unpack_from("<i", options.Bytes, options.Pos + options.Offset(4)) == (24,)


def test_a_small_file_cannot_make_an_endless_one():
    model = runnable()
    model.buffers += [generated.BufferT(None, 2 + i, OUTSIDE - 99) for i in range(20)]
    with pytest.raises(depute.ModelError, match="overlap"):
        rewritten(pack(model).ljust(OUTSIDE, b"\0"))
    b = Builder()
    tensor = b.table({9: b.tables([b.table({})] * 1000)})
    root = b.table({0: ("I", 3), 2: b.tables([b.table({0: b.tables([tensor] * 1000)})])})
    model = parse(b.finish(root, b"TFL3"))
    with pytest.raises(depute.ModelError, match="far more than a file of its size"):
        serialize(model)


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_damaged_model_is_written_or_refused(count):
    original, found = zipped(pack(runnable())), set()
    for seed in range(count):
        rng, content = np.random.default_rng(seed), np.frombuffer(original, np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.choice([0, 1, 4, 255, rng.integers(256)])
        try:
            written = rewritten(content.tobytes())
        except depute.ModelError as error:
            found.add("refused" if "cannot be written" in str(error) else "unread")
        else:
            found.add("written")
            parse(written)
    assert found == {"unread", "refused", "written"}
