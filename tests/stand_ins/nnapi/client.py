"""A client of NNAPI that knows only abi.json, and runs cases in the form of Android's vectors."""

import ctypes
from contextlib import ExitStack

import numpy as np

from tests.stand_ins.nnapi.control import abi, codes

SCALARS = dict(
    void=None,
    bool=ctypes.c_bool,
    int=ctypes.c_int,
    float=ctypes.c_float,
    size_t=ctypes.c_size_t,
    int32_t=ctypes.c_int32,
    uint32_t=ctypes.c_uint32,
    int64_t=ctypes.c_int64,
    uint64_t=ctypes.c_uint64,
    ANeuralNetworksOperationType=ctypes.c_int32,
)
# By the end of a type's name.
STORAGE = dict(
    FLOAT32="f4",
    FLOAT16="f2",
    UINT32="u4",
    INT32="i4",
    BOOL="u1",
    BOOL8="u1",
    QUANT8_ASYMM="u1",
    QUANT16_ASYMM="u2",
    QUANT16_SYMM="i2",
)


class Rejected(Exception):
    """Its arguments are the function and the name of its status."""


def array(operand, values):
    return np.array(values, STORAGE.get(operand["type"].removeprefix("TENSOR_"), "i1"))


class Client(ExitStack):
    """Frees what it made when it closes. Arrays are passed as pointers."""

    def __init__(self, stand_in):
        super().__init__()
        self._library, self._arrays = stand_in.library, []

    def call(self, name, *arguments):
        described = abi()["functions"][f"ANeuralNetworks{name}"]
        function = getattr(self._library, f"ANeuralNetworks{name}")
        function.argtypes = [SCALARS.get(p["type"], ctypes.c_void_p) for p in described["params"]]
        function.restype = SCALARS[described["returns"]]
        if status := function(*map(self._plain, arguments)):
            raise Rejected(name, [*codes("ResultCode")][status])

    def create(self, name, *arguments, kind=None):
        self.call(name, *arguments, ctypes.byref(handle := ctypes.c_void_p()))
        self.callback(self.call, f"{kind or name.partition('_')[0]}_free", handle)
        return handle

    def struct(self, name, **values):
        fields = abi()["structs"][f"ANeuralNetworks{name}"]["fields"]
        fields = [(f["name"], SCALARS.get(f["type"], ctypes.c_void_p)) for f in fields]
        kind = type(name, (ctypes.Structure,), {"_fields_": fields})
        return ctypes.byref(kind(**{key: self._plain(value) for key, value in values.items()}))

    def model(self, case, finish=True):
        model = self.create("Model_create")
        for index, operand in enumerate(case["operands"]):
            self.add_operand(model, index, operand)
        for operation in case["operations"]:
            ends = *counted(operation["inputs"]), *counted(operation["outputs"])
            self.call("Model_addOperation", model, codes("OperationCode")[operation["op"]], *ends)
        ends = *counted(case["input_indexes"]), *counted(case["output_indexes"])
        self.call("Model_identifyInputsAndOutputs", model, *ends)
        if case.get("relaxed"):
            self.call("Model_relaxComputationFloat32toFloat16", model, True)
        if finish:
            self.call("Model_finish", model)
        return model

    def add_operand(self, model, index, operand):
        sizes = operand["dimensions"]
        fields = dict(dimensionCount=len(sizes), dimensions=np.uint32(sizes) if sizes else None)
        fields |= dict(scale=operand["scale"], zeroPoint=operand["zeroPoint"])
        type = self.struct("OperandType", type=codes("OperandCode")[operand["type"]], **fields)
        self.call("Model_addOperand", model, type)
        if channels := operand.get("channelQuant"):
            scales = dict(scaleCount=len(channels["scales"]), scales=np.float32(channels["scales"]))
            axis = dict(channelDim=channels["channelDim"])
            given = self.struct("SymmPerChannelQuantParams", **axis, **scales)
            self.call("Model_setOperandSymmPerChannelQuantParams", model, index, given)
        if operand["lifetime"] in ("constant", "no_value"):
            data = array(operand, operand.get("values", []))
            self.call("Model_setOperandValue", model, index, *sized(data))

    def compilation(self, model):
        compilation = self.create("Compilation_create", model)
        self.call("Compilation_finish", compilation)
        return compilation

    def execution(self, compilation, case):
        """With its outputs' arrays, by operand."""
        execution, outputs = self.create("Execution_create", compilation), {}
        for position, index in enumerate(case["input_indexes"]):
            data = array(case["operands"][index], case["inputs"][str(index)])
            self.call("Execution_setInput", execution, position, None, *sized(data))
        for position, index in enumerate(case["output_indexes"]):
            operand = case["operands"][index]
            outputs[index] = array(operand, np.full(np.prod(operand["dimensions"]), 99))
            self.call("Execution_setOutput", execution, position, None, *sized(outputs[index]))
        return execution, outputs

    def run(self, case):
        execution, outputs = self.execution(self.compilation(self.model(case)), case)
        self.call("Event_wait", self.create("Execution_startCompute", execution, kind="Event"))
        return outputs

    def _plain(self, argument):
        if not isinstance(argument, np.ndarray):
            return argument
        self._arrays.append(argument)
        return argument.ctypes.data


def counted(indices):
    return len(indices), np.array(indices, np.uint32)


def sized(data):
    return data if data.size else None, data.nbytes
