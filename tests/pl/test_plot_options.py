"""A plot's options change what is drawn, and each type is drawn under its own name."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import scsig
from scsig import get, pl

WORLD = {"n_genes": 150, "n_types": 3}
DESIGN = {"design": "~ group", "contrast": ("group", "case", "control")}
BY_TYPE = {"B": "#010203", "Monocyte": "#040506", "T": "#070809"}
BY_GROUP = {"control": "#0a0b0c", "case": "#0d0e0f"}
BY_STUDY = {"study_1": "#101112", "study_2": "#131415"}


@pytest.fixture(scope="module")
def reference():
    samples = scsig.datasets.catalogue(n_samples=18, n_studies=2, missing=0, **WORLD)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.adjust(samples, method="subtract")
    scsig.tl.rank_markers(samples)
    return samples


@pytest.fixture(scope="module")
def bulk(reference):
    cohort = scsig.datasets.cohort(n_samples=40, **WORLD)
    scsig.tl.blade(cohort, reference, rna_per_cell={"B": 1, "Monocyte": 3, "T": 1})
    scsig.tl.differential_abundance(cohort, **DESIGN)
    scsig.tl.differential_expression(cohort, **DESIGN)
    return cohort


def colours_drawn(ax):
    faces = [colour for marks in ax.collections for colour in marks.get_facecolor()]
    return {to_hex(colour) for colour in [*faces, *(line.get_color() for line in ax.lines)]}


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def dots_by_row(ax):
    """Return the values of the dots in each named row, sorted."""
    x, y = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"]).T
    return {name.split("\n")[0].split(" ")[0]: np.sort(x[np.rint(y) == row]) for row, name in enumerate(row_names(ax))}


def test_a_palette_colours_every_plot_of_a_cohort(bulk):
    for plot, options, palette in [
        (pl.fractions, {}, BY_TYPE),
        (pl.estimated_vs_measured, {"measured": bulk.obsm["true_fractions"]}, BY_TYPE),
        (pl.fraction_intervals, {"color": "group"}, BY_GROUP),
        (pl.deconvolution_diagnostics, {"color": "group"}, BY_GROUP),
        (pl.fractions_by_group, {"groupby": "group"}, BY_GROUP),
        (pl.purified, {"gene": bulk.var_names[0], "groupby": "group"}, BY_GROUP),
    ]:
        assert set(palette.values()) <= colours_drawn(plot(bulk, **options, palette=palette, show=False)), plot


def test_a_palette_colours_every_plot_of_a_reference(reference):
    for plot, options in [(pl.fit_diagnostics, {}), (pl.pca, {}), (pl.violin, {"gene": reference.var_names[0]})]:
        ax = plot(reference, **options, color="study", palette=BY_STUDY, show=False)
        assert set(BY_STUDY.values()) <= colours_drawn(ax), plot


def test_the_heatmap_takes_a_colour_map_and_the_violins_need_not_list_the_studies(reference):
    ax = pl.marker_heatmap(reference, cmap="magma", show=False)
    assert "magma" in {marks.get_cmap().name for marks in [*ax.images, *ax.collections]}
    for legend in (True, False):
        entries = pl.violin(reference, reference.var_names[0], legend=legend, show=False).get_legend().get_texts()
        assert ("study_1" in [entry.get_text() for entry in entries]) == legend


@pytest.mark.parametrize("plot", [pl.fractions_by_group, pl.differential_abundance, pl.differential_expression])
def test_plots_of_groups_keep_to_the_axes_they_are_given(bulk, plot):
    figure, ax = plt.subplots()
    assert plot(bulk, *["group"] * (plot is pl.fractions_by_group), ax=ax) is ax
    assert ax.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("kind", ["cells", "rna"])
def test_fractions_are_drawn_in_the_kind_that_is_asked_for(bulk, kind):
    table = get.fractions(bulk, kind=kind)
    for name, dots in dots_by_row(pl.fraction_intervals(bulk, kind=kind, show=False)).items():
        np.testing.assert_allclose(dots, np.sort(table[name]))
    lowest_band = pl.fractions(bulk, kind=kind, unexplained=False, show=False).collections[0]
    np.testing.assert_allclose(np.unique(lowest_band.get_paths()[0].vertices[:, 1])[1:], np.sort(table.iloc[:, 0]))


def test_fractions_by_group_are_drawn_in_their_types_rows(bulk):
    for name, dots in dots_by_row(pl.fractions_by_group(bulk, "group", show=False)).items():
        np.testing.assert_allclose(dots, np.sort(get.fractions(bulk)[name]))


def test_unexplained_content_is_drawn_unless_declined(bulk):
    bulk = bulk.copy()
    bulk.obs["blade_unexplained"] = 0.3
    for unexplained in (True, False):
        legend = pl.fractions(bulk, unexplained=unexplained, show=False).get_legend()
        assert ("unexplained" in [text.get_text() for text in legend.get_texts()]) == unexplained


def test_the_q_value_decides_what_is_marked(bulk):
    qvalues = get.differential_abundance(bulk)["qvalue"].to_numpy()
    for threshold in (qvalues.min(), 1.01):
        ax = pl.differential_abundance(bulk, qvalue=threshold, show=False)
        called = to_hex(ax.get_legend().legend_handles[0].get_color())
        assert [to_hex(colour) == called for colour in ax.collections[1].get_facecolor()] == list(qvalues < threshold)
    for threshold, n_dots in [(0, 0), (1.01, 4 * (3 + 1))]:
        ax = pl.differential_expression(bulk, n=4, qvalue=threshold, show=False)
        assert (len(row_names(ax)), len(ax.collections[0].get_offsets())) == (4, n_dots)


def test_the_planted_change_is_drawn_in_the_column_of_t_cells(bulk):
    ax = pl.differential_expression(bulk, bulk.var_names[bulk.var["changed_in"] == "T"], show=False)
    of_types = ax.images[0].get_array()[:, :3].mean(axis=0)
    assert ax.get_xticklabels()[of_types.argmax()].get_text() == "T"


def test_purified_expression_is_drawn_with_the_effects_that_it_is_given(bulk):
    gene = get.differential_expression(bulk, "T")["gene"].iloc[0]
    ax = pl.purified(bulk, gene, effects="differential_expression", show=False)
    for name, dots in dots_by_row(ax).items():
        expected = get.purified(bulk, name, effects="differential_expression").to_df()[gene]
        np.testing.assert_allclose(dots, np.sort(expected), rtol=1e-5)


def test_components_come_from_the_genes_that_are_asked_for(reference):
    def places(plot, **options):
        ax = np.ravel(plot(reference, **options, show=False))[0]
        return np.abs(np.vstack([marks.get_offsets() for marks in ax.collections]))

    # Of two genes, the two components keep all the variance.
    genes = reference.var_names[:2]
    logs = np.log1p(reference.to_df()[genes].div(reference.obs["size_factor"], axis=0))
    assert (places(pl.pca, genes=genes) ** 2).mean(axis=0).sum() == pytest.approx(logs.var(ddof=0).sum(), rel=1e-3)
    for plot in (pl.pca, pl.adjustment):
        assert (places(plot, n_genes=3) ** 2).sum() < (places(plot) ** 2).sum() / 2


@pytest.mark.parametrize("kind", ["cells", "rna"])
def test_estimates_of_the_asked_kind_are_drawn_against_the_measured(bulk, kind):
    ax = pl.estimated_vs_measured(bulk, get.fractions(bulk, kind=kind), kind=kind, show=False)
    measured, estimated = np.vstack([line.get_xydata() for line in ax.lines if len(line.get_xdata()) > 2]).T
    np.testing.assert_allclose(estimated, measured)


def test_an_adjustment_has_a_row_of_panels_for_each_colouring(reference):
    assert np.size(pl.adjustment(reference, color=["lineage", "study", "cell_type"], show=False)) == 3 * 2


def test_sampler_diagnostics_keep_to_the_axes_they_are_given(reference):
    sampled, ax = reference.copy(), plt.subplot()
    for part in ("r_hat", "ess", "divergent"):
        sampled.varm[f"multilevel_{part}"] = sampled.varm["multilevel_sd"]
    assert pl.sampler_diagnostics(sampled, ax=ax) is ax
    assert ax.has_data()
