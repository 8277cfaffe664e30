"""The match of a pattern is a weighted partial correlation, which an ordinary regression also gives."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from scsig._annotation.shift import _SHARPNESS, pattern_match


@pytest.mark.parametrize("seed", range(5))
def test_the_match_is_the_correlation_of_what_the_average_type_leaves(seed):
    random = np.random.default_rng(seed)
    observed, expected, weight = random.lognormal(size=(3, 80)), random.lognormal(size=(4, 80)), random.random(80)
    average, by_gene = np.log(expected).mean(axis=0)[:, None], weight ** (2 * _SHARPNESS)
    logged = np.log(np.vstack([observed, expected])).T
    left = logged - LinearRegression().fit(average, logged, by_gene).predict(average)
    covariance = np.cov(left.T, aweights=by_gene)
    correlation = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    np.testing.assert_allclose(pattern_match(observed, expected, weight), correlation[:3, 3:], atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_type_whose_markers_have_all_faded_still_matches_itself(seed):
    random = np.random.default_rng(seed)
    logged = random.normal(size=200) + random.normal(size=(4, 200)) * np.array([[3], [1], [0.5], [0.2]])
    faded = logged.mean(axis=0) + 0.2 * (logged - logged.mean(axis=0))
    matches = pattern_match(7 * np.exp(faded), np.exp(logged), np.ones(200))
    np.testing.assert_allclose(np.diag(matches), 1, atol=1e-4)
