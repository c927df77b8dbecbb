"""The quick, seeded part of `tools/fuzz.py`."""

from collections import Counter

import numpy as np
import pytest

from tests.support.cases import CASES, instances
from tests.support.mutation import exercise, mutated, structure
from tests.support.peer import published


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    monkeypatch.setenv("DEPUTE_MAX_MEMORY", "32M")


def outcomes(content, count):
    positions = structure(content)
    return Counter(
        exercise(mutated(content, positions, np.random.default_rng(i))) for i in range(count)
    )


@pytest.mark.parametrize(
    "name",
    [
        "micro_speech_int8",
        "mnist_lstm_int8",
        "group_norm_external_buffers",
        "wake_word_streaming_int8",
    ],
)
def test_published_models(name):
    found = outcomes(published(f"{name}.tflite").read_bytes(), 30)
    assert found["rejected"] and found["ran"]


def test_each_operator():
    found = Counter()
    for op, type in dict(reversed(list(CASES))).items():
        (graph,) = instances(op, type, 1)
        found += outcomes(graph.content(), 3)
    assert found["rejected"] and found["loaded"] and found["ran"]
