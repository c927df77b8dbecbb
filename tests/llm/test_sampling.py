import numpy as np
import pytest

from depute import InvokeError
from depute.llm.sampling import Sampler

CHANCES = np.array([0.1, 0.4, 0.2, 0.3])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 4, 2, 3]),
        (dict(temperature=0), [0, 1, 0, 0]),
        (dict(temperature=1e-320), [0, 1, 0, 0]),
        (dict(temperature=0.5), [1, 16, 4, 9]),
        (dict(top_k=2), [0, 4, 0, 3]),
        (dict(top_k=99), [1, 4, 2, 3]),
        (dict(top_p=0.75), [0, 4, 2, 3]),
        (dict(top_p=0), [0, 1, 0, 0]),
        (dict(top_k=3, top_p=0.75), [0, 4, 0, 3]),
    ],
)
def test_frequencies(settings, weights):
    sample = Sampler(**dict(temperature=1, top_k=0, top_p=1, seed=0) | settings)
    logits = np.float32([*np.log(CHANCES) + 500, -np.inf])
    shares = np.bincount([sample(logits) for _ in range(1500)], minlength=4) / 1500
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.035)
    assert (shares > 0).tolist() == [weight > 0 for weight in weights]


@pytest.mark.parametrize(
    "wrong",
    [dict(temperature=-1), dict(temperature=np.nan), dict(top_p=2), dict(top_k=1.5), dict(seed=-1)],
)
def test_settings_out_of_range(wrong):
    with pytest.raises(ValueError, match="must be"):
        Sampler(**wrong)


def test_a_nan_is_not_sampled():
    with pytest.raises(InvokeError, match="not finite"):
        Sampler(0)(np.float32([1, np.nan, 2]))


def test_top_k_of_a_large_vocabulary():
    logits = np.random.default_rng(0).permutation(5003).astype(np.float32)
    logits[-1] = 6000
    sample = Sampler(temperature=1e9, top_k=7, top_p=1, seed=0)
    assert {sample(logits) for _ in range(200)} == set(np.argsort(logits)[-7:])
