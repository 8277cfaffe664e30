"""The simulations have the properties that their options ask for."""

import numpy as np
import pytest

from scsig import datasets


def correlation_between_types(effects):
    return effects.corr().to_numpy()[np.triu_indices(effects.shape[1], 1)].mean()


@pytest.mark.parametrize("correlation", [0.1, 0.9])
def test_a_studys_effects_on_its_types_correlate_as_asked(correlation):
    world = {"n_genes": 600, "n_types": 3, "study_sd": 0.8, "study_correlation": correlation, "donor_sd": 0}
    cells = datasets.atlas(n_studies=1, donors_per_study=1, cells_per_donor=300, depth=1e5, **world)
    seen = np.log(cells.to_df().groupby(cells.obs["cell_type"], observed=True).mean().T + 0.01)
    assert correlation_between_types(seen - cells.varm["true_log_mean"]) == pytest.approx(correlation, abs=0.12)

    bulk = datasets.cohort(n_samples=1, platform_sd=0, **world)
    effects = bulk.varm["true_log_mean"].apply(lambda mean: np.log(bulk.layers[f"true_{mean.name}"][0]) - mean)
    assert correlation_between_types(effects) == pytest.approx(correlation, abs=0.12)


def test_cells_and_bulk_samples_are_as_deep_as_asked():
    cells = datasets.atlas(n_genes=100, n_studies=1, depth=5000, study_sd=0)
    lymphoid = cells.to_df()[cells.obs["lineage"] == "Lymphoid"]
    assert lymphoid.sum(axis=1).median() == pytest.approx(5000, rel=0.5)
    assert np.median(datasets.cohort(n_genes=100, depth=2e4).X.sum(axis=1)) == pytest.approx(2e4, rel=0.2)


def test_the_cases_change_in_the_named_type_by_the_named_factor():
    bulk = datasets.cohort(n_samples=2, n_genes=200, donor_sd=0, changed_type="B", fold_change=7)
    changed = (bulk.var["changed_in"] == "B").to_numpy()
    assert changed.sum() == 20
    for cell_type, fold in [("B", 7), ("T", 1)]:
        control, case = bulk.layers[f"true_{cell_type}"]
        ratio = case / control / np.median(case / control)
        np.testing.assert_allclose(ratio, np.where(changed, fold, 1), rtol=1e-4)


def test_donors_differ_by_the_given_sd():
    profiles = np.log(datasets.cohort(n_genes=200, donor_sd=0.6).layers["true_B"])
    assert (profiles - profiles.mean(axis=1, keepdims=True)).std(axis=0, ddof=1).mean() == pytest.approx(0.6, rel=0.1)


def test_the_papers_simulation_spreads_its_means_as_asked():
    assert datasets.blade_simulation(log_mean_sd=0.5)[1].to_numpy().std() == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("concentration", [0.3, 30])
def test_sorted_mixtures_have_the_variance_of_their_dirichlet(concentration):
    samples = datasets.catalogue(n_genes=20, n_types=4, missing=0)
    fractions = datasets.mix_sorted(samples, n_samples=400, concentration=concentration).obsm["true_fractions"]
    assert fractions.var().mean() == pytest.approx(0.25 * 0.75 / (4 * concentration + 1), rel=0.2)


@pytest.fixture(scope="module")
def cells():
    """Each cell has one count, of a gene of its own, so that a mixture shows which cells went into it."""
    cells = datasets.atlas(n_genes=60, n_types=3, n_studies=1, donors_per_study=1, cells_per_donor=60)
    cells.X, cells.obs["cell_type"] = np.eye(60), np.repeat(["B", "NK", "T"], 20)
    return cells


@pytest.mark.parametrize("distinct", [1, 5])
def test_mixtures_of_cells_hold_as_many_cells_and_as_many_distinct_ones_as_asked(cells, distinct):
    counts = datasets.mix_cells(cells, n_cells=300, distinct_cells=distinct).to_df().to_numpy()
    assert (counts.sum(axis=1) == 300).all()
    assert (counts > 0).reshape(-1, 3, 20).sum(axis=2).max() == distinct


@pytest.mark.parametrize("concentration", [2, 50])
def test_mixtures_of_cells_have_the_variance_of_their_dirichlet(cells, concentration):
    mixed = datasets.mix_cells(cells, n_samples=300, n_cells=2000, concentration=concentration)
    assert mixed.obsm["true_fractions"].var().mean() == pytest.approx(2 / 9 / (concentration + 1), rel=0.25)


def test_simulations_have_the_sizes_that_are_asked_for(cells):
    atlas = datasets.atlas(n_studies=2, n_genes=30, n_types=3, donors_per_study=4, cells_per_donor=20)
    assert atlas.shape == (2 * 4 * 20, 30)
    assert atlas.obs[["study", "cell_type"]].nunique().tolist() == [2, 3]
    samples = datasets.catalogue(n_genes=100, depth=3e3, missing=0)
    assert np.median(samples.X.sum(axis=1)) == pytest.approx(3e3, rel=0.5)
    assert datasets.mix_sorted(samples, n_samples=7).n_obs == datasets.mix_cells(cells, n_samples=7).n_obs == 7


def test_donors_of_one_name_in_two_studies_give_two_mixtures(cells):
    cells = cells.copy()
    cells.obs["laboratory"] = ["first", "second"] * 30
    assert datasets.mix_cells(cells, sample_key="donor", study_key="laboratory").n_obs == 2
