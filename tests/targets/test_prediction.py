"""Partitions, limits, float16 weights, and the promises of `predict`."""

from contextlib import suppress

import numpy as np
import pytest

from depute.errors import ModelError
from depute.model import load, parse
from depute.targets.catalog import TARGETS
from depute.targets.prediction import predict
from depute.targets.selection import grouped
from tests.runtime.test_control_flow import ROW, loop
from tests.support.cases import CASES, instances
from tests.support.graphs import Graph
from tests.support.mutation import damaged, structure
from tests.support.peer import published
from tests.targets import probe


def indices(prediction):
    return [[node.index for node in partition] for partition in prediction.partitions]


def one(g, target, **arguments):
    (found,) = predict(parse(g.content()), f"litert-{target}", 0, {}, **arguments)
    return found


def chain(*lengths, halves=False):
    """Runs of RELU, which every target has, between nodes of CEIL, which only XNNPACK has."""
    g = Graph()
    x = g.input([1, 2, 2, 4])
    if halves:
        x = g.add("ADD", x, g.add("DEQUANTIZE", g.constant(np.ones(4, np.float16))))
    for number, length in enumerate(lengths):
        for op in ["CEIL"] * bool(number) + ["RELU"] * length:
            x = g.add(op, x)
    return g


def test_nodes_are_grouped_as_litert_groups_them(request):
    for seed in range(30 * request.config.getoption("--effort")):
        g = Graph(seed=seed, stale=True)
        made, handle = [g.input([2])], g.add("VAR_HANDLE", out=dict(type="RESOURCE"))
        for _ in range(g.number(1, 20)):
            match g.number(0, 5):
                case 0:
                    g.add("ASSIGN_VARIABLE", handle, g.pick(*made), count=0)
                case 1:
                    made.append(g.add("READ_VARIABLE", handle))
                case _:
                    made.append(g.add("ADD", g.pick(*made), g.pick(*made)))
        taken = [node.index for node in g.nodes if g.pick(True, False)]
        assert grouped(g.nodes, taken) == probe.partitions_of(g.content(), taken)


@pytest.mark.parametrize(
    ("target", "sizes", "fact"),
    [
        ("xnnpack", [16], None),
        ("gpu", [4], "RELU: the delegate keeps only the largest partition, of 5"),
        ("nnapi", [2, 4, 3], "RELU: the delegate keeps only the 3 largest partitions, of 5"),
        ("coreml", [2, 4, 3, 2], "RELU: its partition's size, 1, is below 2"),
    ],
)
def test_limits_on_partitions(target, sizes, fact):
    found = one(chain(2, 1, 4, 3, 2), target)
    assert list(map(len, found.partitions)) == sizes
    assert found.refusals.get(found.nodes[3]) == fact
    assert found.unsupported == {node for node in found.nodes if node.op == "CEIL" and fact}


def test_core_ml_takes_one_node_if_it_is_the_whole_model():
    assert indices(one(chain(1), "coreml")) == [[0]]


@pytest.mark.parametrize("target", ["gpu", "nnapi", "coreml"])
def test_float16_weights_go_along_only_with_the_whole_model(target):
    assert indices(one(chain(2, halves=True), target)) == [[0, 1, 2, 3]]
    found = one(chain(2, 0, halves=True), target)
    assert indices(found) == [[1, 2, 3]]
    assert "float16 weights" in found.refusals[found.nodes[0]]
    assert [node.op for node in found.unsupported] == ["CEIL"]


def test_the_gpu_measures_partitions_before_it_reads_past_dequantize():
    g = Graph()
    x = g.add("RELU", g.input([1, 2, 2, 4]))
    x = g.add("ADD", x, g.add("DEQUANTIZE", g.constant(np.ones(4, np.float16))))
    g.add("CEIL", g.add("RELU", x))
    assert (indices(one(g, "gpu")), indices(one(g, "nnapi"))) == ([[2, 3]], [[0, 2, 3]])


def test_the_gpu_takes_any_type_that_litert_computes_early():
    g = Graph()
    x = g.input([2, 3])
    size = g.add("SHAPE", x, out=dict(type="INT32"), out_type="INT32")
    g.add("MUL", size, g.constant([2]), like=size)
    g.add("ADD", size, g.constant([2]), like=size)
    assert indices(one(g, "gpu")) == [[1]]


def test_a_node_that_cannot_be_built_rules_out_the_gpu_only_if_it_is_taken():
    def subtracting(length):
        g = chain(2, length)
        g.add("SUB", *g.nodes[-1].outputs * 2)
        return one(g, "gpu")

    assert (subtracting(0).failure, indices(subtracting(0))) == (None, [[0, 1]])
    found = subtracting(2)
    assert found.failure == "node 5 (SUB): both its inputs are the same tensor"
    assert not found.partitions and len(found.refusals) == 6
    assert {node.op for node in found.unsupported} == {"CEIL", "SUB"}


def test_api_levels():
    g = Graph()
    g.add("ELU", g.input([4]))
    assert [*one(g, "nnapi", api_level=29).refusals.values()] == ["ELU: it needs API level 30"]
    assert indices(one(g, "nnapi", api_level=30)) == indices(one(g, "nnapi")) == [[0]]


def test_called_subgraphs_follow_with_their_callers_shapes():
    g = loop([ROW, ROW], 3, lambda body, _, x, y: (body.add("MUL", x, y), y))
    found = predict(parse(g.content()), "litert-xnnpack", 0, {1: (7, 3)})
    assert [each.nodes[0].subgraph for each in found] == [0, 1, 2]
    assert indices(found[2]) == [[1]] and found[2].nodes[1].outputs[0].shape == (7, 3)


def test_unknown_operators_keep_their_stored_shapes():
    g = Graph()
    x = g.add("FlexErf", g.input([2, 4]), custom=b"", out=dict(shape=[3, 4]))
    g.add("RELU", g.add("RELU", x, custom=b"", out=dict(shape=[5, 4])), out=dict(shape=[]))
    found = one(g, "gpu")
    assert indices(found) == [[2]] and found.nodes[2].outputs[0].shape == (5, 4)
    edge = predict(load(published("mnist_lstm_edgetpu.tflite")), "litert-nnapi", 0, {})
    assert [*edge[0].refusals.values()] == [
        "edgetpu-custom-op: the delegate does not have this operator"
    ]


def test_an_api_level_without_nnapi():
    with pytest.raises(ValueError, match="use 27 or more"):
        predict(chain(1).model(), "litert-nnapi", 0, {}, api_level=26)


def keeps_its_promises(model):
    for target in TARGETS:
        for found in predict(model, target, 0, {}):
            taken = [node for partition in found.partitions for node in partition]
            assert sorted([*taken, *found.refusals], key=lambda n: n.index) == list(found.nodes)
            assert found.unsupported <= found.refusals.keys()
            assert all(fact.startswith(f"{node.op}: ") for node, fact in found.refusals.items())
            made = {tensor.index: tensor for node in found.nodes for tensor in node.outputs}
            assert all(made.get(t.index, t) is t for node in found.nodes for t in node.inputs)


def survivors(content, count, first=0):
    positions = structure(content)
    for seed in range(first, first + count):
        with suppress(ModelError):
            yield parse(damaged(content, positions, seed))


@pytest.mark.slow
def test_damaged_operators(request):
    count, tried = 6 * request.config.getoption("--effort"), 0
    for op, type in dict(reversed(list(CASES))).items():
        for model in survivors(next(instances(op, type, 1)).content(), count, first=2 * tried):
            keeps_its_promises(model)
            tried += 1
    assert tried > 100


@pytest.mark.parametrize("name", ["micro_speech_int8", "group_norm_external_buffers"])
def test_damaged_models(name, request):
    content = published(f"{name}.tflite").read_bytes()
    models = list(survivors(content, 20 * request.config.getoption("--effort")))
    assert models
    for model in models:
        keeps_its_promises(model)
