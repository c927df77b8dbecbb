import random

import pytest

from depute.media.source import decode_text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "GIF89a\nPNG",
        "~{<:Ky2;S{#,~}",
        "+/v8-Hi Mom -+Jjo--!",
        "\x1b[1ma\x01\x0c",
        '<?xml version="1.0" encoding="windows-1251"?>é',
        pytest.param("cat\n" * 100_000 + "кошка", id="late"),
    ],
)
def test_utf8_that_looks_like_something_else(text):
    assert decode_text(text.encode()) == text


def test_any_utf8():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices("ab 1+-~{}\n\téñЖж猫€🐈", k=rng.randint(1, 12)))
        assert decode_text(text.encode()) == text
