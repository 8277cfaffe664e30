"""`get.compact_reference`."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scsig
from scsig._data.source import Source
from scsig._reference.reference import load_reference

WORLD = {"n_genes": 300, "n_types": 4}


@pytest.fixture(scope="module", params=[1, 3], ids=["one study", "three studies"])
def cells(request):
    cells = scsig.datasets.atlas(n_studies=request.param, cells_per_donor=100, **WORLD)
    cells.obs["cell_type"] = cells.obs["cell_type"].cat.rename_categories({"T": "T/NK"})
    return cells


@pytest.fixture(scope="module")
def whole(cells):
    samples = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    scsig.tl.rank_markers(samples)
    scsig.tl.rank_markers(samples, siblings=True, level=0.9, key_added="among_siblings")
    return samples


def test_markers_labels_and_fractions_are_the_same(cells, whole, reload):
    compact = reload(scsig.get.compact_reference(whole))
    assert compact.X is None
    for key in ("rank_markers", "among_siblings"):
        pd.testing.assert_frame_equal(scsig.get.markers(compact, key=key), scsig.get.markers(whole, key=key))
    results = []
    for reference in (whole, compact):
        bulk = scsig.tl.blade(scsig.datasets.cohort(n_samples=4, **WORLD), reference, copy=True)
        labelled = scsig.tl.annotate(cells[:200], reference, copy=True)
        contrast = scsig.get.contrast(reference, "Myeloid", "B")
        results.append([scsig.get.fractions(bulk), *scsig.get.fraction_intervals(bulk), labelled.obs, contrast])
    assert results[1][0].attrs["kind"] == "cells"
    for of_whole, of_compact in zip(*results, strict=True):
        pd.testing.assert_frame_equal(of_compact, of_whole)


def test_it_can_be_ranked_subset_and_compacted_again(whole):
    compact = scsig.get.compact_reference(scsig.get.compact_reference(whole))
    genes = whole.var_names[[200, 5, 17]]
    found = scsig.get.posterior(compact[:, genes])
    pd.testing.assert_frame_equal(found, scsig.get.posterior(whole, genes)[found.columns])
    scsig.tl.rank_markers(compact)
    pd.testing.assert_frame_equal(compact.varm["rank_markers_score"], whole.varm["rank_markers_score"])
    with pytest.raises(ValueError, match="compact"):
        scsig.tl.adjust(compact)
    with pytest.raises(ValueError, match="compact"):
        scsig.tl.fit_multilevel(compact)


def test_a_fit_under_another_key_moves_to_the_default(whole, contain):
    samples = whole.copy()
    scsig.tl.fit_multilevel(samples, study_correlation=0.2, key_added="other")
    data, where = contain(samples)
    compact = scsig.get.compact_reference(data, key="other", **where)
    np.testing.assert_array_equal(scsig.get.posterior(compact)["sd"], scsig.get.posterior(samples, key="other")["sd"])
    assert "rank_markers" not in compact.uns


def test_six_types_of_20000_genes_take_under_2_mb(tmp_path):
    samples = scsig.datasets.catalogue(n_genes=20_000, n_types=6, n_samples=24, n_studies=3, types_per_study=5)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.rank_markers(samples)
    scsig.get.compact_reference(samples).write_h5ad(tmp_path / "compact.h5ad", compression="gzip")
    assert (tmp_path / "compact.h5ad").stat().st_size < 2e6


def test_states_and_gene_ids_are_kept(reload):
    samples = scsig.datasets.catalogue(n_samples=12, n_studies=1, types_per_study=4, **WORLD)
    samples.var["gene_ids"] = [f"ENSG{number}" for number in range(samples.n_vars)]
    reference = scsig.pp.reference_from_profiles(samples)
    whole, compact = (
        load_reference(Source(one)) for one in (reference, reload(scsig.get.compact_reference(reference)))
    )
    np.testing.assert_array_equal(compact.states.expression, whole.states.expression)
    assert list(compact.of_genes([12, 3]).gene_ids) == ["ENSG12", "ENSG3"]
    assert load_reference(Source(scsig.get.compact_reference(reference, states=False))).states is None


def test_measured_rna_per_cell_and_credits_are_kept():
    whole = scsig.datasets.reference("blood")
    compact = scsig.get.compact_reference(whole)
    columns = ["rna_per_cell", "rna_per_cell_sd"]
    pd.testing.assert_frame_equal(compact.obs[columns], whole.obs[columns], check_dtype=False, check_index_type=False)
    assert compact.uns["name"] == whole.uns["name"]


def test_moments_can_be_compacted():
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    reference = scsig.pp.reference_from_moments(log_mean, log_sd)
    first, second = (
        scsig.tl.blade(bulk, one, copy=True) for one in (reference, scsig.get.compact_reference(reference))
    )
    np.testing.assert_allclose(scsig.get.fractions(second), scsig.get.fractions(first), atol=1e-4)


def test_an_unfitted_object_is_refused():
    with pytest.raises(KeyError, match="fit_multilevel"):
        scsig.get.compact_reference(ad.AnnData(np.ones((2, 2))))
