import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig._data import keys

MAKERS = {
    "atlas": lambda rng: scsig.datasets.atlas(n_genes=50, rng=rng),
    "catalogue": lambda rng: scsig.datasets.catalogue(n_genes=50, rng=rng),
    "cohort": lambda rng: scsig.datasets.cohort(n_genes=50, rng=rng),
    "blade": lambda rng: scsig.datasets.blade_simulation(n_genes=50, rng=rng)[0],
    "sorted": lambda rng: scsig.datasets.mix_sorted(scsig.datasets.catalogue(n_genes=50), rng=rng),
    "cells": lambda rng: scsig.datasets.mix_cells(scsig.datasets.atlas(n_genes=50, missing=0), rng=rng),
    "donors": lambda rng: scsig.datasets.mix_cells(scsig.datasets.atlas(n_genes=50, rng=rng), sample_key="donor"),
}


@pytest.fixture
def cells():
    cells = scsig.datasets.atlas(n_genes=60, missing=0)
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories({"T": "T/NK"})
    return cells


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_seeded_and_saveable(make, reload):
    first = make(0).to_df()
    assert np.array_equal(reload(make(0)).to_df(), first, equal_nan=True)
    assert not np.array_equal(make(1).to_df(), first, equal_nan=True)


@pytest.mark.parametrize("name", ["cohort", "blade", "sorted", "cells", "donors"])
def test_bulk_is_the_sum_of_its_true_parts(name):
    bulk = MAKERS[name](0)
    fractions = bulk.obsm["true_fractions"]
    parts = np.array([fractions[[label]].to_numpy() * bulk.layers[f"true_{label}"] for label in fractions])
    np.testing.assert_allclose(fractions.sum(axis=1), 1)
    error = np.nan_to_num(bulk.X) - np.nansum(parts, axis=0)
    assert np.all(np.abs(error) <= (6 * np.sqrt(bulk.X + 1) if name == "cohort" else 1e-5))
    rna = np.nansum(parts, axis=2).T
    np.testing.assert_allclose(bulk.obsm["true_rna_shares"], rna / rna.sum(axis=1, keepdims=True))


def test_atlas_has_its_truth():
    cells = scsig.datasets.atlas(n_genes=100, study_sd=0, donor_sd=0, missing=0)
    totals = cells.to_df().groupby(cells.obs["cell_type"], observed=True).mean().T
    assert np.abs(np.log(totals / totals.sum() * 1e6) - cells.varm["true_log_mean"]).stack().median() < 0.05
    np.testing.assert_allclose(totals.sum() / 1046, pd.Series(cells.uns["true_rna_per_cell"]), rtol=0.08)
    marker_of = cells.var["marker_of"].dropna()
    assert list(totals.loc[marker_of.index].idxmax(axis=1)) == list(marker_of)


def test_missing_genes_are_recorded():
    cells = scsig.datasets.atlas()
    sums = cells.to_df().groupby(cells.obs["study"], observed=True).sum().T
    unmeasured = ~cells.varm[keys.MEASURED]
    assert not sums.to_numpy()[unmeasured].any()
    assert unmeasured.mean().tolist() == pytest.approx([0, 0.1, 0.1, 0.1, 0.1], abs=0.03)


def test_catalogue_has_the_study_effects_it_states():
    samples = scsig.datasets.catalogue(n_samples=400, n_studies=20, n_types=2, n_genes=200, missing=0, depth=1e7)
    logs = np.log((samples.to_df() + 0.5).div(samples.obs["true_size_factor"], axis=0))
    means = logs.groupby([samples.obs["cell_type"], samples.obs["study"]], observed=True).mean()
    effects = [(means.loc[label] - samples.varm["true_log_mean"][label]).to_numpy() for label in ("T", "Monocyte")]
    assert np.std(effects / samples.var["true_study_sd"].to_numpy()) == pytest.approx(1, abs=0.15)
    assert np.corrcoef(effects[0].ravel(), effects[1].ravel())[0, 1] == pytest.approx(0.7, abs=0.1)


def test_catalogue_covers_every_type():
    assert scsig.datasets.catalogue(n_samples=23, n_studies=3, n_types=23).obs["cell_type"].nunique() == 23


def test_cohort_is_of_the_same_tissue_and_has_its_change():
    bulk = scsig.datasets.cohort()
    pd.testing.assert_frame_equal(bulk.varm["true_log_mean"], scsig.datasets.atlas().varm["true_log_mean"])
    means = np.log(bulk.to_df("true_T") / bulk.to_df("true_B")).groupby(bulk.obs["group"], observed=True).mean()
    assert ((means.loc["case"] - means.loc["control"] > 0.7) == bulk.var["changed_in"].notna()).all()


def test_sorted_mixtures_are_made_of_whole_samples_in_any_order(contain):
    samples = scsig.datasets.catalogue(n_genes=60, missing=0)
    data, where = contain(samples[::-1].copy())
    bulk = scsig.datasets.mix_sorted(data, n_samples=5, **where)
    np.testing.assert_allclose(bulk.X, scsig.datasets.mix_sorted(samples, n_samples=5).X)
    own = samples.X[samples.obs["cell_type"] == "B"]
    assert np.isclose(own / own.sum(axis=1, keepdims=True) * 1e6, bulk.layers["true_B"][0]).all(axis=1).any()


def test_recipe_keeps_the_papers_constraints(cells):
    cells = ad.AnnData(np.eye(300), obs=cells.obs[:300])
    bulk = scsig.datasets.mix_cells(cells)
    drawn = bulk.to_df().T.groupby(cells.obs["cell_type"].to_numpy())
    assert (bulk.X.sum(axis=1) == 100).all()
    assert drawn.agg(np.count_nonzero).isin([1, 2, 3]).all(axis=None)
    np.testing.assert_allclose(drawn.sum().T / 100, bulk.obsm["true_fractions"])


def test_recipe_ignores_order_and_storage(cells, tmp_path):
    cells[::-1].copy().write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    np.testing.assert_array_equal(scsig.datasets.mix_cells(backed).X, scsig.datasets.mix_cells(cells).X)


def test_donors_are_summed_whole_and_told_apart_by_study(cells):
    expected = cells.to_df().groupby(cells.obs["donor"], observed=True).sum()
    cells.obs["donor"] = cells.obs.groupby("study", observed=True)["donor"].transform(
        lambda names: pd.factorize(names)[0]
    )
    bulk = scsig.datasets.mix_cells(cells, sample_key="donor", study_key="study")
    np.testing.assert_array_equal(bulk.X, expected)
    lacks_t = bulk.obsm["true_fractions"]["T%2FNK"] == 0
    assert lacks_t.any()
    assert np.array_equal(np.isnan(bulk.layers["true_T%2FNK"]).all(axis=1), lacks_t)


def test_bad_requests_are_refused(cells):
    with pytest.raises(MemoryError, match="GB"):
        scsig.datasets.cohort(n_samples=10**6, n_genes=60_000)
    with pytest.raises(ValueError, match="n_cells"):
        scsig.datasets.mix_cells(cells, n_cells=2)
    cells.X = cells.X.log1p()
    for mix in (scsig.datasets.mix_cells, scsig.datasets.mix_sorted):
        with pytest.raises(ValueError, match="log-normalised"):
            mix(cells)
