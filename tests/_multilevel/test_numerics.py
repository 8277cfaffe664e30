"""The kernels against scipy and brute-force integration."""

import numpy as np
import pytest
from scipy import linalg, special, stats

from scsig._multilevel import bipartite, vector_math
from scsig._multilevel.design import group_samples
from scsig._multilevel.empirical_bayes import gradient_terms
from scsig._multilevel.inference import infer
from scsig._multilevel.posterior import QUANTILES, fit_block, mixture_quantiles
from scsig._multilevel.priors import Hyperparameters

DEEP = Hyperparameters(1.0, -0.55, 1.14, 9.8, 7.4, -5.0, 3.0, 3.0, 0.0)
SHALLOW = Hyperparameters(-3.0, 0.0, 1.7, -3.0, 2.2, 1.9, 3.0, 3.0, 0.0)
NARROW = Hyperparameters(0.0, -0.4, 0.3, 2.0, 3.0, 0.0, 3.0, 3.0, 0.0)


def likelihood(counts, size_factor, abundance, prior):
    """A unit's likelihood at each abundance, on a fine grid of overdispersion."""
    z = np.linspace(-7, 7, 141)[:, None]
    phi = prior.overdispersion_intercept + prior.overdispersion_slope * abundance + prior.overdispersion_sd * z
    theta = np.exp(-np.clip(phi, -18, 25))
    total = stats.norm.logpdf(z)
    for count, size in zip(counts, size_factor, strict=True):
        total = total + stats.nbinom.logpmf(
            count, theta, np.minimum(theta / (theta + size * np.exp(abundance)), 1 - 1e-16)
        )
    return np.exp(total - total.max()).sum(axis=0)


def skew_normal(abundance, prior):
    return stats.skewnorm.pdf(abundance, prior.abundance_shape, prior.abundance_location, prior.abundance_scale)


def moments(values, weight):
    mean = np.average(values, weights=weight)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weight))


def test_elementary_functions_match_scipy():
    x = np.exp(np.linspace(-25, 25, 201))
    np.testing.assert_allclose([vector_math.log(value) for value in x], np.log(x), atol=1e-11)
    np.testing.assert_allclose([vector_math.exp(value) for value in np.log(x)], x, rtol=1e-11)
    np.testing.assert_allclose([vector_math.rough_exp(value) for value in np.log(x).astype("f4")], x, rtol=1e-5)
    np.testing.assert_allclose([vector_math.log_gamma(value) for value in x], special.gammaln(x), 1e-11, 2e-6)


@pytest.mark.parametrize("prior", [DEEP, SHALLOW, NARROW], ids=["deep", "shallow", "narrow"])
@pytest.mark.parametrize(
    "counts",
    [[0], [1], [40], [30_000], [0] * 8, [0, 0, 1, 0], [3, 9, 0, 14], [0, 0, 0, 500], [900, 1100, 2100, 1900] * 4],
    ids=str,
)
def test_one_study_matches_brute_force(counts, prior):
    size_factor = np.resize([0.5, 0.6, 1.1, 1.0], len(counts))
    abundance = np.linspace(7, 8, 500) if len(counts) > 10 else np.linspace(-25, 16, 1200)
    mean, sd = moments(abundance, likelihood(counts, size_factor, abundance, prior) * skew_normal(abundance, prior))
    zeros = np.zeros(len(counts), dtype=int)
    fit = fit_block(np.array(counts, dtype=float)[:, None], group_samples(zeros, zeros, size_factor), prior)
    assert fit.mean.item() == pytest.approx(mean, abs=0.05 * sd)
    assert np.sqrt(fit.sd**2 - fit.study_sd**2).item() == pytest.approx(sd, rel=0.08)


@pytest.mark.parametrize(
    "studies",
    [
        [[200, 260], [900, 700, 820], [400]],
        [[0, 0, 0], [5, 1], [0]],
        [[0, 0], [0, 0, 0]],
        [[3000, 3500, 2800], [0, 0], [2000, 2400]],
        [[50, 55, 45, 52]] * 5,
    ],
    ids=["deep", "some zeros", "all zeros", "a silent study", "no study effect"],
)
def test_several_studies_match_brute_force(studies):
    abundance, study_sd = np.linspace(-25, 16, 821), np.linspace(0.05, 6.05, 61)
    units = np.array([likelihood(counts, np.ones(len(counts)), abundance, DEEP) for counts in studies])
    joint = []
    for sd in study_sd:
        blur = linalg.toeplitz(stats.norm.pdf(abundance, abundance[0], sd))
        joint.append((units @ (blur / blur.sum(axis=0))).prod(axis=0) * skew_normal(abundance, DEEP))
    joint = np.array(joint) * 0.1 * stats.gamma.pdf(study_sd, 3, scale=1 / 3)[:, None]
    mean, sd = moments(abundance, joint.sum(axis=0))
    log_bayes_factor = np.log(joint.sum() / (units.prod(axis=0) @ skew_normal(abundance, DEEP)))

    counts = np.concatenate(studies).astype(float)
    study = np.repeat(np.arange(len(studies)), list(map(len, studies)))
    fit = fit_block(counts[:, None], group_samples(0 * study, study, np.ones(len(study))), DEEP)
    assert fit.mean.item() == pytest.approx(mean, abs=0.15 * sd)
    assert fit.sd.item() == pytest.approx(sd, rel=0.15)
    assert fit.study_sd.item() == pytest.approx(moments(study_sd, joint.sum(axis=1))[0], rel=0.1)
    assert fit.study_log_bayes_factor.item() == pytest.approx(log_bayes_factor, abs=0.7)


@pytest.mark.parametrize("burst_size", [1, 20])
@pytest.mark.parametrize("position", range(3, 8), ids=lambda position: Hyperparameters._fields[position])
def test_gradient_matches_finite_differences(position, burst_size):
    random = np.random.default_rng(0)
    study = np.arange(12) // 3
    counts = random.poisson(np.exp(random.normal(3, 2, 60) + random.normal(0, 0.7, (4, 60))[study])).astype(float)
    design = group_samples(0 * study, study, np.ones(12))
    nudge, burst = 0.05 * np.eye(9)[position], np.full(counts.shape, float(burst_size))
    above, below = (
        infer(
            design.arrange(counts), design, Hyperparameters(*(DEEP + step)), design.arrange(burst)
        ).beliefs.log_marginal.sum()
        for step in (nudge, -nudge)
    )
    gradient = gradient_terms(counts, design, DEEP, burst)[..., position].sum()
    assert gradient == pytest.approx((above - below) / 0.1, 0.05, 0.3)


def test_mixture_quantiles_invert_the_distribution_function():
    weight, means, sds = np.array([0.6, 0.3, 0.1]), np.array([0.0, 0.4, -1.0]), np.array([0.3, 1.0, 2.5])
    quantiles = mixture_quantiles(weight, means, sds**2)
    np.testing.assert_allclose(stats.norm.cdf(quantiles[:, None], means, sds) @ weight, QUANTILES, atol=2e-3)


def test_closely_correlated_study_effects_converge():
    # With two studies and r near 1, types can overshoot each other's study effects in turn, for ever.
    random = np.random.default_rng(0)
    cell_type, study = np.arange(32) // 8, np.arange(32) // 4 % 2
    effects = random.normal(0, 1, (2, 300))[study] * random.gamma(2, 0.4, (4, 300))[cell_type]
    counts = random.poisson(np.exp(random.normal(6, 1, (4, 300))[cell_type] + effects)).astype(float)
    fit = fit_block(counts, group_samples(cell_type, study, np.ones(32)), DEEP._replace(study_correlation=0.97))
    assert fit.converged.mean() > 0.99


@pytest.mark.parametrize(("n_types", "n_studies"), [(3, 7), (7, 3)])
def test_the_solve_over_types_and_studies_matches_a_dense_one(n_types, n_studies):
    random = np.random.default_rng(0)
    holds = (
        (random.random((n_types, n_studies)) < 0.5) | (np.arange(n_studies) == 0) | (np.arange(n_types) == 0)[:, None]
    )
    design = group_samples(*np.nonzero(holds), np.ones(holds.sum()))
    coupling, dense = random.gamma(2, 2, design.n_units), np.zeros((n_types + n_studies,) * 2)
    dense[design.unit_type, n_types + design.unit_study] = coupling
    dense += dense.T
    dense += np.diag(dense.sum(axis=1) + (np.arange(len(dense)) >= n_types))
    system = bipartite.graph_of(design), np.diag(dense).copy(), coupling
    covariance, shift = bipartite.kept_covariance(*system), random.normal(size=len(dense))
    np.testing.assert_allclose(bipartite.solve(*system, covariance, shift), np.linalg.solve(dense, shift))
    np.testing.assert_allclose(bipartite.variances(*system, covariance), np.diag(np.linalg.inv(dense)))


def test_a_burst_of_any_size_is_the_evidence_of_one_count():
    design = group_samples(np.zeros(1, int), np.zeros(1, int), np.ones(1))
    burst = fit_block(np.full((1, 1), 30.0), design, NARROW, np.full((1, 1), 30.0))
    wider = NARROW._replace(abundance_scale=float(np.hypot(NARROW.abundance_scale, 1.5 * np.log(1 + 29 / 10))))
    single = fit_block(np.ones((1, 1)), design._replace(size_factor=np.full(1, 1 / 30)), wider)
    np.testing.assert_allclose([burst.mean, burst.sd], [single.mean, single.sd])
