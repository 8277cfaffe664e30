import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scsig
from scsig._papers import convolution

FAMILIES = ["lognormal", "negative_binomial", "fenton_wilkinson"]
FRACTIONS, MEANS, SPREADS = (
    np.array([0.6, 0.3, 0.099, 0.001]),
    np.array([30.0, 10, 200, 50]),
    np.array([0.3, 1, 2, 0.5]),
)


def log_density(family, values, means=MEANS):
    return getattr(convolution, family)(values, np.tile(FRACTIONS, (len(values), 1)), np.log([means, SPREADS]))[0]


def error_against_draws(family, draws, means=MEANS):
    """The largest relative error of the probability in nine bins that each hold a tenth of the draws."""
    edges = np.floor(np.quantile(draws, np.arange(0.05, 1, 0.1))) + 0.5
    grid = np.linspace(edges[:-1], edges[1:], 41)[1::2].T.copy()
    density = np.exp(log_density(family, grid.ravel(), means)).reshape(grid.shape).mean(axis=1)
    return np.abs(density * np.diff(edges) / (np.histogram(draws, edges)[0] / len(draws)) - 1).max()


def test_lognormal_density_matches_monte_carlo_better_than_fenton_wilkinson():
    sigma = np.sqrt(np.log1p(SPREADS**2))
    draws = np.random.default_rng(0).lognormal(np.log(MEANS) - sigma**2 / 2, sigma, (500_000, 4)) @ FRACTIONS
    assert error_against_draws("lognormal", draws) < 0.02
    assert error_against_draws("fenton_wilkinson", draws) > 0.2


@pytest.mark.parametrize("scale", [10, 1000])
def test_negative_binomial_density_matches_monte_carlo(scale):
    size = SPREADS**-2
    draws = np.random.default_rng(0).negative_binomial(size, size / (size + scale * FRACTIONS * MEANS), (500_000, 4))
    assert error_against_draws("negative_binomial", draws.sum(axis=1), scale * MEANS) < 0.025


@pytest.mark.parametrize(("mean", "spread"), [(2, 1), (900, 0.01), (0.01, 0.1), (1e6, 0.02)])
def test_one_negative_binomial_is_exact_even_in_the_tails(mean, spread):
    values = np.array([0.0, 1, 30, 1000])
    found, _ = convolution.negative_binomial(values, np.ones((4, 1)), np.log([[mean], [spread]]))
    np.testing.assert_allclose(found, stats.nbinom.logpmf(values, spread**-2, 1 / (1 + mean * spread**2)), rtol=1e-8)


@pytest.mark.parametrize("family", ["lognormal", "fenton_wilkinson"])
def test_zero_has_the_probability_of_rounding_to_it(family):
    found, _ = getattr(convolution, family)(np.array([0.0, 2]), np.ones((2, 1)), np.log([[1.0], [1.0]]))
    truth = stats.lognorm(np.sqrt(np.log(2)), scale=2**-0.5)
    np.testing.assert_allclose(found, [truth.logcdf(0.5), truth.logpdf(2)], atol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_gradient_matches_finite_differences(family, scale):
    likelihood, parameters = getattr(convolution, family), np.log([scale * MEANS, SPREADS])
    data = scale * np.array([20.0, 45, 130]), np.array([FRACTIONS, FRACTIONS[::-1], [0.5, 0, 0.5, 0]])
    steps = 1e-4 * np.eye(8).reshape(8, 2, 4)
    numeric = [
        (likelihood(*data, parameters + step)[0] - likelihood(*data, parameters - step)[0]) / 2e-4 for step in steps
    ]
    np.testing.assert_allclose(likelihood(*data, parameters)[1].reshape(3, 8).T, numeric, atol=1e-4)


@pytest.fixture
def bulk():
    bulk, _, _ = scsig.datasets.blade_simulation(n_samples=150, n_genes=6, n_types=2, sigma=0.3)
    bulk.X *= 200
    return bulk


def test_recovers_means_and_spreads(bulk, contain, reload):
    bulk.X[:20, 0] = np.nan
    data, where = contain(bulk)
    scsig.tl.fit_convolution(data, bulk.obsm["true_fractions"][::-1], **where)
    bulk = reload(bulk)
    means = 200 * np.exp(bulk.varm["true_log_mean"] + 0.3**2 / 2)
    for family in FAMILIES:
        error = (bulk.varm[f"convolution_{family}_mean"] - means).div(means.sum(axis=1), axis=0)
        assert np.abs(error.to_numpy()).max() < 0.1
        assert np.median(bulk.varm[f"convolution_{family}_spread"]) == pytest.approx(0.31, abs=0.05)
    assert (
        bulk.var["convolution_lognormal_log_likelihood"].sum()
        > bulk.var["convolution_negative_binomial_log_likelihood"].sum()
    )


def test_order_does_not_matter(bulk):
    fits = [
        scsig.tl.fit_convolution(data, bulk.obsm["true_fractions"], genes=2, families=["lognormal"], copy=True).var
        for data in (bulk, bulk[::-1, ::-1])
    ]
    assert len(fits[0].dropna()) == 2
    pd.testing.assert_frame_equal(fits[0], fits[1][::-1])


def test_bad_input_is_refused(bulk):
    fractions = bulk.obsm["true_fractions"]
    for data, table, message in [
        (bulk, 100 * fractions, "sum to at most 1"),
        (bulk, fractions[1:], "sample_001"),
        (bulk, fractions.assign(absent=0), "absent"),
        (bulk[:3], fractions, "3 samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            scsig.tl.fit_convolution(data, table)
    with pytest.raises(KeyError, match="gene_9"):
        scsig.tl.fit_convolution(bulk, fractions, genes=["gene_9"])
