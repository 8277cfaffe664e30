import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats

import scsig

FAMILIES = ["normal", "negative_binomial", "lognormal"]


@pytest.fixture
def cells():
    """A gene from each family, one with an outlier, and a silent one."""
    random, size = np.random.default_rng(0), 2000
    columns = [random.normal(40, 10, size), random.negative_binomial(2, 0.2, size), random.lognormal(1, 1, size)]
    columns += [np.where(np.arange(size) == 0, 900, random.poisson(0.1, size)), np.zeros(size)]
    obs = pd.DataFrame({"cell_type": ["T/NK"] * (size - 1) + ["lone"]}, map(str, range(size)))
    return ad.AnnData(np.rint(columns).T.copy(), obs=obs, var=pd.DataFrame(index=[*FAMILIES, "outlier", "silent"]))


def part(cells, name):
    return cells.varm[f"distributions_{name}"]["T%2FNK"]


def test_each_family_wins_on_its_own_draws(cells, contain, reload):
    data, where = contain(cells)
    scsig.tl.fit_distributions(data, **where)
    cells = reload(cells)
    likelihoods = pd.DataFrame({family: part(cells, f"{family}_log_likelihood") for family in FAMILIES})
    assert list(likelihoods.loc[FAMILIES].idxmax(axis=1)) == FAMILIES
    assert likelihoods.loc["silent"].isna().all()
    assert cells.varm["distributions_normal_mode"]["lone"].isna().all()
    assert [part(cells, f"{family}_mode")[family] for family in FAMILIES] == pytest.approx(
        [40, 4, 1], abs=0.3, rel=0.25
    )
    assert list(part(cells, "empirical_mode")[:4]) == list(stats.mode(cells.X[:-1, :4]).mode)
    assert cells.uns["distributions"]["summary"]["share_best"].sum() == 1


@pytest.mark.parametrize("gene", range(4))
def test_likelihoods_match_a_general_optimiser(cells, gene):
    scsig.tl.fit_distributions(cells)
    values, frequency = np.unique(cells.X[:-1, gene], return_counts=True)

    def rounded(family):
        def log_mass(a, b):
            edges = [values - 0.5, values + 0.5]
            # Each difference loses its precision in one tail.
            from_below, from_above = np.diff(family(a, b).cdf(edges), axis=0), -np.diff(family(a, b).sf(edges), axis=0)
            return np.log(np.where(values < family(a, b).median(), from_below, from_above)[0] + 1e-300)

        return log_mass

    log_masses = {
        "negative_binomial": lambda a, b: stats.nbinom.logpmf(values, np.exp(b), 1 / (1 + np.exp(a - b))),
        "lognormal": rounded(lambda a, b: stats.lognorm(np.exp(b), scale=np.exp(a))),
    } | ({"normal": rounded(lambda a, b: stats.norm(np.exp(a), np.exp(b)))} if gene < 2 else {})
    for family, log_mass in log_masses.items():
        start = [np.log(np.average(values, weights=frequency)), 3 if family == "normal" else 0.5]
        best = optimize.minimize(
            lambda x, f=log_mass: -np.average(f(*x), weights=frequency), start, method="Nelder-Mead"
        )
        assert part(cells, f"{family}_log_likelihood").iloc[gene] == pytest.approx(-best.fun, abs=1e-4)


def test_densities_match_scipy(cells):
    scsig.tl.fit_distributions(cells, rounded=False)
    counts = cells.X[:-1, 1]
    normal = stats.norm.logpdf(counts, *stats.norm.fit(counts)).mean()
    lognormal = stats.lognorm.logpdf(counts + 1, *stats.lognorm.fit(counts + 1, floc=0)).mean()
    assert part(cells, "normal_log_likelihood").iloc[1] == pytest.approx(normal)
    assert part(cells, "lognormal_log_likelihood").iloc[1] == pytest.approx(lognormal)


@pytest.mark.parametrize("form", ["dense", "csc", "backed", "dask"])
def test_storage_and_order_do_not_matter(form, tmp_path):
    cells = scsig.datasets.atlas(n_genes=40, missing=0.3)
    expected = scsig.tl.fit_distributions(cells, copy=True).varm["distributions_lognormal_mean"]
    other = cells[::-1, ::-1].copy()
    if form == "dense":
        other.X = np.where(other.varm.pop("measured").T.loc[other.obs["study"]], other.X.toarray(), np.nan)
    elif form == "csc":
        other.X = sparse.csc_array(other.X)
    elif form == "dask":
        other.X = pytest.importorskip("dask.array").from_array(other.X.toarray(), chunks=(700, 25))
    else:
        other.write_h5ad(tmp_path / "cells.h5ad")
        other = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    scsig.tl.fit_distributions(other)
    np.testing.assert_allclose(other.varm["distributions_lognormal_mean"][::-1], expected, rtol=1e-5)


def test_bad_input_is_refused(cells):
    with pytest.raises(ValueError, match="No gene"):
        scsig.tl.fit_distributions(cells[:, ["silent"]].copy())
    cells.X = np.log1p(cells.X)
    with pytest.raises(ValueError, match="log-normalised"):
        scsig.tl.fit_distributions(cells)
    assert not cells.varm
