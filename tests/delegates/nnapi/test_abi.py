"""Our constants and signatures, and the stand-in's symbols, against Android's headers."""

import ctypes

import pytest

from depute.delegates.nnapi.builder import FUSE_CODES
from depute.delegates.nnapi.driver import abi as ours
from depute.delegates.nnapi.operations import OPERATIONS
from depute.delegates.nnapi.rules import images
from tests.stand_ins.nnapi.client import SCALARS
from tests.stand_ins.nnapi.control import LEVELS, StandIn, abi, codes


def ctype(text):
    text = text.replace("const", "").replace(" ", "")
    if not text.endswith("*"):
        return SCALARS[text] if text in SCALARS else getattr(ours, text.removeprefix(ours.PREFIX))
    if text[:-1] in ("char", "uint8_t"):
        return ctypes.c_char_p
    is_opaque = text[:-1] in ("void", *abi()["opaque_types"])
    return ctypes.c_void_p if is_opaque else ctypes.POINTER(ctype(text[:-1]))


def test_constants():
    assert ours.OPERAND_CODES.items() <= codes("OperandCode").items()
    assert {name: code for code, name in ours.RESULTS.items()} == codes("ResultCode")
    types = {f"DEVICE_{name.upper()}": code for code, name in ours.DEVICE_TYPES.items()}
    assert types == codes("DeviceTypeCode")
    preferences = {f"PREFER_{name.upper()}": code for name, code in ours.PREFERENCES.items()}
    assert preferences == codes("PreferenceCode")
    fused = {f"FUSED_{name.replace('_N1_TO_', '')}": code for name, code in FUSE_CODES.items()}
    assert fused == codes("FuseCode")
    assert codes("PaddingCode") == dict(PADDING_SAME=images.SAME, PADDING_VALID=images.VALID)


def test_operations():
    for name, (code, *levels) in OPERATIONS.items():
        assert code == codes("OperationCode")[name]
        assert min(filter(None, levels)) >= abi()["enum_api_level"][f"ANEURALNETWORKS_{name}"]


def test_signatures():
    for name, signature in ours.FUNCTIONS.items():
        theirs = abi()["functions"][ours.PREFIX + name]
        parameters = [ctype(parameter["type"]) for parameter in theirs["params"]]
        assert signature == (theirs["api_level"], parameters, ctype(theirs["returns"])), name
    for level, name in ours.LANDMARKS.items():
        assert abi()["functions"][ours.PREFIX + name]["api_level"] == level


@pytest.mark.parametrize("struct", [ours.OperandType, ours.SymmPerChannelQuantParams])
def test_struct(struct):
    theirs = abi()["structs"][ours.PREFIX + struct.__name__]
    fields = [(name, type, getattr(struct, name).offset) for name, type in struct._fields_]
    assert fields == [(f["name"], ctype(f["type"]), f["offset_lp64"]) for f in theirs["fields"]]
    assert ctypes.sizeof(struct) == theirs["size_lp64"]


@pytest.mark.parametrize("level", LEVELS)
def test_the_stand_in_has_no_symbol_from_a_later_level(level):
    library, functions = StandIn(level).library, abi()["functions"]
    assert max(f["api_level"] for name, f in functions.items() if hasattr(library, name)) == level
    for name, signature in ours.FUNCTIONS.items():
        assert hasattr(library, ours.PREFIX + name) == (signature.level <= level)
