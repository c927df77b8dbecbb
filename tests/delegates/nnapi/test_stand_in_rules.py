"""The stand-in rejects what NeuralNetworks.h forbids, which Android's cases hardly test."""

import ctypes

import numpy as np
import pytest

from tests.stand_ins.nnapi.client import Client, Rejected, counted
from tests.stand_ins.nnapi.control import ACCELERATOR, StandIn, codes

BYTES, SIGNED, INTEGERS = "TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_ASYMM_SIGNED", "TENSOR_INT32"


def operand(type, dimensions=(), scale=0, zero=0, lifetime="constant", **more):
    fields = dict(type=type, dimensions=dimensions, scale=scale, zeroPoint=zero)
    return dict(lifetime=lifetime, **fields, **more)


def one(op, *operands):
    """The first operand is the input, and the last is the output."""
    last = len(operands) - 1
    operands[0]["lifetime"], operands[last]["lifetime"] = "input", "output"
    return dict(
        operands=list(operands),
        operations=[dict(op=op, inputs=[*range(last)], outputs=[last])],
        input_indexes=[0],
        output_indexes=[last],
        inputs={"0": np.ones(np.prod(operands[0]["dimensions"]))},
    )


def conv():
    """Its 200 bytes of weights are too many to be copied."""
    return one(
        "CONV_2D",
        operand(BYTES, [1, 1, 1, 100], 0.5),
        operand(BYTES, [2, 1, 1, 100], 0.25, values=[1] * 200),
        operand(INTEGERS, [2], 0.125, values=[4, 12]),
        *(operand("INT32", values=[value]) for value in (2, 1, 1, 0)),
        operand(BYTES, [1, 1, 1, 2], 1.0),
    )


@pytest.fixture
def stand_in():
    yield (made := StandIn(31))
    assert made.live_objects == 0


@pytest.fixture
def client(stand_in):
    with Client(stand_in) as made:
        yield made


def rejected(function, status="BAD_DATA"):
    return pytest.raises(Rejected, match=f"{function}', '{status}")


def test_the_case_that_the_others_spoil(client):
    assert client.run(conv())[7].tolist() == [13, 14]


@pytest.mark.parametrize(
    ("index", "change", "function"),
    [
        (0, dict(scale=0), "addOperand"),
        (0, dict(zeroPoint=256), "addOperand"),
        (0, dict(type="TENSOR_FLOAT32"), "addOperand"),
        (3, dict(dimensions=[1]), "addOperand"),
        (1, dict(values=[1] * 199), "setOperandValue"),
        (0, dict(dimensions=[1, 1, 100]), "addOperation"),
        (0, dict(type="TENSOR_FLOAT32", scale=0), "addOperation"),
        (1, dict(type=SIGNED), "addOperation"),
        (1, dict(type="TENSOR_QUANT8_SYMM_PER_CHANNEL", scale=0), "addOperation"),
        (2, dict(scale=0.126), "addOperation"),
        (2, dict(zeroPoint=1), "addOperation"),
        (3, dict(type="FLOAT32"), "addOperation"),
        (3, dict(type=INTEGERS, dimensions=[1]), "addOperation"),
        (7, dict(type=SIGNED), "addOperation"),
        (7, dict(lifetime="constant", values=[0, 0]), "addOperation"),
        (2, dict(lifetime="temporary"), "finish"),
        (2, dict(lifetime="no_value", values=[]), "finish"),
        (3, dict(values=[3]), "finish"),
        (4, dict(values=[0]), "finish"),
        (6, dict(values=[4]), "finish"),
        (7, dict(dimensions=[1, 1, 2, 1]), "finish"),
    ],
)
def test_a_wrong_operand(index, change, function, client):
    (case := conv())["operands"][index] |= change
    with rejected(f"Model_{function}"):
        client.model(case)


@pytest.mark.parametrize("inputs", [[0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5, 6, 6], [0, 1, 2, 9]])
def test_wrong_inputs(inputs, client):
    (case := conv())["operations"][0]["inputs"] = inputs
    with rejected("Model_addOperation"):
        client.model(case)


@pytest.mark.parametrize(
    ("axis", "scales", "function"),
    [(0, [1], "Params"), (0, [1, 0], "Params"), (4, [1, 1], "Params"), (1, [1], "addOperation")],
)
def test_wrong_channels(axis, scales, function, client):
    case, channels = conv(), dict(channelDim=axis, scales=scales)
    case["operands"][1] |= dict(type="TENSOR_QUANT8_SYMM_PER_CHANNEL", channelQuant=channels)
    case["operands"][1]["scale"] = case["operands"][2]["scale"] = 0
    with rejected(function):
        client.model(case)


@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        ("LOGISTIC", []),
        ("TANH", []),
        ("RELU", []),
        ("SOFTMAX", [operand("FLOAT32", values=[1])]),
        ("MEAN", [operand(INTEGERS, [1], values=[0]), operand("INT32", values=[1])]),
        ("MUL", [operand(BYTES, [1], 1.0, values=[1]), operand("INT32", values=[0])]),
    ],
)
def test_an_output_scale_that_is_not_allowed(op, parameters, client, stand_in):
    with rejected("Model_addOperation"):
        client.model(
            one(op, operand(BYTES, [1, 2], 0.5), *parameters, operand(BYTES, [1, 2], 0.25))
        )
    assert stand_in.violations[0].startswith("check_quantization")


def test_the_order_of_calls(client):
    model = client.model(case := conv(), finish=False)
    with rejected("Compilation_create", "BAD_STATE"):
        client.create("Compilation_create", model)
    client.call("Model_finish", model)
    with rejected("Model_finish", "BAD_STATE"):
        client.call("Model_finish", model)
    with rejected("Model_addOperand", "BAD_STATE"):
        client.add_operand(model, 8, case["operands"][0])
    with rejected("Float16", "BAD_STATE"):
        client.call("Model_relaxComputationFloat32toFloat16", model, True)

    compilation = client.create("Compilation_create", model)
    for name in ("Execution_create", "Burst_create"):
        with rejected(name, "BAD_STATE"):
            client.create(name, compilation)
    client.call("Compilation_finish", compilation)
    with rejected("setPreference", "BAD_STATE"):
        client.call("Compilation_setPreference", compilation, 1)

    empty = client.create("Execution_create", compilation)
    with rejected("Execution_compute"):
        client.call("Execution_compute", empty)
    with rejected("Execution_setInput"):
        client.call("Execution_setInput", empty, 0, None, np.zeros(101, np.uint8), 101)

    execution, _ = client.execution(compilation, case)
    with rejected("Execution_setInput", "BAD_STATE"):
        client.call("Execution_setInput", execution, 0, None, np.zeros(100, np.uint8), 100)
    client.call("Execution_compute", execution)
    with rejected("Execution_compute", "BAD_STATE"):
        client.call("Execution_compute", execution)


def test_a_burst_serves_one_compilation(client):
    model = client.model(case := conv())
    burst = client.create("Burst_create", client.compilation(model))
    execution, _ = client.execution(client.compilation(model), case)
    with rejected("burstCompute"):
        client.call("Execution_burstCompute", execution, burst)


def test_a_long_constant_is_only_borrowed(client, stand_in):
    (case := conv())["operands"][1]["lifetime"] = "temporary"
    model, weights = client.model(case, finish=False), np.ones(200, np.uint8)
    client.call("Model_setOperandValue", model, 1, weights, 200)
    client.call("Model_finish", model)
    execution, _ = client.execution(client.compilation(model), case)
    weights[7] = 2
    with rejected("Execution_compute", "OP_FAILED"):
        client.call("Execution_compute", execution)
    assert stand_in.violations == ["run_all: constant_is_unchanged"]


def test_a_model_must_outlive_its_compilation(client, stand_in):
    client.compilation(model := client.model(conv()))
    client.call("Model_free", model)
    assert stand_in.violations == ["free: another object still uses it"]


def test_an_input_is_not_an_output(client):
    model = client.create("Model_create")
    client.add_operand(model, 0, conv()["operands"][0])
    with rejected("identifyInputsAndOutputs"):
        client.call("Model_identifyInputsAndOutputs", model, *counted([0]), *counted([0]))


def test_a_device_compiles_only_what_it_supports(client, stand_in):
    stand_in.add_device("dsp", ACCELERATOR, lacks=[codes("OperationCode")["CONV_2D"]])
    client.call("_getDevice", 2, ctypes.byref(device := ctypes.c_void_p()))
    arguments = client.model(conv()), ctypes.byref(device), 1
    with rejected("Compilation_finish"):
        client.call("Compilation_finish", client.create("Compilation_createForDevices", *arguments))


def test_two_models_with_one_token(client, tmp_path):
    def compile(case):
        compilation = client.create("Compilation_create", client.model(case))
        client.call("Compilation_setCaching", compilation, bytes(tmp_path), bytes(32))
        client.call("Compilation_finish", compilation)

    compile(case := conv())
    compile(case)
    case["operands"][1]["values"][0] = 2
    with rejected("Compilation_finish", "OP_FAILED"):
        compile(case)
