"""The default engine's pieces against Monte Carlo, finite differences and exact results."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

from scsig._deconvolution import contrasts, priors, simplex
from scsig._deconvolution.centre import Centre, CentrePrior, fit_pooled
from scsig._deconvolution.inputs import Prior, Samples
from scsig._deconvolution.likelihood import Mixture, amount_derivatives, residuals, sum_of_products
from scsig._deconvolution.model import Components, build_model
from scsig._deconvolution.posterior import AmountPrior
from scsig._deconvolution.representatives import representatives


def exact(expression):
    return Samples(expression.astype(np.float32), np.zeros((len(expression), 1), np.float32))


def mixture_of(profiles, variance, shared=0.0):
    n_types, n_genes = profiles.shape
    variances = np.broadcast_to(variance, profiles.shape)
    return Mixture(profiles, variances, np.zeros(n_types, bool), shared, np.zeros(n_genes), np.ones(n_genes))


def slopes_of(function, point, step=1e-2):
    return [(function(point + nudge) - function(point - nudge)) / (2 * step) for nudge in step * np.eye(len(point))]


@pytest.mark.parametrize("variance", [0.1, 0.5, 1.0])
def test_log_moments_of_the_sum_match_monte_carlo(variance):
    rng = np.random.default_rng(0)
    means, amounts = rng.lognormal(0, 1.5, (30, 6)), rng.dirichlet(np.ones(6))
    bulk = (means * rng.lognormal(-variance / 2, variance**0.5, (20_000, 30, 6))) @ amounts
    fit = residuals(exact(bulk), mixture_of(means.T, variance), np.tile(amounts, (len(bulk), 1)))
    np.testing.assert_allclose(fit.value.mean(axis=0), 0, atol=0.04)
    np.testing.assert_allclose(fit.value.var(axis=0), fit.variance[0], rtol=0.25 * variance + 0.03)


def test_a_samples_gradient_is_that_of_a_student_t():
    rng = np.random.default_rng(1)
    mixture, weights = mixture_of(rng.lognormal(0, 1, (5, 40)), 0.0, shared=0.3), rng.random(40)
    sample, amounts = exact(rng.lognormal(0, 1, (1, 40))), rng.dirichlet(np.ones(5), 1)
    density = stats.t(mixture.tail_freedom, scale=0.3**0.5)
    numeric = slopes_of(
        lambda point: density.logpdf(np.log(sample.expression[0] / (np.exp(point) @ mixture.profiles))) @ weights,
        np.log(amounts[0]),
    )
    gradient = amount_derivatives(residuals(sample, mixture, amounts), mixture, amounts, weights)[0]
    np.testing.assert_allclose(gradient[0], numeric, rtol=0.01, atol=0.01)


def test_the_mean_samples_score_follows_the_integral_over_the_open_profile():
    rng, mismatch = np.random.default_rng(2), 0.6
    log_mean = rng.normal(0, 1, (30, 3))
    is_open, none = np.arange(4) == 3, np.zeros(4, bool)
    components = Components(is_open, False, False, none, none, ~is_open)
    model = build_model(Prior(log_mean, 0 * log_mean, 0 * log_mean), components)
    centre, pooled = Centre(np.log([0.2, 0.3, 0.1, 0.4]), 0.0, mismatch), exact(rng.lognormal(0, 1, (1, 30)))
    z = np.linspace(-8, 8, 2001)[:, None]

    def parts_at(log_amounts):
        parts = model.profiles * np.exp(log_amounts)[:, None]
        return parts[:3], parts[3] * np.exp(z * model.open_sd)

    known, unknown = parts_at(centre.log_amounts)
    total, by_type = known.sum(axis=0) + unknown, priors.TYPE_SHARE_OF_MISMATCH * mismatch
    sd = np.sqrt(mismatch - by_type + by_type * (np.sum(known**2, axis=0) + unknown**2) / total**2)

    def log_likelihood(log_amounts):
        known, unknown = parts_at(log_amounts)
        shift = np.log(pooled.expression / (known.sum(axis=0) + unknown))
        skew = np.sqrt(1 + priors.UPWARD_SKEW * centre.shares[3]) ** np.sign(shift)
        density = stats.t.pdf(shift / skew, priors.TAIL_FREEDOM, scale=sd) * stats.t.pdf(z, priors.TAIL_FREEDOM)
        return np.log(integrate.trapezoid(density, z[:, 0], axis=0))

    score = fit_pooled(model, pooled, 1, centre).score[:4]
    np.testing.assert_allclose(score, slopes_of(log_likelihood, centre.log_amounts), atol=0.04)


def test_the_centres_prior_has_the_gradient_of_two_nested_dirichlets():
    point = np.random.default_rng(6).normal(0, 1, 4)

    def log_density(log_amounts):
        """Of the log amounts, so each parameter is one more than in the density of the shares."""
        shares = special.softmax(log_amounts)
        known = stats.dirichlet.logpdf(shares[:3] / shares[:3].sum(), [1.7, 1.2, 1.4])
        return known + stats.beta.logpdf(shares[3], 1.9, 3.0)

    prior = CentrePrior(np.array([0.7, 0.2, 0.4, 0.9]), 2.0, np.arange(4) == 3)
    np.testing.assert_allclose(prior.derivatives(special.softmax(point))[0], slopes_of(log_density, point), atol=1e-3)


def test_the_prior_of_amounts_has_the_gradient_of_its_density_and_ignores_depth():
    rng = np.random.default_rng(3)
    prior, point = AmountPrior.of(rng.normal(0, 0.5, (20, 4)), np.full(4, 0.25)), rng.normal(0, 1, 4)

    def log_density(point):
        deviations = point - prior.centre - np.mean(point - prior.centre)
        return stats.t.logpdf(deviations, priors.TAIL_FREEDOM, scale=np.sqrt(prior.variance)).sum()

    gradient = prior.derivatives(point[None] + 5, np.zeros((1, 1)))[0][0]
    np.testing.assert_allclose(gradient, slopes_of(log_density, point), atol=1e-3)


def test_sums_of_products_are_the_plain_ones():
    rng = np.random.default_rng(4)
    weights, vectors = rng.random((3, 700)), rng.normal(size=(90, 700))
    np.testing.assert_allclose(sum_of_products(weights, vectors), (vectors * weights[:, None]) @ vectors.T, atol=1e-9)


def test_repeats_and_odd_samples_do_not_represent_a_cohort():
    rng = np.random.default_rng(5)
    typical = rng.lognormal(3, 1, 300) * rng.lognormal(0, 0.2, (8, 300))
    cohort = exact(np.vstack([typical, typical[:3], rng.lognormal(3, 1, (1, 300))]))
    chosen, odd = representatives(cohort, np.ones(12, bool))
    assert sorted(chosen % 8) == list(range(8))
    assert np.flatnonzero(odd).tolist() == [11]
    gappy = replace(cohort, expression=np.where(rng.random((12, 300)) < 0.05, np.nan, cohort.expression))
    assert sorted(representatives(gappy, np.ones(12, bool))[0] % 8) == list(range(8))


def test_intervals_of_a_dirichlet_are_its_exact_marginals():
    dirichlet = stats.dirichlet([30, 12, 5, 3])
    members = np.array([[1, 0, 0, 0], [0, 1, 1, 0]])
    variance = simplex.variance_of_totals(dirichlet.cov()[None], members)
    bounds = simplex.interval(dirichlet.mean()[None] @ members.T, variance, 0.9)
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
    assert np.median(sharpened[:20, 0] - sharpened[:20, 1]) > 0.7 * 4
