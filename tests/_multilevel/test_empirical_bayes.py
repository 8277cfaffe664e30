"""The search for hyperparameters."""

import numpy as np
import pytest

import scsig
from scsig._multilevel import empirical_bayes


@pytest.mark.parametrize("seed", range(3))
def test_the_search_ends_by_itself_where_abundance_is_not_skewed(seed, monkeypatch):
    cells = scsig.datasets.atlas(n_genes=200, n_types=6, n_studies=1, donors_per_study=2, cells_per_donor=100, rng=seed)
    samples, means = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor"), []
    for most_steps in (20, 60):
        monkeypatch.setattr(empirical_bayes, "_MOST_STEPS", most_steps)
        means.append(scsig.tl.fit_multilevel(samples, copy=True).varm["multilevel_mean"])
    np.testing.assert_array_equal(*means)
