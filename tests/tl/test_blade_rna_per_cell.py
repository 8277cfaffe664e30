"""Where RNA per cell comes from, and what it does to fractions and intervals."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scsig


def content(bulk):
    return pd.Series(bulk.uns["blade"]["rna_per_cell"], bulk.uns["blade"]["cell_types"])


def width(bulk, **options):
    lower, upper = scsig.get.fraction_intervals(bulk, **options)
    return (upper - lower).mean(axis=None)


@pytest.mark.filterwarnings("error")
def test_without_any_knowledge_cells_equal_shares_but_are_less_sure():
    sorted_cells = scsig.tl.fit_multilevel(scsig.datasets.catalogue(n_genes=800, missing=0), copy=True)
    bulk = scsig.tl.blade(scsig.datasets.cohort(n_samples=4), sorted_cells, purify=False, copy=True)
    cells, shares = scsig.get.fractions(bulk), scsig.get.fractions(bulk, kind="rna")
    assert (cells.attrs["kind"], bulk.uns["blade"]["rna_per_cell_from"]) == ("cells", "prior")
    np.testing.assert_allclose(cells, shares)
    assert width(bulk) > 1.1 * width(bulk, kind="rna")

    given = pd.Series(np.arange(1.0, 6), shares.columns)
    scsig.tl.blade(bulk, sorted_cells, purify=False, rna_per_cell=given[::-1])
    np.testing.assert_allclose(scsig.get.fractions(bulk), (shares / given).div((shares / given).sum(axis=1), axis=0))
    assert width(bulk) < 1.5 * width(bulk, kind="rna")


def test_a_type_borrows_from_the_ready_made_one_that_it_resembles_whatever_its_label(real):
    samples = real("sorted/corces")
    names = {"Mono": "a", "CD4Tcell": "b", "Bcell": "c", "NKcell": "d"}
    samples = samples[samples.obs["cell_type"].isin(list(names))].copy()
    scsig.pp.harmonize_cell_types(samples, names)
    bulk = scsig.tl.blade(real("bulk/hoek"), scsig.tl.fit_multilevel(samples, copy=True), purify=False, copy=True)
    relative = content(bulk) / content(bulk)["b"]
    assert 1.7 < relative["a"] < 3.6  # Racle et al. 2017 measured 3.6, and single cells give about 2.
    assert relative[["c", "d"]].between(0.7, 1.4).all()


def test_counts_per_cell_update_the_prior_and_do_not_replace_it(real):
    reference = scsig.tl.fit_multilevel(scsig.pp.pseudobulk(real("cells/pbmc3k"), "cell_type"), copy=True)
    bulk = scsig.tl.blade(real("bulk/hoek"), reference, purify=False, copy=True)
    counted = pd.Series(reference.X.sum(axis=1) / reference.obs["n_cells"].to_numpy(), reference.obs["cell_type"])
    ratios = [table["CD14+ Mono"] / table["Naive CD4 T"] for table in (counted, content(bulk))]
    assert ratios[0] < 1.2 < 1.4 < ratios[1]


def test_a_ready_made_reference_brings_its_own():
    blood = scsig.datasets.reference("blood")
    profiles = np.exp(scsig.get.posterior(blood).pivot(index="gene", columns="cell_type", values="mean")).dropna()
    bulk = AnnData(profiles[["B", "NK"]].sum(axis=1).to_frame("mixed").T)
    scsig.tl.blade(bulk, blood, purify=False)
    expected = blood.obs.set_index("cell_type")["rna_per_cell"][content(bulk).index]
    np.testing.assert_allclose(content(bulk), expected / expected.mean(), rtol=1e-5)


def test_neurons_are_expected_to_hold_more_rna_than_glia(real):
    reference = scsig.pp.reference_from_profiles(real("bed/references/brain_allen_ref"))
    per_cell = content(scsig.tl.blade(real("bed/cohorts/brain_recide_snsum"), reference, purify=False, copy=True))
    assert 2 < per_cell["L2 3 IT"] / per_cell["Oligodendrocyte"] < 6


def test_a_type_of_few_cells_is_not_taken_for_a_large_one(real):
    cells = real("cells/pancreas")
    cells = cells[(cells.obs["study"] == "indrop") & cells.obs["cell_type"].isin(["alpha", "beta", "acinar", "ductal"])]
    is_kept = (cells.obs["cell_type"] != "alpha") | (cells.obs.groupby("cell_type", observed=True).cumcount() < 3)
    samples = scsig.pp.pseudobulk(cells[is_kept].copy(), "cell_type")
    del samples.obs["n_cells"]  # Without counts per cell, only the prior speaks.
    bulk = AnnData(cells.to_df().sum().to_frame("all").T)
    per_cell = content(scsig.tl.blade(bulk, scsig.tl.fit_multilevel(samples, copy=True), purify=False, copy=True))
    assert per_cell["alpha"] / per_cell["beta"] == pytest.approx(1, abs=0.15)
