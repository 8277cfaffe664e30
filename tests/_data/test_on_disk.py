"""Backed and lazily read objects, and subsets of them, give what the same object in memory gives."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import scsig

CALLS = {
    "fit_multilevel": lambda data, _, **options: scsig.tl.fit_multilevel(data, **options),
    "adjust": lambda data, _, **options: scsig.tl.adjust(data, rng=1, **options),
    "rank_markers": lambda data, _, **options: scsig.tl.rank_markers(data, level=0.6, **options),
    "blade": lambda data, reference, **options: scsig.tl.blade(data, reference, purify="cohort", **options),
    "annotate": lambda data, reference, **options: scsig.tl.annotate(data, reference, **options),
}


@pytest.fixture
def backed(read_back):
    return read_back("backed")


def assert_same_results(found, expected):
    for kind in ("obs", "var", "obsm", "varm", "layers"):
        ours, theirs = getattr(found, kind), getattr(expected, kind)
        assert set(ours) == set(theirs)
        for name in theirs:
            pd.testing.assert_frame_equal(*(pd.DataFrame(np.asarray(slots[name])) for slots in (ours, theirs)))


@pytest.mark.parametrize("call", CALLS)
def test_a_lazily_read_result_is_replaced(reference, read_back, call):
    lazy = read_back("lazy")
    CALLS[call](lazy, reference)
    assert_same_results(lazy.to_memory(), CALLS[call](reference, reference, copy=True))


@pytest.mark.parametrize("call", CALLS)
def test_a_backed_mudata_is_copied(reference, mudata, call, tmp_path):
    protein = ad.AnnData(np.ones((18, 1)), obs=reference.obs[[]], var={"var_names": ["protein"]})
    both = mudata.MuData({"rna": reference.copy(), "protein": protein})
    both.obs["ward"], both.obsm["map"], both.uns["note"] = np.arange(18), np.eye(18), "kept"
    both.write(tmp_path / "both.h5mu")
    copied = CALLS[call](mudata.read_h5mu(tmp_path / "both.h5mu", backed="r"), reference, modality="rna", copy=True)
    assert_same_results(copied["rna"], CALLS[call](reference, reference, copy=True))
    assert (list(copied.obs["ward"]), copied.obsm["map"].trace(), copied.uns["note"]) == (list(range(18)), 18, "kept")
    assert copied["protein"].X.sum() == 18
    copied.write(tmp_path / "copied.h5mu")


@pytest.mark.parametrize("part", [np.s_[2:, :], np.s_[np.arange(18) % 5 > 0, :], np.s_[:, np.arange(150) % 5 > 0]])
def test_redundant_samples_are_dropped_from_a_backed_subset(reference, backed, part):
    found, expected = (scsig.pp.drop_redundant_samples(data[part], max_correlation=0.5) for data in (backed, reference))
    assert found.n_obs < reference[part].n_obs
    pd.testing.assert_frame_equal(found.to_df(), expected.to_df())


def test_cells_are_mixed_from_a_backed_subset(tmp_path):
    cells = scsig.datasets.atlas(n_genes=100, n_studies=2)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    found, expected = (scsig.datasets.mix_cells(data[50:], "cell_type", n_samples=3) for data in (backed, cells))
    np.testing.assert_array_equal(found.X, expected.X)


PLOTS = {
    "violin": lambda data: scsig.pl.violin(data, data.var_names[20], show=False),
    "purified": lambda data: scsig.pl.purified(data, data.var_names[20], show=False),
    **{
        name: lambda data, name=name: getattr(scsig.pl, name)(data, show=False)
        for name in [
            "adjustment",
            "fit_diagnostics",
            "fractions",
            "marker_dotplot",
            "marker_heatmap",
            "pca",
            "variability",
        ]
    },
}


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize("part", [np.s_[np.arange(18), :], np.s_[:, np.arange(150) % 7 > 0]])
def test_a_backed_subset_is_drawn_as_in_memory(reference, backed, plot, part):
    def pixels(data):
        PLOTS[plot](data[part])
        plt.gcf().canvas.draw()
        drawn = np.array(plt.gcf().canvas.buffer_rgba())
        plt.close("all")
        return drawn

    np.testing.assert_array_equal(pixels(backed), pixels(reference))
