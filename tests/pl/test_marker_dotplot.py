"""The dot plot of a reference leaves unmeasured values out, where scanpy's own would count them as zeros."""

import numpy as np
import pytest

import scsig


@pytest.fixture
def reference():
    return scsig.datasets.catalogue(n_samples=36, n_studies=4, n_genes=200, n_types=3, missing=0.3)


def test_dots_describe_the_samples_that_measured_the_gene(reference):
    scsig.tl.fit_multilevel(reference)
    scsig.tl.rank_markers(reference)
    markers = scsig.get.markers(reference, n=5)
    plot = scsig.pl.marker_dotplot(reference, n=5, return_fig=True)
    plot.make_figure()
    assert [label.get_text() for label in plot.ax_dict["mainplot_ax"].get_xticklabels()] == list(markers["gene"])
    assert np.isnan(reference[:, markers["gene"]].X).any()
    for cell_type in markers["cell_type"].unique():
        own = reference[reference.obs["cell_type"] == cell_type]
        for gene in markers["gene"]:
            counts = (own.to_df()[gene] / own.obs["size_factor"]).dropna()
            assert plot.dot_size_df.loc[cell_type, gene] == pytest.approx((counts > 0).mean())
            assert plot.dot_color_df.loc[cell_type, gene] == pytest.approx(np.log1p(counts).mean(), rel=1e-5)


def test_a_marker_that_another_lineage_never_measured_is_not_drawn_as_silent(reference):
    first, second, third = reference.obs["cell_type"].cat.categories
    reference.obs["lineage"] = np.where(reference.obs["cell_type"] == third, "apart", "together")
    scsig.tl.fit_multilevel(reference, hierarchy=["lineage", "cell_type"])
    scsig.tl.rank_markers(reference, siblings=True)
    gene = scsig.get.markers(reference, n=1).set_index("cell_type")["gene"][first]
    reference.X[reference.obs["cell_type"] == third, reference.var_names.get_loc(gene)] = np.nan
    scsig.tl.fit_multilevel(reference, hierarchy=["lineage", "cell_type"])
    scsig.tl.rank_markers(reference, siblings=True)
    with pytest.warns(UserWarning, match=f"'{gene}'.* left out"):
        assert gene not in scsig.pl.marker_dotplot(reference, return_fig=True).dot_color_df
    assert gene in scsig.pl.marker_dotplot(reference, cell_types=[first, second], return_fig=True).dot_color_df
