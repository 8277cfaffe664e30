"""`tl.rank_markers` and `get.markers`."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scsig


@pytest.fixture(scope="module")
def ranked():
    samples = scsig.datasets.catalogue(n_genes=300)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples)
    return samples


def test_the_top_markers_are_the_simulated_ones(ranked):
    top = scsig.get.markers(ranked, n=8)
    assert list(ranked.var.loc[top["gene"], "marker_of"]) == list(top["cell_type"])
    assert (top["score"] < top["lower_bound"]).all()
    assert (top["lower_bound"] < top["second_fold_change"]).all()


def test_second_fold_change_is_the_highest_over_the_second_highest(ranked):
    mean = ranked.varm["multilevel_mean"].dropna()
    table = scsig.get.markers(ranked).set_index("gene").loc[mean.index]
    order = mean.to_numpy().argsort(axis=1)
    assert list(table["cell_type"]) == list(mean.columns[order[:, -1]])
    assert list(table["runner_up"]) == list(mean.columns[order[:, -2]])
    expected = np.diff(np.sort(mean, axis=1))[:, -1] / np.log(2)
    np.testing.assert_allclose(table["second_fold_change"], expected)
    np.testing.assert_allclose(ranked.varm["second_fold_change"].dropna().max(axis="columns"), expected)


def test_scanpy_reads_and_plots_the_ranking():
    samples = scsig.datasets.catalogue(n_genes=100, missing=0)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples)
    theirs = sc.get.rank_genes_groups_df(samples, "B", key="rank_markers")
    assert list(theirs["names"][:3]) == list(scsig.get.markers(samples, "B", n=3)["gene"])
    assert len(theirs) == 100
    assert theirs["pvals"].isna().all()
    plot = sc.pl.rank_genes_groups_dotplot(samples, key="rank_markers", n_genes=2, dendrogram=False, return_fig=True)
    assert set(plot.var_names) == set(scsig.get.markers(samples, n=2)["gene"])


def test_a_gene_that_a_rival_never_measured_is_no_marker_until_the_rival_is_left_out(ranked):
    samples = ranked.copy()
    best = scsig.get.markers(ranked, "B")["gene"][0]
    samples.X[(samples.obs["cell_type"] == "T").to_numpy(), samples.var_names.get_loc(best)] = np.nan
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples)
    assert best not in set(scsig.get.markers(samples)["gene"])
    scsig.tl.rank_markers(samples, cell_types=["B", "NK", "Monocyte"])
    assert best in set(scsig.get.markers(samples, "B", n=3)["gene"])


def test_markers_never_go_stale(ranked):
    best = scsig.get.markers(ranked, "B", n=3)
    without_first = ranked[:, ranked.var_names.drop(best["gene"][0])[::-1]]
    assert list(scsig.get.markers(without_first, "B", n=2)["gene"]) == list(best["gene"][1:])
    with pytest.raises(ValueError, match="refit"):
        scsig.get.markers(ranked[1:])

    same = scsig.tl.fit_multilevel(ranked, copy=True)
    pd.testing.assert_frame_equal(scsig.get.markers(same), scsig.get.markers(ranked))
    refitted = scsig.tl.fit_multilevel(ranked, study_correlation=0, copy=True)
    assert "second_fold_change" not in refitted.varm
    assert "names" not in refitted.uns["rank_markers"]
    with pytest.raises(ValueError, match="rank_markers` again"):
        scsig.get.markers(refitted)


def test_one_type_is_fitted_and_cannot_be_ranked():
    samples = scsig.datasets.catalogue(n_genes=50, n_types=1)
    scsig.tl.fit_multilevel(samples)
    with pytest.raises(ValueError, match="no rival"):
        scsig.tl.rank_markers(samples)


def test_types_without_a_marker_are_named():
    samples = scsig.datasets.catalogue(n_genes=100, n_studies=1, types_per_study=5)
    labels = samples.obs["cell_type"].astype(str)
    samples.obs["cell_type"] = labels.mask((labels == "T") & (np.arange(80) < 40), "T twin")
    scsig.tl.fit_multilevel(samples)
    with pytest.warns(UserWarning, match="no marker of 'T', 'T twin':"):
        scsig.tl.rank_markers(samples)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: scsig.tl.rank_markers(fit, level=1), ValueError, "level"),
        (lambda fit: scsig.tl.rank_markers(fit, background=-1), ValueError, "background"),
        (lambda fit: scsig.tl.rank_markers(fit, key_added="multilevel"), ValueError, "overwrite"),
        (lambda fit: scsig.tl.rank_markers(fit, cell_types=["B", "Tt"]), KeyError, "no cell type 'Tt'"),
        (lambda fit: scsig.tl.rank_markers(fit, key="other"), KeyError, "fit_multilevel"),
        (lambda fit: scsig.get.markers(fit, "b"), KeyError, "Did you mean 'B'"),
        (lambda fit: scsig.get.markers(fit, n=0), ValueError, "at least 1"),
    ],
)
def test_bad_options_are_refused(ranked, call, error, message):
    with pytest.raises(error, match=message):
        call(ranked)


@pytest.mark.parametrize(
    ("name", "textbook"),
    [
        ("cells/kang", {"B cells": "CD79A", "NK cells": "GNLY", "CD14+ Monocytes": "S100A8", "CD8 T cells": "CD8A"}),
        ("sorted/hbcc_subset", {"endothelial": "VWF", "fibroblast": "PDGFRA", "nk_cd56bright": "GZMK"}),
    ],
)
def test_real_markers_are_textbook_ones(real, name, textbook):
    samples = real(name)
    if name.startswith("cells"):
        samples = scsig.pp.pseudobulk(samples, "cell_type", sample_key="donor")
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples)
    top = scsig.get.markers(samples, n=10)
    assert set(textbook.items()) <= set(zip(top["cell_type"], top["gene"], strict=True))


def test_bounds_from_moments_allow_for_the_spread_between_samples():
    log_mean = pd.DataFrame({"a": [5.0, 5.0], "b": [3.0, 3.0]}, ["steady", "variable"])
    log_sd = pd.DataFrame({"a": [0.3, 3.0], "b": [0.4, 4.0]}, log_mean.index)
    reference = scsig.pp.reference_from_moments(log_mean, log_sd)
    with pytest.warns(UserWarning, match="no marker of 'b'"):
        scsig.tl.rank_markers(reference)
    expected = (2 - 1.96 * np.array([0.5, 5])) / np.log(2)
    for table in (scsig.get.markers(reference), scsig.get.contrast(reference, "a", "b")):
        assert table["gene"].tolist() == ["steady", "variable"]
        np.testing.assert_allclose(table["lower_bound"], expected, atol=1e-3)
