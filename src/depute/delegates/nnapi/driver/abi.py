"""The part of NeuralNetworks.h that depute uses. Names lack the prefix that they all share."""

from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_void_p,
)
from typing import Any, NamedTuple

PREFIX = "ANeuralNetworks"

OPERAND_CODES = {
    "FLOAT32": 0,
    "INT32": 1,
    "TENSOR_FLOAT32": 3,
    "TENSOR_INT32": 4,
    "TENSOR_QUANT8_ASYMM": 5,
    "BOOL": 6,
    "TENSOR_QUANT8_SYMM_PER_CHANNEL": 11,
    "TENSOR_QUANT8_ASYMM_SIGNED": 14,
}
PREFERENCES = {"low_power": 0, "fast_single_answer": 1, "sustained_speed": 2}
DEVICE_TYPES = dict(enumerate("unknown other cpu gpu accelerator".split()))
RESULTS = dict(
    enumerate(
        """NO_ERROR OUT_OF_MEMORY INCOMPLETE UNEXPECTED_NULL BAD_DATA OP_FAILED BAD_STATE UNMAPPABLE
        OUTPUT_INSUFFICIENT_SIZE UNAVAILABLE_DEVICE MISSED_DEADLINE_TRANSIENT
        MISSED_DEADLINE_PERSISTENT RESOURCE_EXHAUSTED_TRANSIENT RESOURCE_EXHAUSTED_PERSISTENT
        DEAD_OBJECT""".split()
    )
)


class OperandType(Structure):
    _fields_ = (
        ("type", c_int32),
        ("dimensionCount", c_uint32),
        ("dimensions", POINTER(c_uint32)),
        ("scale", c_float),
        ("zeroPoint", c_int32),
    )


class SymmPerChannelQuantParams(Structure):
    _fields_ = ("channelDim", c_uint32), ("scaleCount", c_uint32), ("scales", POINTER(c_float))


class Signature(NamedTuple):
    level: int
    parameters: list[Any]
    result: Any = c_int


# An object of NNAPI's, and a place for one or a list of them.
_ONE, _SOME = c_void_p, POINTER(c_void_p)
_INDICES = [c_uint32, POINTER(c_uint32)]
_REGION = [_ONE, c_int32, POINTER(OperandType), _ONE, c_size_t, c_size_t]

FUNCTIONS = {
    "Memory_createFromFd": Signature(27, [c_size_t, c_int, c_int, c_size_t, _SOME]),
    "Memory_free": Signature(27, [_ONE], None),
    "Model_create": Signature(27, [_SOME]),
    "Model_addOperand": Signature(27, [_ONE, POINTER(OperandType)]),
    "Model_setOperandValue": Signature(27, [_ONE, c_int32, c_void_p, c_size_t]),
    "Model_addOperation": Signature(27, [_ONE, c_int32, *_INDICES, *_INDICES]),
    "Model_identifyInputsAndOutputs": Signature(27, [_ONE, *_INDICES, *_INDICES]),
    "Model_finish": Signature(27, [_ONE]),
    "Model_free": Signature(27, [_ONE], None),
    "Compilation_create": Signature(27, [_ONE, _SOME]),
    "Compilation_setPreference": Signature(27, [_ONE, c_int32]),
    "Compilation_finish": Signature(27, [_ONE]),
    "Compilation_free": Signature(27, [_ONE], None),
    "Execution_create": Signature(27, [_ONE, _SOME]),
    "Execution_setInputFromMemory": Signature(27, _REGION),
    "Execution_setOutputFromMemory": Signature(27, _REGION),
    "Execution_startCompute": Signature(27, [_ONE, _SOME]),
    "Execution_free": Signature(27, [_ONE], None),
    "Event_wait": Signature(27, [_ONE]),
    "Event_free": Signature(27, [_ONE], None),
    "Model_relaxComputationFloat32toFloat16": Signature(28, [_ONE, c_bool]),
    "_getDeviceCount": Signature(29, [POINTER(c_uint32)]),
    "_getDevice": Signature(29, [c_uint32, _SOME]),
    "Device_getName": Signature(29, [_ONE, POINTER(c_char_p)]),
    "Device_getVersion": Signature(29, [_ONE, POINTER(c_char_p)]),
    "Device_getType": Signature(29, [_ONE, POINTER(c_int32)]),
    "Device_getFeatureLevel": Signature(29, [_ONE, POINTER(c_int64)]),
    "Model_setOperandSymmPerChannelQuantParams": Signature(
        29, [_ONE, c_int32, POINTER(SymmPerChannelQuantParams)]
    ),
    "Model_getSupportedOperationsForDevices": Signature(
        29, [_ONE, _SOME, c_uint32, POINTER(c_bool)]
    ),
    "Compilation_createForDevices": Signature(29, [_ONE, _SOME, c_uint32, _SOME]),
    "Compilation_setCaching": Signature(29, [_ONE, c_char_p, c_char_p]),
    "Burst_create": Signature(29, [_ONE, _SOME]),
    "Burst_free": Signature(29, [_ONE], None),
    "Execution_burstCompute": Signature(29, [_ONE, _ONE]),
    "_getRuntimeFeatureLevel": Signature(31, [], c_int64),
    "Execution_setReusable": Signature(31, [_ONE, c_bool]),
}

# A library that cannot tell its level has the last of these whose function it exports.
LANDMARKS = {
    27: "Model_create",
    28: "Model_relaxComputationFloat32toFloat16",
    29: "_getDeviceCount",
    30: "Compilation_setTimeout",
}
