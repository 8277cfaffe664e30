import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig
from scsig._data.scale import ValueRange
from scsig.pp._group_sums import sum_in_memory

KEYS = {"sample_key": "donor", "study_key": "study"}


def make_cells(n_cells=300, n_genes=40, seed=0):
    random = np.random.default_rng(seed)
    obs = pd.DataFrame(
        {
            "study": random.choice(["x", "y"], n_cells),
            "donor": random.integers(1, 4, n_cells),
            "cell_type": random.choice(["B", "T/NK", "Mφ +"], n_cells),
        },
        index=[f"cell{i}" for i in range(n_cells)],
    )
    var = pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)])
    return ad.AnnData(random.poisson(0.7, (n_cells, n_genes)).astype(np.float32), obs, var)


def by_pandas(cells, keys=("study", "donor", "cell_type")):
    return cells.to_df().astype(float).groupby([cells.obs[key] for key in keys], observed=True).sum()


def labelled(counts, **labels):
    return ad.AnnData(counts, pd.DataFrame(labels, index=[str(i) for i in range(counts.shape[0])]))


@pytest.mark.parametrize(
    "store",
    [
        np.asarray,
        np.asfortranarray,
        sparse.csr_matrix,
        sparse.csc_matrix,
        sparse.csr_array,
        sparse.csc_array,
        lambda counts: counts.astype(np.float16),
    ],
)
def test_sums_match_pandas_on_every_storage(store, contain):
    cells = make_cells()
    expected = by_pandas(cells)
    cells.X = store(cells.X)
    data, where = contain(cells)
    samples = scsig.pp.pseudobulk(data, "cell_type", **KEYS, **where)
    assert samples.X.dtype == np.float64
    np.testing.assert_array_equal(samples.X, expected)
    assert list(samples.obs[["study", "donor", "cell_type"]].itertuples(index=False, name=None)) == list(expected.index)
    np.testing.assert_array_equal(samples.obs["n_cells"], cells.obs.groupby(expected.index.names).size())


@pytest.mark.parametrize("store", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("place", [0, 63, 64, 149])
def test_every_value_of_a_long_row_or_column_is_added_and_checked(store, place):
    """The kernels take runs of 64 values, and then the rest."""
    cells = make_cells(150, 150)
    counts = cells.X = cells.X + 1
    expected = by_pandas(cells)
    cells.X = store(counts)
    np.testing.assert_array_equal(scsig.pp.pseudobulk(cells, "cell_type", **KEYS).X, expected)
    highest, group = counts.max(), np.arange(150, dtype=np.int32) % 3
    for value, seen in [(-1, (-1, highest, True)), (99, (0, 99, True)), (1.5, (0, highest, False))]:
        counts[place, place] = value
        assert sum_in_memory(store(counts), group, 3).seen == ValueRange(*seen)


def test_views_layers_and_order_do_not_matter():
    cells = make_cells()
    cells.layers["counts"], cells.X = sparse.csr_matrix(cells.X), np.log1p(cells.X)
    random = np.random.default_rng(1)
    view = cells[random.permutation(300)][:, random.permutation(40)]
    shuffled, plain = (scsig.pp.pseudobulk(one, "cell_type", **KEYS, layer="counts") for one in (view, cells))
    pd.testing.assert_frame_equal(shuffled.to_df()[cells.var_names], plain.to_df())
    assert view.is_view


def test_threads_do_not_change_fractional_sums(monkeypatch):
    monkeypatch.setattr("scsig.pp._group_sums._VALUES_PER_TASK", 500)
    cells = make_cells()
    cells.X = np.random.default_rng(0).gamma(1, 30, cells.shape)
    results = []
    for n_threads in (1, 4):
        monkeypatch.setattr("scsig._parallel.thread_count", lambda n=n_threads: n)
        results.append(scsig.pp.pseudobulk(cells, "cell_type", **KEYS).X)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], by_pandas(cells), rtol=1e-12)


@pytest.mark.parametrize("key", ["study", "donor", "cell_type"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_cells_without_a_label_are_left_out_and_counted(key, store):
    cells = make_cells()
    expected = by_pandas(cells[7:])
    cells.obs[key] = [None] * 5 + ["", " "] + list(cells.obs[key][7:])
    cells.X = store(cells.X)
    with pytest.warns(UserWarning, match=f"7 of 300 cells lack a label in '{key}'"):
        np.testing.assert_array_equal(scsig.pp.pseudobulk(cells, "cell_type", **KEYS).X, expected)


def test_no_empty_rows():
    types = pd.Categorical(["T", "B", "T"], ["unused", "T", "B"])
    samples = scsig.pp.pseudobulk(labelled(np.eye(3), type=types, donor=list("aab")), "type", sample_key="donor")
    assert list(samples.obs_names) == ["a|T", "a|B", "b|T"]
    assert list(samples.obs["type"].cat.categories) == ["T", "B"]


@pytest.mark.parametrize("joiner", "_|/")
def test_awkward_labels_stay_distinct_and_survive_saving(joiner, reload):
    donors, types = [f"a{joiner}b", "a", "é 1"], ["c", f"b{joiner}c", "T/NK +"]
    cells = labelled(np.diag([1.0, 2, 3]), donor=donors, type=types, study=[1, 1, 1])
    samples = reload(scsig.pp.pseudobulk(cells, "type", **KEYS))
    assert samples.obs_names.is_unique
    found = dict(zip(zip(samples.obs["donor"], samples.obs["type"], strict=True), samples.X.sum(axis=1), strict=True))
    assert found == dict(zip(zip(donors, types, strict=True), [1, 2, 3], strict=True))
    assert list(samples.obs["study"]) == [1, 1, 1]
    assert samples.uns["pseudobulk"]["cell_type_key"] == "type"


def test_one_donor_id_in_two_studies_is_two_samples():
    mixtures = scsig.pp.pseudobulk(
        labelled(np.array([[1.0], [2], [4]]), donor=[1, 1, 1], study=list("xyx")), None, **KEYS
    )
    assert mixtures.X.tolist() == [[5], [2]]
    assert "cell_type_key" not in mixtures.uns["pseudobulk"]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_large_sums_are_exact(dtype):
    cells = labelled(sparse.csr_matrix(np.full((70_001, 1), 255, dtype)), type=["T"] * 70_001)
    assert scsig.pp.pseudobulk(cells, "type").X[0, 0] == 255 * 70_001 > 2**24


def test_only_constant_columns_are_kept(reload):
    cells = make_cells(3000)
    obs = cells.obs
    obs["age"] = (10 * obs["donor"]).where(obs["donor"] > 1)
    obs["treated"] = (obs["donor"] > 2).astype("boolean").where(obs["donor"] > 1)
    obs["site"] = obs["study"].str.upper().where(obs["donor"] > 1)
    obs["varies_late"] = [0] * 2999 + [1]
    obs["partly_missing"] = pd.array([1] * 2999 + [None], dtype="Int64")
    obs["partly_named"] = pd.array(["a"] * 2999 + [None], dtype="string")
    obs["arrays"] = [np.ones(2)] * 3000
    obs["size_factor"] = 1.0
    samples = reload(scsig.pp.pseudobulk(cells, "cell_type", **KEYS))
    assert list(samples.obs) == ["study", "donor", "cell_type", "age", "treated", "site", "n_cells"]
    assert samples.obs.loc["y|3|B", ["age", "treated", "site"]].tolist() == [30, True, "Y"]


def test_a_pseudobulk_of_a_pseudobulk_still_counts_cells():
    cells = make_cells()
    twice = scsig.pp.pseudobulk(scsig.pp.pseudobulk(cells, "cell_type", **KEYS), "cell_type")
    assert twice.obs["n_cells"].to_dict() == cells.obs["cell_type"].value_counts().to_dict()


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("spoil", "seen"),
    [(np.log1p, "log-normalised"), (lambda x: x - 1, "negative"), (lambda x: np.where(x > 3, np.inf, x), "infinite")],
)
def test_wrong_scale_names_the_layer_with_counts(store, spoil, seen):
    cells = make_cells()
    cells.layers["raw"], cells.X = cells.X, store(spoil(cells.X))
    with pytest.raises(ValueError, match=f"{seen}.*layer='raw'"):
        scsig.pp.pseudobulk(cells, "cell_type")


def test_a_study_on_the_log_scale_does_not_hide_among_counts():
    cells = make_cells()
    cells.X = np.where((cells.obs["study"] == "y").to_numpy()[:, None], np.log1p(cells.X), cells.X * 50)
    with pytest.raises(ValueError, match=r"'y'.*log-normalised"):
        scsig.pp.pseudobulk(cells, "cell_type", **KEYS)


def test_estimated_counts_and_nan_pass():
    cells = labelled(np.array([[0.5, np.nan], [100.25, 3]]), type=["T", "T"])
    np.testing.assert_array_equal(scsig.pp.pseudobulk(cells, "type").X, [[100.75, np.nan]])


def test_bad_requests(monkeypatch):
    cells = make_cells()
    with pytest.raises(KeyError, match="Did you mean 'cell_type'"):
        scsig.pp.pseudobulk(cells, "celltype")
    with pytest.raises(ValueError, match="nothing to group by"):
        scsig.pp.pseudobulk(cells, None)
    with pytest.raises(ValueError, match="empty"):
        scsig.pp.pseudobulk(cells[:0], "cell_type")
    with pytest.raises(ValueError, match="Every cell lacks"):
        scsig.pp.pseudobulk(labelled(np.eye(2), type=[None, None]), "type")
    monkeypatch.setattr("scsig._data.limits.available_memory", lambda: 100)
    with pytest.raises(MemoryError, match="3 rows × 40 genes"):
        scsig.pp.pseudobulk(cells, "cell_type")


@pytest.mark.parametrize("backed", [False, True])
def test_labels_on_the_container_of_cite_seq(mudata, tmp_path, backed):
    cells = make_cells()
    protein = ad.AnnData(np.ones((300, 1)), cells.obs[[]], pd.DataFrame(index=["CD3"]))
    rna = ad.AnnData(sparse.csr_matrix(cells.X), cells.obs[[]], cells.var)[:20:-1].copy()
    both = mudata.MuData({"protein": protein, "rna": rna})
    both.obs = both.obs.join(cells.obs.assign(age=cells.obs["donor"] * 10))
    both.write(tmp_path / "both.h5mu")
    samples = scsig.pp.pseudobulk(mudata.read_h5mu(tmp_path / "both.h5mu", backed), "cell_type", **KEYS, modality="rna")
    np.testing.assert_array_equal(samples.X, by_pandas(cells[21:]))
    assert samples.obs.loc["x|2|B", "age"] == 20


def test_real_cells_match_scanpy(real):
    import scanpy as sc

    cells = real("cells/kang")
    expected = sc.get.aggregate(cells, ["donor", "cell_type"], "sum").layers["sum"]
    np.testing.assert_array_equal(scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor").X, expected)
