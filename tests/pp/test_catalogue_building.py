import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig

NAN = np.nan
STORES = [np.asarray, sparse.csr_matrix, sparse.csc_array]


def table(values, genes, store=np.asarray, **obs):
    values = np.array(values, dtype=np.float32)
    names = [f"row{i}" for i in range(len(values))]
    return ad.AnnData(store(values), pd.DataFrame(obs, index=names), pd.DataFrame(index=list(genes)))


def two_studies(store=sparse.csr_matrix):
    return {
        "a/1": table([[1, 0, 2], [3, 0, 4]], "xyz", store, cell_type=["T", "T"], sorted=[True, False]),
        "b": table([[9, 5]], "yx", store, cell_type=["T"], note=["late"]),
    }


def sums(adata, **options):
    return scsig.pp.pseudobulk(adata, "cell_type", **options).X


@pytest.mark.parametrize("store", STORES)
def test_unmeasured_stays_distinct_from_zero_through_saving(store, reload, contain):
    studies = {name: contain(study) for name, study in two_studies(store).items()}
    joined = reload(scsig.pp.concat_studies({name: data for name, (data, _) in studies.items()}, **studies["b"][1]))
    assert joined.obs_names.is_unique
    assert list(joined.obs["study"]) == ["a/1", "a/1", "b"]
    samples = reload(scsig.pp.pseudobulk(joined, "cell_type"))
    np.testing.assert_array_equal(samples.X, [[4, 0, 6], [5, 9, NAN]])
    assert samples.uns["pseudobulk"]["study_key"] == "study"


def test_studies_may_be_renamed_swapped_merged_and_subset():
    joined = scsig.pp.concat_studies(two_studies())
    np.testing.assert_array_equal(sums(joined[2:, ::-1]), [[NAN, 9, 5]])
    for names, expected in [
        (["p", "p", "q"], [[4, 0, 6], [5, 9, NAN]]),
        (["b", "b", "a/1"], [[5, 9, NAN], [4, 0, 6]]),
        (["b", "b", "b"], [[9, 9, NAN]]),
    ]:
        joined.obs["study"] = names
        np.testing.assert_array_equal(sums(joined), expected)
    del joined.obs["study"]
    np.testing.assert_array_equal(sums(joined), [[4, 0, 6], [5, 9, NAN]])


@pytest.mark.parametrize(("names", "cause"), [(["p", "p", "q"], "renamed"), (["b", "b", "a/1"], "did not measure")])
def test_a_record_that_no_longer_fits_is_an_error(names, cause):
    joined = scsig.pp.concat_studies(two_studies())
    del joined.obs["measured_as"]
    joined.obs["study"] = names
    with pytest.raises(ValueError, match=cause):
        sums(joined)


def test_joining_joined_studies_and_pseudobulks():
    third = table([[7, 8]], "zw", cell_type=["T"])
    expected = [[4, 0, 6, NAN], [5, 9, NAN, NAN], [NAN, NAN, 7, 8]]
    nested = scsig.pp.concat_studies({"first": scsig.pp.concat_studies(two_studies()), "third": third})
    assert list(nested.obs["study"].unique()) == ["first:a/1", "first:b", "third"]
    np.testing.assert_array_equal(sums(nested), expected)
    each = {name: scsig.pp.pseudobulk(one, "cell_type") for name, one in (two_studies() | {"c": third}).items()}
    joined = scsig.pp.concat_studies(each)
    np.testing.assert_array_equal(joined.X, expected)
    assert (joined.uns["pseudobulk"]["cell_type_key"], joined.uns["pseudobulk"]["study_key"]) == ("cell_type", "study")


def test_concat_matches_versions_sums_repeats_and_leaves_its_inputs():
    with pytest.warns(UserWarning, match="not unique"):
        first = table([[1, 2, 4]], ["ENSG00000000003.14", "x", "x"])
    second = table([[8]], ["ENSG00000000003.15"])
    second.var["symbol"] = "TSPAN6"
    with pytest.warns(UserWarning, match="summed.*'x'"):
        joined = scsig.pp.concat_studies({"first": first, "second": second})
    np.testing.assert_array_equal(joined.X, [[1, 6], [8, NAN]])
    assert joined.var.loc["ENSG00000000003", "symbol"] == "TSPAN6"
    assert first.obs.columns.empty


def test_concat_refuses_other_identifiers_and_scales():
    with pytest.raises(ValueError, match=r"'mouse'.*'Cd3e'.*only 0 genes.*'CD3E'.*harmonize_genes"):
        scsig.pp.concat_studies({"human": table([[1]], ["CD3E"]), "mouse": table([[1]], ["Cd3e"])})
    with pytest.raises(ValueError, match=r"'logs'.*log-normalised"):
        scsig.pp.concat_studies({"counts": table([[100]], "x"), "logs": table([[1.5]], "x")})
    with pytest.raises(TypeError, match="by name"):
        scsig.pp.concat_studies([table([[1]], "x")])


def joined_by_anndata(types_of_studies, lacking):
    """Gene 0 marks T, 1 marks B, 2 marks NK; the others are everywhere. The last study lacks some."""
    random, studies = np.random.default_rng(0), {}
    for number, types in enumerate(types_of_studies):
        labels = np.repeat(types, 50)
        rate = np.full((len(labels), 200), 2.0)
        rate[:, :3] *= labels[:, None] == ["T", "B", "NK"]
        studies[f"s{number}"] = table(random.poisson(rate), map(str, range(200)), sparse.csr_matrix, cell_type=labels)
    studies[f"s{number}"] = studies[f"s{number}"][:, np.setdiff1d(range(200), lacking)]
    joined = ad.concat(studies, join="outer", label="study", index_unique="-")
    return joined[:, list(map(str, range(200)))].copy()


@pytest.mark.parametrize(
    ("types", "lacking"),
    [
        ([["T", "B"], ["T", "NK"]], [0, 7]),
        ([["T", "B", "NK"], ["Monocyte"]], [7]),
        ([["T"], ["Monocyte"]], [0, *range(20, 200)]),
    ],
    ids=["shared type", "ubiquitous gene", "targeted panel"],
)
@pytest.mark.parametrize("then_ours", [False, True])
def test_zeros_from_a_foreign_join_become_nan_and_true_zeros_stay(types, lacking, then_ours):
    joined = joined_by_anndata(types, lacking)
    joined = scsig.pp.concat_studies({"all": joined}) if then_ours else joined
    with pytest.warns(UserWarning, match="no count in a whole study"):
        samples = scsig.pp.pseudobulk(joined, "cell_type", study_key="study")
    expected = np.zeros(samples.shape, dtype=bool)
    expected[-len(types[-1]) :, lacking] = True
    np.testing.assert_array_equal(np.isnan(samples.X), expected)
    assert not np.isnan(sums(joined, study_key="study", infer_unmeasured=False)).any()


@pytest.mark.parametrize("types", [[["T"], ["B"]], [["T", "B"], ["NK"]], [["T", "B"], ["T"], ["NK", "B"]]])
def test_specific_genes_keep_their_zeros(types):
    assert not np.isnan(sums(joined_by_anndata(types, []), study_key="study")).any()


def test_inference_recovers_the_record_of_a_simulated_atlas():
    atlas = scsig.datasets.atlas()
    truth = np.isnan(sums(atlas))
    del atlas.varm["measured"]
    with pytest.warns(UserWarning, match="whole study"):
        inferred = np.isnan(sums(atlas, study_key="study"))
    assert inferred[truth].mean() > 0.9
    assert inferred[~truth].mean() < 0.005


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("given_as", ["column", "dict", "table"])
def test_genes_are_renamed_summed_and_reported(store, given_as, contain, reload):
    adata = table([[1, 2, 4, 8, 16]], ["ENSG00000000003.7", "b", "c", "d", "e"], store)
    adata.layers["small"] = store(np.full((1, 5), 200, dtype=np.uint8))
    adata.layers["logs"] = store(np.array([[0.5, 1.5, 2.5, 3.5, 4.5]]))
    adata.var["symbol"] = ["TSPAN6", "NA", None, "TSPAN6", " "]
    pairs = [("ENSG00000000003", "TSPAN6"), ("b", "NA"), ("d", "TSPAN6"), ("e", "")]
    mapping = {"column": "symbol", "dict": dict(pairs), "table": pd.DataFrame([*pairs, ("b", "second")])}[given_as]
    data, where = contain(adata)
    with pytest.warns(UserWarning, match="2 have no name.*2 share a name"):
        result = reload(scsig.pp.harmonize_genes(data, mapping, **where))
    assert result.to_df().iloc[0].to_dict() == {"TSPAN6": 9, "NA": 2}
    assert result.to_df("small").iloc[0].tolist() == [400, 200]
    assert result.to_df("logs").iloc[0].tolist() == [3.5, 1.5]
    assert list(result.uns["harmonize_genes"]["dropped"]) == ["c", "e"]
    assert list(result.uns["harmonize_genes"]["merged"]["original"]) == ["ENSG00000000003.7", "d"]


@pytest.mark.filterwarnings("ignore:Of 3 genes")
@pytest.mark.parametrize("store", STORES)
def test_merged_genes_are_measured_where_any_part_is(store):
    joined = scsig.pp.concat_studies(two_studies(store))
    np.testing.assert_array_equal(sums(scsig.pp.harmonize_genes(joined, {"z": "x"})), [[10], [5]])
    np.testing.assert_array_equal(sums(scsig.pp.harmonize_genes(joined, {"y": "x", "z": "w"})), [[4, 6], [14, NAN]])


def test_entrez_ids_dates_and_a_mapping_of_other_genes(reload):
    mapping = pd.DataFrame({"entrez": [916, NAN], "symbol": ["CD3E", "other"]})
    assert list(reload(scsig.pp.harmonize_genes(table([[1]], ["916"]), mapping)).var_names) == ["CD3E"]
    with pytest.warns(UserWarning, match="dates: '1-Mar'"):
        scsig.pp.harmonize_genes(table([[1]], ["1-Mar"]))
    with pytest.raises(ValueError, match=r"'916'.*none of the genes.*'Cd3e'"):
        scsig.pp.harmonize_genes(table([[1]], ["Cd3e"]), mapping)


def test_real_counter_output_maps_to_symbols(data_dir):
    counts = scsig.io.read_counts(data_dir / "files" / "rsem.genes.results.gz")
    with pytest.warns(UserWarning, match="share a name"):
        named = scsig.pp.harmonize_genes(counts, pd.read_table(data_dir / "annotation" / "ensembl_to_symbol.tsv.gz"))
    assert named[0, "SCYL3"].layers["tpm"].item() == 20.62
    assert named.X.sum() + counts[:, named.uns["harmonize_genes"]["dropped"]].X.sum() == pytest.approx(counts.X.sum())


def test_cell_types_are_renamed_merged_and_removed(contain, reload):
    adata = table(np.ones((5, 1)), "x", cell_type=["CD4 ", "CD8", "doublet", "B", None])
    data, where = contain(adata)
    with pytest.warns(UserWarning, match="keep their names: 'B'"):
        scsig.pp.harmonize_cell_types(data, {"CD4": "T/NK", "CD8": "T/NK", "doublet": None}, **where)
    scsig.pp.harmonize_cell_types(data, pd.DataFrame([("T/NK", "T"), ("B", "B")]), **where)
    obs = reload(adata).obs
    assert list(obs["cell_type"].astype(object).fillna("-")) == ["T", "T", "-", "B", "-"]
    assert list(obs["cell_type_original"][:3]) == ["CD4 ", "CD8", "doublet"]


@pytest.mark.parametrize(
    ("mapping", "cause"), [({"x": "y"}, "none of the"), (pd.DataFrame([("T", "a"), ("T", "b")]), "more than one")]
)
def test_a_bad_mapping_of_types_changes_nothing(mapping, cause):
    adata = table([[1]], "x", cell_type=["T"])
    with pytest.raises(ValueError, match=cause):
        scsig.pp.harmonize_cell_types(adata, mapping)
    assert adata.obs.to_dict("list") == {"cell_type": ["T"]}


def test_redundant_samples_are_dropped_within_a_study_only(contain, reload):
    random = np.random.default_rng(0)
    profiles = random.lognormal(6, 1, 3000) * random.lognormal(0, 0.7, (3, 3000))
    counts = random.poisson(profiles[[0, 1, 2, 0, 0, 0, 1]] * np.array([1, 1, 1, 3, 2, 1, 0.9])[:, None]).astype(float)
    counts[2, :500] = NAN
    adata = table(counts, map(str, range(3000)), study=list("aaaaaba"), cell_type=list("TTTTTTB"))
    for order in (slice(None), slice(None, None, -1)):
        data, where = contain(adata[order, order].copy())
        kept = reload(scsig.pp.drop_redundant_samples(data, **where))
        assert sorted(kept.obs_names) == ["row1", "row2", "row3", "row5", "row6"]
        dropped = kept.uns["redundant_samples"]["dropped"]
        assert dict(zip(dropped["sample"], dropped["redundant_with"], strict=True)) == {"row0": "row3", "row4": "row3"}
    assert reload(scsig.pp.drop_redundant_samples(kept)).n_obs == 5
