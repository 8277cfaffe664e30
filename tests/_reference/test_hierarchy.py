"""Trees of cell types, and fits over them."""

import numpy as np
import pandas as pd
import pytest
import yaml

import scsig
from scsig._data.source import Source
from scsig._reference.hierarchy import resolve_hierarchy
from scsig._reference.reference import load_reference

TREE = {"Lymphoid": ["B", "NK", "T"], "Myeloid": ["Dendritic", "Monocyte"]}


@pytest.fixture
def samples():
    return scsig.datasets.catalogue(n_genes=100, n_samples=48, n_studies=4)


def test_the_three_forms_give_one_tree(samples, tmp_path):
    path = tmp_path / "tree.yaml"
    path.write_text(yaml.safe_dump({"name": "Blood"} | {top: {leaf: [] for leaf in TREE[top]} for top in TREE}))
    for spec in (TREE, path, str(path), ["lineage", "cell_type"]):
        assert resolve_hierarchy(spec, Source(samples)).lineages(samples.obs["cell_type"]) == TREE


def test_the_catalogues_tree_is_read(samples, data_dir):
    tree = resolve_hierarchy(data_dir / "files" / "hbcc_tree.yaml", Source(samples))
    assert tree.path("nk_cd56dim") == ["immune_cell", "natural_killer", "nk_cd56dim"]
    assert tree.path("epithelial") == ["epithelial"]


def test_each_node_gets_the_posterior_of_its_samples(samples):
    scsig.tl.fit_multilevel(samples, hierarchy=TREE)
    for key in ("cell_type", "lineage"):
        flat = scsig.tl.fit_multilevel(samples, cell_type_key=key, copy=True).varm["multilevel_mean"]
        pd.testing.assert_frame_equal(samples.varm["multilevel_mean"][flat.columns], flat)
    reference = load_reference(Source(samples))
    assert (list(reference.cell_types), reference.lineages) == (["B", "Dendritic", "Monocyte", "NK", "T"], TREE)


@pytest.mark.parametrize("by_columns", [True, False])
def test_samples_labelled_at_an_inner_node_count_there_alone(samples, by_columns):
    scsig.pp.size_factors(samples)
    full = scsig.tl.fit_multilevel(samples, hierarchy=TREE, copy=True).varm["multilevel_mean"]
    coarse = (samples.obs["study"] != samples.obs["study"].iloc[-1]).to_numpy() & (samples.obs["cell_type"] != "B")
    coarse &= np.arange(samples.n_obs) % 2 == 0
    fine = scsig.tl.fit_multilevel(samples[~coarse].copy(), copy=True).varm["multilevel_mean"]
    labels = samples.obs["cell_type"].astype(object)
    samples.obs["cell_type"] = labels.mask(coarse, None if by_columns else samples.obs["lineage"].astype(object))
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"] if by_columns else TREE)
    pd.testing.assert_frame_equal(samples.varm["multilevel_mean"], fine.join(full[list(TREE)]))
    scsig.tl.adjust(samples)
    assert np.isfinite(samples.layers["adjusted"][coarse]).mean() > 0.9


def test_leaves_of_one_study_still_cancel_its_effect(samples):
    first = samples.obs["study"] == samples.obs["study"].iloc[0]
    scsig.pp.size_factors(samples)
    alone = load_reference(Source(scsig.tl.fit_multilevel(samples[first].copy(), copy=True)))
    samples = samples[first | samples.obs["lineage"].isin(samples.obs["lineage"][first])].copy()
    samples.obs["cell_type"] = samples.obs["cell_type"].where(first)
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    np.testing.assert_allclose(load_reference(Source(samples)).contrast_sd(0, 1), alone.contrast_sd(0, 1), rtol=1e-4)


def test_markers_among_siblings_ignore_other_lineages(samples):
    scsig.tl.fit_multilevel(samples, hierarchy=TREE)
    scsig.tl.rank_markers(samples, siblings=True)
    mean, ratio = samples.varm["multilevel_mean"].astype(float) / np.log(2), samples.varm["second_fold_change"]
    np.testing.assert_allclose(ratio["Monocyte"], mean["Monocyte"] - mean["Dendritic"])
    np.testing.assert_allclose(ratio["Myeloid"], mean["Myeloid"] - mean["Lymphoid"])
    assert set(scsig.get.markers(samples, "B")["runner_up"]) == {"NK", "T"}


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ({"Lymphoid": ["B"], "Myeloid": ["B"]}, ValueError, "under both"),
        ({"Lymphoid": {"B": ["Lymphoid"]}}, ValueError, "above and below"),
        ({"Plant": ["Root", "Leaf"]}, ValueError, "none of the cell types"),
        ("lineage", FileNotFoundError, "as a list"),
        (["lineages", "cell_type"], KeyError, "Did you mean"),
        (3, TypeError, "nested mapping"),
    ],
)
def test_a_bad_tree_is_refused(samples, spec, error, message):
    with pytest.raises(error, match=message):
        scsig.tl.fit_multilevel(samples, hierarchy=spec)


def test_a_misspelt_leaf_is_reported(samples):
    with pytest.warns(UserWarning, match="lacks 'NK'.*no data for 'Nk'"):
        scsig.tl.fit_multilevel(samples, hierarchy=TREE | {"Lymphoid": ["B", "Nk", "T"]})
