import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import scsig
from scsig._annotation.markers import Markers
from scsig._annotation.scoring import DEPTH_ONLY, IGNORED, Scorer, scaled_counts

RESULT = ["scsig_cell_type", "scsig_confidence"]


@pytest.fixture(scope="module")
def atlas():
    return scsig.datasets.atlas(n_genes=400, cells_per_donor=200)


def fitted(cells):
    reference = scsig.pp.pseudobulk(cells, "cell_type", study_key="study")
    scsig.tl.fit_multilevel(reference)
    return reference


@pytest.fixture(scope="module")
def others(atlas):
    return atlas[atlas.obs["study"] != atlas.obs["study"].iloc[0]].copy()


@pytest.fixture(scope="module")
def reference(others):
    return fitted(others)


@pytest.fixture
def query(atlas):
    cells = atlas[atlas.obs["study"] == atlas.obs["study"].iloc[0]]
    return ad.AnnData(cells.X.copy(), obs=cells.obs.copy(), var=cells.var.copy())


def annotated(cells, reference, **options):
    return scsig.tl.annotate(cells, reference, copy=True, **options)


def accuracy(cells):
    return (cells.obs["scsig_cell_type"].astype(str) == cells.obs["cell_type"].astype(str)).mean()


def assert_same(one, other):
    pd.testing.assert_frame_equal(
        one.obs[RESULT], other.obs.loc[one.obs_names, RESULT], atol=1e-4, check_index_type=False
    )
    assert list(one.uns["scsig"]["summary"]["genes"]) == list(other.uns["scsig"]["summary"]["genes"])


def test_scores_are_the_geometric_log_likelihood():
    random = np.random.default_rng(0)
    counts, expected = random.multinomial(60, np.full(6, 1 / 6), 4), random.gamma(3, 3, (5, 3))
    cells = sparse.csr_array(np.hstack([counts, np.full((4, 1), 99)]))
    scaled, depths = scaled_counts(cells, np.r_[0:5, DEPTH_ONLY, IGNORED], 60, np.full(5, 99))
    scores = Scorer.of(expected.T, np.ones(5)).scores(scaled)
    truth = stats.nbinom.logpmf(counts[:, :5, None], 1, 1 / (1 + expected)).sum(axis=1)
    np.testing.assert_allclose(scores, truth, rtol=1e-5)
    assert list(depths) == [60] * 4


def test_markers_put_a_typical_cell_at_its_own_type_and_not_at_a_rival():
    random = np.random.default_rng(0)
    expected = 0.05 * np.exp(4 * (random.random((3, 3000)) < 0.2))
    lacks, has = Markers.of(expected).ways_to_rivals(expected, np.zeros(3, dtype=int), np.ones(3))
    for way in (lacks, has):
        np.testing.assert_allclose(way[0], 0, atol=1e-4)
        np.testing.assert_allclose(np.diag(way), [0, 1, 1], atol=0.01)

    # A cell with the markers of neither type lacks its label's. One with those of both has the rival's.
    cells = np.array([expected[:2].min(axis=0), expected[:2].max(axis=0)])
    lacks, has = Markers.of(expected).ways_to_rivals(cells, np.zeros(2, dtype=int), np.ones(2))
    np.testing.assert_allclose([lacks[:, 1], has[:, 1]], np.eye(2), atol=0.01)


def test_cells_get_their_true_type_and_its_planted_markers(query, reference, contain):
    data, where = contain(query)
    assert scsig.tl.annotate(data, reference, **where) is None
    assert accuracy(query) > 0.99
    assert query.obs["scsig_confidence"].between(0, 1).all()
    summary = query.uns["scsig"]["summary"]
    assert summary["n_cells"].sum() == query.n_obs
    for cell_type, genes in zip(summary["cell_type"], summary["genes"], strict=True):
        assert (query.var.loc[genes.split(", ")[:5], "marker_of"] == cell_type).all()


def test_a_large_platform_shift_is_learnt(query, reference):
    random = np.random.default_rng(0)
    query.X = random.binomial(query.X.toarray().astype(int), np.minimum(random.lognormal(-2, 1.5, query.n_vars), 1))
    assert accuracy(annotated(query, reference)) > 0.95


def test_confidence_tells_right_from_wrong_in_shallow_cells(query, reference):
    query.X = np.random.default_rng(0).binomial(query.X.toarray().astype(int), 0.012)
    cells = annotated(query, reference)
    sure = cells.obs["scsig_confidence"] > cells.obs["scsig_confidence"].median()
    assert accuracy(cells[sure]) > accuracy(cells[~sure]) + 0.05


@pytest.mark.parametrize("groupby", [None, "cell_type"])
def test_a_type_that_the_reference_lacks_is_unknown(query, others, groupby):
    reference = fitted(others[others.obs["cell_type"] != "Monocyte"])
    cells, lacking = annotated(query, reference, groupby=groupby), query.obs["cell_type"] == "Monocyte"
    assert (cells.obs["scsig_cell_type"][lacking] == "unknown").mean() > 0.95
    assert accuracy(cells[~lacking]) > 0.98
    genes = cells.uns["scsig"]["summary"].query("cell_type == 'unknown'")["genes"].iloc[0]
    assert (query.var.loc[genes.split(", ")[:5], "marker_of"] == "Monocyte").all()
    assert "unknown" not in set(annotated(query, reference, groupby=groupby, unknown_above=1).obs["scsig_cell_type"])


@pytest.mark.parametrize("n_cells", [1, 3, 100])
def test_a_pure_or_tiny_sample(query, reference, n_cells):
    assert accuracy(annotated(query[query.obs["cell_type"] == "B"][:n_cells], reference)) > 0.95


def test_every_cell_may_be_a_cluster_of_its_own(query, reference):
    query.obs["own"] = query.obs_names
    assert accuracy(annotated(query, reference, groupby="own")) > 0.95


def test_a_panel_of_few_genes(query, reference):
    panel = query.var.query("marker_of in ['B', 'T', 'NK', 'Monocyte', 'Dendritic']").groupby("marker_of").head(4).index
    assert accuracy(annotated(query[query[:, panel].X.sum(axis=1) > 0, panel], reference, unknown_above=1)) > 0.8


def test_clusters_with_missing_and_unused_labels(query, reference):
    query.obs["leiden"] = pd.Categorical(query.obs["cell_type"].cat.codes, categories=range(-3, 9))
    query.obs.loc[query.obs_names[:7], "leiden"] = np.nan
    with pytest.warns(UserWarning, match="7 of"):
        scsig.tl.annotate(query, reference, groupby="leiden")
    assert query.obs[RESULT][:7].isna().all(axis=None)
    assert accuracy(query[7:]) == 1
    summary = query.uns["scsig"]["summary"]
    assert dict(zip(summary["cluster"], summary["closest"], strict=True)) == {
        str(code): name for code, name in enumerate(query.obs["cell_type"].cat.categories)
    }


def test_an_empty_cell_is_named_and_leaves_the_others_alone(query, reference):
    query.X = query.X.toarray()
    query.X[0] = 0
    with pytest.warns(UserWarning, match=query.obs_names[0]):
        cells = annotated(query, reference)
    assert cells.obs[RESULT].iloc[0].isna().all()
    assert_same(annotated(query[1:], reference), cells)


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr("scsig.tl._annotate_inputs.CELLS_TO_FIT_ON", 150)
    monkeypatch.setattr("scsig.tl._annotate._CELLS_IN_A_BLOCK", 64)
    monkeypatch.setattr("scsig._data.pieces._VALUES_PER_PIECE", 9000)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("groupby", [None, "cell_type"])
def test_order_and_threads_do_not_matter(query, reference, groupby, monkeypatch):
    query.X = np.random.default_rng(0).binomial(query.X.toarray().astype(int), 0.1)
    expected, random = annotated(query, reference, groupby=groupby), np.random.default_rng(1)
    monkeypatch.setattr("scsig._parallel.thread_count", lambda: 1)
    shuffled = query[random.permutation(query.n_obs), random.permutation(query.n_vars)]
    assert_same(annotated(shuffled, reference[:, ::-1], groupby=groupby), expected)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("place", ["memory", "backed", "backed view", "dask"])
def test_storage_does_not_matter(query, reference, form, place, tmp_path):
    counts = np.random.default_rng(0).binomial(query.X.toarray().astype(int), 0.1).astype(np.uint8)
    query.X = counts
    expected = annotated(query[5:] if place == "backed view" else query, reference)
    query.X = form(counts)
    if place == "dask":
        query.X = pytest.importorskip("dask.array").from_array(counts, chunks=(170, 150)).map_blocks(form)
    elif place != "memory":
        query.write_h5ad(tmp_path / "cells.h5ad")
        query = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    if place == "backed view":
        query = annotated(query[5:], reference)
    else:
        scsig.tl.annotate(query, reference)
    assert_same(query, expected)


def test_unmeasured_genes_are_not_taken_for_silent(atlas, query, reference):
    assert accuracy(annotated(atlas, reference)) > 0.97
    expected = annotated(query[:, 100:], reference)
    query.X = query.X.toarray()
    query.X[::2, :100] = np.nan
    assert_same(annotated(query, reference), expected)


def test_awkward_labels_survive_saving(query, others, reload):
    names = {"T": "T/NK é", "B": "unknown"}
    cells = others.copy()
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories(names)
    query.obs["cell_type"] = query.obs["cell_type"].cat.rename_categories(names)
    saved = reload(result := annotated(query, fitted(cells), groupby="cell_type"))
    assert accuracy(saved) == 1
    assert saved.uns["scsig"]["summary"].to_dict() == result.uns["scsig"]["summary"].to_dict()


def test_log_normalised_values_are_refused_with_the_way_out(query, reference):
    expected = annotated(query, reference)
    query.layers["counts"], query.X = query.X, query.X.log1p()
    with pytest.raises(ValueError, match=r"log-normalised.*layer='counts'"):
        scsig.tl.annotate(query, reference)
    assert not query.uns
    assert "scsig_cell_type" not in query.obs
    assert_same(annotated(query, reference, layer="counts"), expected)


def test_unusable_input_is_refused(query, reference, others):
    with pytest.raises(ValueError, match="transposed"):
        scsig.tl.annotate(query.T, reference)
    with pytest.raises(ValueError, match="has only 'B'"):
        scsig.tl.annotate(query, fitted(others[others.obs["cell_type"] == "B"]))
    with pytest.raises(ValueError, match="refit"):
        scsig.tl.annotate(query, reference[1:])
    with pytest.raises(KeyError, match="Did you mean 'cell_type'"):
        scsig.tl.annotate(query, reference, groupby="celltype")
    with pytest.raises(ValueError, match="no count of any gene"):
        scsig.tl.annotate(ad.AnnData(0 * query.X, var=query.var), reference)
    query.var_names = "mouse_" + query.var_names
    with pytest.raises(ValueError, match="Only 0 genes are shared"):
        scsig.tl.annotate(query, reference)


def test_real_cell_lines_across_platforms(real):
    lines, cells = real("cells/cellbench_dropseq"), real("cells/cellbench_celseq2")
    assert accuracy(annotated(cells, fitted(lines))) > 0.97
    labels = annotated(cells, fitted(lines[lines.obs["cell_type"] != "H2228"])).obs["scsig_cell_type"]
    assert ((labels == "unknown") == (cells.obs["cell_type"] == "H2228")).mean() > 0.95


def test_a_type_known_from_three_cells_is_found(query, others):
    is_nk = (others.obs["cell_type"] == "NK").to_numpy()
    cells = annotated(query, fitted(others[~is_nk | (is_nk.cumsum() <= 3)]))
    assert accuracy(cells[cells.obs["cell_type"] == "NK"]) > 0.9
