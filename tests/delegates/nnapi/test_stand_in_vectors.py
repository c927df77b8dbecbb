"""The stand-in against Android's own conformance cases. Nothing of depute's computes here."""

import gzip
import json
from collections import defaultdict
from functools import cache

import numpy as np
import pytest

from depute.delegates.nnapi.operations import OPERATIONS
from tests.stand_ins.nnapi.client import Client, Rejected
from tests.stand_ins.nnapi.control import StandIn, android_data

LEVELS = {"V1_0": 27, "V1_1": 28, "V1_2": 29, "V1_3": 30}


@cache
def vectors():
    found = defaultdict(list)
    with gzip.open(android_data("vectors.jsonl.gz")) as lines:
        for case in map(json.loads, lines):
            found["+".join(operation["op"] for operation in case["operations"])].append(case)
    return found


def run(case, level):
    stand_in = StandIn(level)
    try:
        with Client(stand_in) as client:
            return client.run(case)
    except Rejected as error:
        raise Rejected(case["name"], *error.args, *stand_in.violations) from None
    finally:
        assert stand_in.live_objects == 0


def tolerance(case, type):
    """(absolute, relative), as Android's tests have them."""
    if type == "TENSOR_FLOAT16" or (type == "TENSOR_FLOAT32" and case["relaxed"]):
        return 5 * 2**-10, 5 * 2**-10
    return (1e-5, 5 * 2**-23) if type == "TENSOR_FLOAT32" else (int("QUANT" in type), 0)


def assert_passes(case, level):
    outputs = run(case, level)
    for index in outputs.keys() - set(case["ignored_outputs"]):
        atol, rtol = tolerance(case, case["operands"][index]["type"])
        wanted = np.array(case["outputs"][str(index)]).astype(outputs[index].dtype)
        wide = outputs[index].astype(float), wanted.astype(float)
        np.testing.assert_allclose(*wide, rtol, atol, err_msg=case["name"])


@pytest.mark.slow
@pytest.mark.parametrize("op", OPERATIONS)
def test_each_operation_that_the_delegate_emits(op):
    assert vectors()[op]
    for case in vectors()[op]:
        if case["expect_failure"]:
            with pytest.raises(Rejected, match="BAD_DATA"):
                run(case, 31)
        elif case["level"] != case["min_version"]:
            assert_passes(case, 31)
        else:  # the case needs exactly this level
            assert_passes(case, level := LEVELS[case["level"]])
            if level > 27:
                with pytest.raises(Rejected, match="BAD_DATA"):
                    run(case, level - 1)
