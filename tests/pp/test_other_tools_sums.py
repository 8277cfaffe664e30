"""Pseudobulks keep their studies, labels and numbers of cells through joins and further sums, whoever made them."""

import decoupler as dc
import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData

import scsig


@pytest.fixture(scope="module")
def cells():
    cells = scsig.datasets.atlas(n_studies=2, n_genes=1200, missing=0)
    return AnnData(cells.X, cells.obs[["cell_type", "donor", "study"]], cells.var[[]])


def summed_by(tool, cells):
    cells = AnnData(cells.X, cells.obs.drop(columns="study"), cells.var)
    if tool == "scanpy":
        return sc.get.aggregate(cells, ["cell_type", "donor"], ["sum", "count_nonzero"]), "sum"
    return dc.pp.pseudobulk(cells, "donor", "cell_type"), None


@pytest.mark.parametrize("tool", ["scanpy", "decoupler"])
@pytest.mark.parametrize("is_joined", [False, True])
def test_another_tools_sums_are_not_taken_for_single_cells(cells, tool, is_joined):
    samples, layer = summed_by(tool, cells)
    if is_joined:
        samples, layer = scsig.pp.concat_studies({"one": samples}, layer=layer), None
    found, expected = scsig.pp.pseudobulk(samples, "cell_type", layer=layer), scsig.pp.pseudobulk(cells, "cell_type")
    np.testing.assert_array_equal(found.obs["n_cells"], expected.obs["n_cells"])
    found = found[:, expected.var_names]  # Some versions of decoupler reorder the genes.
    spread, truth = (each.layers["effective_cells"][expected.X > 20] for each in (found, expected))
    assert np.median(spread / truth) == pytest.approx(1, abs=0.3)


def test_numbers_of_expressing_cells_are_neither_advised_nor_taken_as_counts(cells):
    logged = cells.copy()
    sc.pp.normalize_total(logged)
    sc.pp.log1p(logged)
    samples = sc.get.aggregate(logged, "cell_type", ["mean", "count_nonzero"])
    with pytest.raises(ValueError, match="Pass raw counts"):
        scsig.tl.fit_multilevel(samples, layer="mean")
    with pytest.raises(ValueError, match="holds numbers of cells"):
        scsig.tl.fit_multilevel(samples, layer="count_nonzero")


def test_a_join_keeps_the_studies_and_the_labels_that_were_summed_by(cells):
    obs = cells.obs.rename(columns={"study": "dataset", "cell_type": "author"}).assign(cell_type="leukocyte")
    renamed = AnnData(cells.X, obs, cells.var)
    parts = {
        "atlas": scsig.pp.pseudobulk(renamed, "author", sample_key="donor", study_key="dataset"),
        "pooled": scsig.pp.pseudobulk(renamed, "author"),
    }
    joined = scsig.pp.concat_studies(parts)
    assert set(joined.obs["study"]) == {"pooled", *(f"atlas:{name}" for name in obs["dataset"])}
    scsig.tl.fit_multilevel(joined)
    assert set(joined.varm["multilevel_mean"]) == set(obs["author"])


@pytest.mark.parametrize("target_sum", [None, 1e4])
def test_means_of_log_normalised_cells_are_refused(real, target_sum):
    cells = real("cells/pbmc3k").copy()
    sc.pp.normalize_total(cells, target_sum=target_sum)
    sc.pp.log1p(cells)
    means = sc.get.aggregate(cells, "cell_type", "mean")
    with pytest.raises(ValueError, match="means of log-normalised cells"):
        scsig.pp.reference_from_profiles(means, layer="mean")
    with pytest.raises(ValueError, match=r"[Ll]inear"):
        scsig.tl.deconvolve_linear(real("bulk/finotello"), means.to_df("mean").T, copy=True)


def test_one_cell_makes_no_sure_marker_of_a_mean_of_few_cells(cells):
    few = cells[cells.obs.groupby("cell_type", observed=True).cumcount() < 30]
    counts, of_b = few.to_df(), few.obs_names[few.obs["cell_type"] == "B"]
    burst, spread = counts.columns[:2]
    counts[[burst, spread]] = 0
    counts.loc[of_b[0], burst], counts.loc[of_b, spread] = 35, 30
    reference = scsig.pp.reference_from_profiles(counts.groupby(few.obs["cell_type"], observed=True).mean().T)
    scsig.tl.rank_markers(reference)
    bound = scsig.get.markers(reference, "B").set_index("gene")["lower_bound"]
    assert bound.get(burst, -1) < 0 < bound[spread]
