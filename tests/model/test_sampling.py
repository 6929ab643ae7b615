import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from letterpress.model.sampling.distribution import pick, token_mask
from letterpress.model.sampling.sampler import Sampling, draw_one, uniform_draws
from tests import oracle


def draw(scores, seed=0, **settings):
    mask = token_mask(len(scores))
    token, probabilities = draw_one(np.resize(np.float32(scores), len(mask)), mask, Sampling(**settings), seed)
    return token, probabilities[: len(scores)]


@pytest.mark.parametrize("seed", [0, 7, 2**32 - 1, 2**32 + 7, 2**64 - 1, -1, -(2**63)])
def test_draws_are_torchs(seed):
    assert (
        uniform_draws(seed, 1500).tolist() == torch.rand(1500, generator=torch.Generator().manual_seed(seed)).tolist()
    )


@given(
    scores=st.lists(st.integers(-40, 40).map(lambda quarter: quarter / 4), min_size=1, max_size=70),
    temperature=st.sampled_from([0.0, 0.5, 1.0, 3.0]),
    top_k=st.integers(0, 80),
    top_p=st.sampled_from([0.0, 0.3137, 0.9137, 1.0]),
    seed=st.integers(0, 1000),
)
def test_the_distribution_and_the_draw_follow_the_plain_loop(scores, temperature, top_k, top_p, seed):
    expected = oracle.distribution(np.array(scores), temperature, top_k, top_p)
    token, probabilities = draw(scores, seed, temperature=temperature, top_k=top_k, top_p=top_p)
    np.testing.assert_allclose(probabilities, expected, rtol=1e-5, atol=1e-12)
    assert token == oracle.choose(expected, torch.rand(1, generator=torch.Generator().manual_seed(seed)).item())


def test_extreme_temperatures():
    assert draw([1, 3, 2], temperature=5e-324)[1].tolist() == [0, 1, 0]
    assert draw([1, 3, 2], temperature=1.7e308, top_k=2)[1].tolist() == [0, 0.5, 0.5]


@pytest.mark.parametrize(("uniform", "token"), [(0.0, 17), (0.5, 17), (0.51, 20), (1.0, 20), (1.1, 20)])
def test_a_token_of_probability_zero_is_never_chosen(uniform, token):
    weights = np.zeros(48, np.float32)
    weights[[17, 20]] = 1
    assert pick(weights, 2.0, uniform) == token
