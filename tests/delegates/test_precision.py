"""Every delegate that has float16 takes `precision`, and the flag that it had before."""

import pytest

from depute.delegates import CoreML, Gpu, Metal, Nnapi, OpenVino

OLDER = [(Gpu, "allow_precision_loss"), (OpenVino, "allow_precision_loss"), (Nnapi, "allow_fp16")]


@pytest.mark.parametrize(("kind", "flag"), OLDER)
def test_both_spellings_make_the_same_delegate(kind, flag):
    float16 = kind(precision="float16")
    assert float16.name == f"{kind.name}-fp16"
    assert vars(float16) == vars(kind(**{flag: True}))
    assert vars(float16) == vars(kind(precision="float16", **{flag: True}))
    assert vars(kind(precision="float32")) == vars(kind()) != vars(float16)


def test_the_older_flags_keep_their_positions():
    names = [each.name for each in (Gpu(True), OpenVino("CPU", True), Nnapi(None, True))]
    assert names == ["gpu-fp16", "openvino-fp16", "nnapi-fp16"]


@pytest.mark.parametrize(("kind", "flag"), OLDER)
def test_spellings_that_contradict(kind, flag):
    with pytest.raises(ValueError, match=f"{flag}=True contradicts precision='float32'"):
        kind(precision="float32", **{flag: True})


@pytest.mark.parametrize("kind", [CoreML, Gpu, Metal, Nnapi, OpenVino])
@pytest.mark.parametrize("wrong", ["fp16", "", True])
def test_an_unknown_precision(kind, wrong):
    with pytest.raises(ValueError, match=f"precision is float16 or float32, not {wrong!r}"):
        kind(precision=wrong)
