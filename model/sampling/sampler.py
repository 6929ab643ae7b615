"""The one sampler: a request's settings, and the state that travels with each of its samples."""

from typing import NamedTuple

import numpy as np

from letterpress.model.native.compiler import entry
from letterpress.model.native.vectors import LANES
from letterpress.model.sampling import distribution
from letterpress.model.sampling.distribution import log_softmax, pick, token_mask, weigh


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    mask: np.ndarray | None = None  # from `token_mask`; None allows every token
    end_tokens: tuple[int, ...] = ()  # writing one ends the sample


class Sampler:
    """One sample's state. A backend advances it as it writes."""

    def __init__(self, sampling: Sampling, seed: int, max_tokens: int) -> None:
        self.sampling = sampling
        self.draws = uniform_draws(seed, max_tokens)  # those not yet used


def uniform_draws(seed: int, count: int) -> np.ndarray:
    """The values of torch.rand(count, generator=torch.Generator().manual_seed(seed))."""
    draws = np.empty(count, np.float32)
    if count:
        _fill_draws(seed & 0xFFFFFFFF, draws)
    return draws


def draw_one(logits: np.ndarray, mask: np.ndarray, sampling: Sampling, seed: int) -> tuple[int, np.ndarray]:
    """The first token that a seed gives, and the probabilities that it was drawn from."""
    weights = np.empty_like(logits)
    total = weigh(logits, mask, sampling.temperature, sampling.top_k, sampling.top_p, weights)
    return pick(weights, total, float(uniform_draws(seed, 1)[0])), weights.astype(np.float64) / total


def warm_up() -> None:
    """Have everything here compiled."""
    logits = np.zeros((1, LANES), np.float32)
    draw_one(logits[0], token_mask(1), Sampling(), 0)
    log_softmax(logits, 1)


@entry
def _fill_draws(seed: int, draws: np.ndarray) -> None:
    np.random.seed(seed)  # Numba's own Mersenne Twister, one a thread
    for index in range(len(draws)):
        draws[index] = np.random.randint(0, 1 << 24) / (1 << 24)


ENTRIES = (_fill_draws, *distribution.ENTRIES)
