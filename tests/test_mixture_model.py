"""The marginal engine's pieces against Monte Carlo, finite differences and exact results."""

import numpy as np
import pytest
from scipy import stats

from scsig._deconvolution import composition, contrasts
from scsig._deconvolution.inputs import Cohort, Prior
from scsig._deconvolution.mixture import Mixture, derivatives, residuals


def exact(expression):
    return Cohort(expression, np.zeros(len(expression)), np.ones(len(expression), dtype=bool))


@pytest.mark.parametrize("variance", [0.1, 0.5, 1.0])
def test_log_moments_of_the_sum_match_monte_carlo(variance):
    rng = np.random.default_rng(0)
    means, amounts = rng.lognormal(0, 1.5, (30, 6)), rng.dirichlet(np.ones(6))
    bulk = (means * rng.lognormal(-variance / 2, variance**0.5, (20_000, 30, 6))) @ amounts
    mixture = Mixture(means, np.full(means.shape, variance), noise=0.0)
    fit = residuals(exact(bulk), mixture, np.tile(amounts, (len(bulk), 1)))
    np.testing.assert_allclose(fit.value.mean(axis=0), 0, atol=0.04)
    np.testing.assert_allclose(fit.value.var(axis=0), fit.variance[0], rtol=0.25 * variance + 0.03)


def test_score_is_the_gradient_at_fixed_variances():
    rng = np.random.default_rng(1)
    mixture = Mixture(rng.lognormal(0, 1, (40, 5)), rng.uniform(0.1, 1, (40, 5)), noise=0.1, concentration=0.7)
    cohort, amounts = exact(rng.lognormal(0, 1, (1, 40))), rng.dirichlet(np.ones(5), 1)
    variance = residuals(cohort, mixture, amounts).variance

    def log_posterior(step):
        moved = amounts * np.exp(step)
        shares = moved[0, :-1] / moved[0, :-1].sum()
        return 0.7 * np.log(shares).sum() - np.sum(residuals(cohort, mixture, moved).value ** 2 / variance) / 2

    numeric = [(log_posterior(step) - log_posterior(-step)) / 2e-6 for step in 1e-6 * np.eye(5)[:-1]]
    np.testing.assert_allclose(derivatives(cohort, mixture, amounts)[0][0], numeric, rtol=1e-3)


def test_intervals_of_a_dirichlet_are_its_exact_marginals():
    dirichlet = stats.dirichlet([30, 12, 5, 3])
    members = np.array([[1, 0, 0, 0], [0, 1, 1, 0]])
    variance = composition.variance_of_totals(dirichlet.cov()[None], members)
    bounds = composition.interval(dirichlet.mean()[None] @ members.T, variance, 0.9)
    np.testing.assert_allclose(np.vstack(bounds), stats.beta([30, 17], [20, 33]).interval(0.9))


def test_sharpening_shrinks_noise_between_siblings_and_keeps_their_markers():
    rng = np.random.default_rng(2)
    truth = rng.normal(0, 2, (3000, 1)) + np.repeat(rng.normal(0, 1, (3000, 3)), 2, axis=1)
    truth += rng.normal(0, 0.1, truth.shape)
    truth[:20, 0] += 4
    noise = np.repeat(rng.uniform(0.01, 0.3, (3000, 1)), 6, axis=1)
    observed = truth + rng.normal(0, noise**0.5)
    sharpened = contrasts.sharpen(Prior(observed, noise, noise)).log_mean
    sibling_errors = [np.std((values - truth)[20:] @ [1, -1, 0, 0, 0, 0]) for values in (observed, sharpened)]
    assert sibling_errors[1] < 0.6 * sibling_errors[0]
    assert np.median(sharpened[:20, 0] - sharpened[:20, 1]) > 3
