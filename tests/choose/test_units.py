import pytest

from depute.choose import units


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[(text, 0.016) for text in ("16ms", "16 ms", " 16MS ", "16\u00a0ms", "1.6e1ms", 0.016)],
        *[(text, 0.5) for text in ("0.5s", ".5 s", "0,5s", "500 milliseconds")],
        *[(text, 1e-6) for text in ("1us", "1\u00b5s", "1\u03bcs")],
        *[("30fps", 1 / 30), ("60 FPS", 1 / 60), ("5m", 300), ("5 min", 300), ("1m30s", 90)],
    ],
)
def test_a_duration(text, seconds):
    assert units.duration(text, "it") == pytest.approx(seconds)


@pytest.mark.parametrize(
    "text", ["", "16", "fast", "-1s", "0ms", "0fps", "1,000ms", "nan s", "1s 30fps", "5 days", -1]
)
def test_a_bad_duration_names_the_forms(text):
    with pytest.raises(ValueError, match=r"the budget .*16ms, 16 ms, 0\.5s, 30fps or 5m"):
        units.duration(text, "the budget")


@pytest.mark.parametrize("text", ["25h", "1e999s"])
def test_an_endless_duration(text):
    with pytest.raises(ValueError, match="up to 24h"):
        units.duration(text, "it")


def test_a_share():
    assert {units.fraction(text, "it") for text in (0.9, "0.9", "90%", "90 %", "0,9")} == {0.9}
    for text in ("90", "-0.1", "nan", "most"):
        with pytest.raises(ValueError, match=r"0\.9 or 90%"):
            units.fraction(text, "it")


def test_a_shape():
    for text in ("1,224,3", "1x224x3", "[1, 224, 3]", "(1, 224, 3,)", "1 224 3", "=1X224X3"):
        assert units.named_shape(text) == (None, (1, 224, 3))
    assert units.named_shape("serving_x:0=a=2,3") == ("serving_x:0=a", (2, 3))
    assert units.named_shape("x=[]") == ("x", ())
    for text in ("", "x=", "1,-1", "1,,2", "big", "1.5"):
        with pytest.raises(ValueError, match="1,224,224,3"):
            units.named_shape(text)
