"""Draw counts from a type's posterior predictive distribution, without a study effect."""

import numpy as np

from .._arrays import Floats

_DRAWS_FOR_INTERVAL = 100


def draw_central(
    mean: Floats, sd: Floats, overdispersion: Floats, n_samples: int, interval: float, random: np.random.Generator
) -> Floats:
    """Return samples × genes counts at size factor 1, within the central ``interval`` of each gene's distribution."""
    n_draws = max(_DRAWS_FOR_INTERVAL, int(np.ceil(n_samples / interval)) + 2)
    shape = (n_draws, len(mean))
    rate = np.exp(random.normal(mean, sd, shape)) * random.gamma(1 / overdispersion, overdispersion, shape)
    draws = np.sort(random.poisson(np.minimum(rate, 1e15)), axis=0)
    cut = int(np.ceil(n_draws * (1 - interval) / 2 - 1e-9))
    return random.permuted(draws[cut : n_draws - cut], axis=0)[:n_samples]
