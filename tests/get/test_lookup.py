import numpy as np
import pandas as pd
import pytest

import scsig


@pytest.fixture(scope="module")
def samples():
    samples = scsig.datasets.catalogue(n_genes=300, missing=0)
    samples.X[samples.obs["cell_type"].isin(["T", "NK"]).to_numpy(), shared_gene(samples)] *= 100
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    scsig.tl.rank_markers(samples)
    return samples


@pytest.fixture(scope="module")
def cells():
    return scsig.datasets.atlas(n_genes=300, n_studies=1)


def shared_gene(samples):
    return np.flatnonzero(samples.var["marker_of"].isna())[0]


def planted(samples, cell_type):
    return samples.var_names[samples.var["marker_of"] == cell_type]


def test_planted_markers_mark_their_own_type(samples, contain):
    data, where = contain(samples)
    truth = samples.var["marker_of"].dropna().astype(str)
    found = scsig.get.types_marked_by(data, truth.index, **where).groupby("gene")["cell_type"].agg("+".join)
    assert (found.reindex(truth.index) == truth).mean() > 0.9


def test_a_gene_may_mark_several_types_or_none(samples):
    found = scsig.get.types_marked_by(samples, samples.var_names[shared_gene(samples)])
    assert set(found["cell_type"]) == {"T", "NK"}
    assert ((found["lower_bound"] > 3) & (found["lower_bound"] < found["log2_fold_change"])).all()
    flattest = samples.varm["true_log_mean"].std(axis=1).nsmallest(10).index
    assert scsig.get.types_marked_by(samples, flattest.drop(found["gene"], errors="ignore")).empty


def test_contrast_recovers_true_differences_and_agrees_with_the_ranking(samples):
    found = scsig.get.contrast(samples, "B", "Monocyte", n=8)
    truth = samples.varm["true_log_mean"].eval("B - Monocyte")[found["gene"]].to_numpy() / np.log(2)
    np.testing.assert_allclose(found["log2_fold_change"] * np.repeat([1, -1], 8), truth, atol=1.2)
    ranked = scsig.get.markers(scsig.tl.rank_markers(samples, cell_types=["B", "Monocyte"], copy=True), n=8)
    pd.testing.assert_frame_equal(found[["cell_type", "gene", "score"]], ranked[["cell_type", "gene", "score"]])
    assert set(scsig.get.contrast(samples, "Lymphoid", "Monocyte")["cell_type"]) == {"Lymphoid", "Monocyte"}


@pytest.mark.parametrize("other", ["T", "Lymphoid"])
def test_a_type_is_not_contrasted_with_itself(samples, other):
    with pytest.raises(ValueError, match="cannot be contrasted"):
        scsig.get.contrast(samples, "T", other)


@pytest.mark.parametrize("cell_type", ["B", "Dendritic", "Monocyte", "NK", "T"])
def test_a_diluted_gene_list_matches_its_type_in_any_order(samples, cell_type):
    genes = [*planted(samples, cell_type)[:4], *samples.var_names[samples.var["marker_of"].isna()][1:9]]
    found = scsig.get.match_types(samples, genes)
    assert found["cell_type"][0] == cell_type
    assert set(found["genes"][0].split(", ")[:4]) == set(genes[:4])
    assert found["score"].sum() == pytest.approx(1)
    pd.testing.assert_frame_equal(found, scsig.get.match_types(samples[:, ::-1], genes[::-1] * 2))


def test_unknown_names_suggest_near_matches(samples):
    gene = planted(samples, "B")[0]
    with pytest.raises(KeyError, match=f"Did you mean '{gene}'"):
        scsig.get.types_marked_by(samples, gene.upper())
    with pytest.raises(KeyError, match="Did you mean 'Monocyte'"):
        scsig.get.contrast(samples, "monocytes", "T")
    with pytest.warns(UserWarning, match="lacks 1 of 2 genes.*Did you mean"):
        assert scsig.get.match_types(samples, [gene, gene + "x"])["cell_type"][0] == "B"
    with pytest.raises(ValueError, match="empty"):
        scsig.get.match_types(samples, [])


def test_unmeasured_genes_mark_nothing_and_versions_are_matched():
    mean = pd.DataFrame({"a": [6.0, 6.0], "b": [1.0, np.nan]}, index=["ENSG00000000001.4", "ENSG00000000002.1"])
    reference = scsig.pp.reference_from_moments(mean, 0 * mean + 0.1)
    with pytest.warns(UserWarning, match="not measured in every cell type"):
        found = scsig.get.types_marked_by(reference, ["ENSG00000000001", "ENSG00000000002.7"])
    assert list(found["gene"]) == list(scsig.get.contrast(reference, "a", "b")["gene"]) == ["ENSG00000000001.4"]
    assert found["log2_fold_change"][0] == pytest.approx(5 / np.log(2))
    with pytest.raises(ValueError, match="has only 'a'"):
        scsig.get.match_types(scsig.pp.reference_from_moments(mean[["a"]], 0 * mean[["a"]]), mean.index)


def test_a_relabelled_reference_is_refused(samples):
    changed = samples.copy()
    changed.obs["cell_type"] = changed.obs["cell_type"].to_numpy()[::-1]
    with pytest.raises(ValueError, match="refit"):
        scsig.get.match_types(changed, planted(samples, "B"))


def test_the_net_feeds_decoupler(samples, cells):
    import decoupler as dc

    logged = pd.DataFrame(np.log1p(cells.X.toarray()), cells.obs_names, cells.var_names)
    scores, _ = dc.mt.ulm(logged, scsig.get.marker_net(samples, n=10))
    assert (scores.idxmax(axis=1) == cells.obs["cell_type"].astype(str)).mean() > 0.9


def test_the_dictionary_feeds_scanpy(samples, cells):
    import scanpy as sc

    subset = sc.pp.log1p(cells[:, ::2].copy(), copy=True)
    markers = scsig.get.marker_dict(samples, n=3, among=subset.var_names)
    assert sc.pl.dotplot(subset, markers, "cell_type", return_fig=True).dot_color_df.shape == (5, 15)
    sc.tl.rank_genes_groups(subset, "cell_type")
    overlap = sc.tl.marker_gene_overlap(subset, markers, top_n_markers=8)
    assert list(overlap.idxmax()) == list(overlap.columns)


def test_marker_sets_say_what_they_lack(samples):
    with pytest.warns(UserWarning, match="no marker of 'Dendritic', 'Monocyte', 'NK', 'T'"):
        assert list(scsig.get.marker_dict(samples, among=planted(samples, "B"))) == ["B"]
    with pytest.raises(ValueError, match="none of the markers"):
        scsig.get.marker_net(samples, among=["Cd3e"])
    with pytest.raises(ValueError, match="whole number"):
        scsig.get.marker_net(samples, n=0)


def test_textbook_markers_in_real_blood(real):
    reference = scsig.pp.pseudobulk(real("cells/pbmc3k"), "cell_type")
    scsig.tl.fit_multilevel(reference)
    found = scsig.get.types_marked_by(reference, ["CD3D", "MS4A1", "NKG7"]).groupby("gene")["cell_type"].agg(set)
    assert found.to_dict() == {
        "CD3D": {"Naive CD4 T", "Memory CD4 T", "CD8 T"},
        "MS4A1": {"B"},
        "NKG7": {"NK", "CD8 T"},
    }
    assert scsig.get.match_types(reference, ["CD3D", "CD8A", "CCL5", "ACTB"])["cell_type"][0] == "CD8 T"


def test_genes_answer_to_their_ensembl_ids():
    blood, ms4a1 = scsig.datasets.reference("blood"), "ENSG00000156738.18"
    pd.testing.assert_frame_equal(scsig.get.posterior(blood, ms4a1), scsig.get.posterior(blood, "MS4A1"))
    with pytest.warns(UserWarning, match="no marker of"):
        found = scsig.get.marker_dict(blood, among=["unknown", ms4a1, "CD8A"])
    assert found == {"B": [ms4a1], "CD8 T": ["CD8A"]}
