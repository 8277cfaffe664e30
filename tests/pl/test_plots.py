import io
import pickle
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import cbook
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.colors import to_hex
from matplotlib.text import Text
from scipy import sparse, stats
from sklearn.decomposition import PCA

import scsig
from scsig import get, pl
from scsig._multilevel.principal_components import principal_components

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*(no counts|are zero on all)")

LABELS = {"B": r"$\oops$ cells", "Monocyte": "_hidden", "T": "T/NK"}
GENE = "gene_010"

REFERENCE_PLOTS = {
    "violin": {"gene": GENE},
    "overdispersion": {"genes": [GENE]},
    "variability": {},
    "pca": {},
    "adjustment": {},
    "marker_heatmap": {},
    "fit_diagnostics": {},
}
BULK_PLOTS = {
    "fractions": {"groupby": "group"},
    "fraction_intervals": {"color": "group"},
    "estimated_vs_measured": {"kind": "rna"},
    "purified": {"gene": GENE, "groupby": "group"},
    "deconvolution_diagnostics": {},
}


@pytest.fixture(scope="module")
def reference():
    samples = scsig.datasets.catalogue(n_samples=48, n_studies=4, n_genes=200, n_types=3)
    samples.obs["cell_type"] = samples.obs["cell_type"].cat.rename_categories(LABELS)
    samples.X[3] = np.nan
    samples.X[5:9, samples.var_names.get_loc(GENE)] = np.nan
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    scsig.tl.adjust(samples, method="subtract")
    scsig.tl.rank_markers(samples)
    return samples


@pytest.fixture(scope="module")
def bulk(reference):
    cohort = scsig.datasets.cohort(n_samples=10, n_genes=200, n_types=3)
    cohort.X[2] = 0
    scsig.tl.blade(cohort, reference)
    return cohort


@pytest.fixture(scope="module")
def truth(bulk):
    return bulk.obsm["true_rna_shares"].rename(columns=LABELS)


@pytest.fixture(params=[*REFERENCE_PLOTS, *BULK_PLOTS])
def case(request, reference, bulk, truth):
    """A plot's function, its data and its arguments."""
    name = request.param
    options = (REFERENCE_PLOTS | BULK_PLOTS)[name] | ({"measured": truth} if name == "estimated_vs_measured" else {})
    return getattr(pl, name), (reference if name in REFERENCE_PLOTS else bulk).copy(), options


def shown(text):
    """What the reader sees of a text, which must not be mathematics."""
    assert not cbook.is_math_text(text.get_text())
    return text.get_text().replace(r"\$", "$").replace("\n", " ")


def legend_colours(ax):
    legend = ax.get_legend()
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {shown(text): to_hex(handle.get_color()) for text, handle in entries}


def scatters(ax):
    return [collection for collection in ax.collections if isinstance(collection, PathCollection)]


def test_plot_draws_everything_inside_its_figure_and_leaves_the_data(case, contain):
    plot, adata, options = case
    data, where = contain(adata)

    def state():
        return pickle.dumps([adata.X, adata.uns, adata.obs.to_csv(), dict(adata.layers), list(adata.obsm)])

    before = state()
    figure = np.ravel(plot(data, **options, **where, show=False))[0].figure
    figure.savefig(io.BytesIO(), dpi=30)
    assert state() == before
    extent = figure.get_tightbbox()
    assert (extent.p0 >= 0).all()
    assert (extent.p1 <= figure.get_size_inches()).all()
    if plot not in (pl.overdispersion, pl.variability, pl.deconvolution_diagnostics):
        texts = "|".join(shown(text) for text in figure.findobj(Text))
        assert all(label in texts for label in LABELS.values())


def test_plot_keeps_to_the_axes_it_is_given(case):
    plot, data, options = case
    figure, axes = plt.subplots(1, 4 if plot is pl.adjustment else 1, figsize=(5, 4))
    assert np.array_equal(np.ravel(plot(data, **options, ax=axes)), np.ravel(axes))
    assert all(ax.has_data() for ax in np.ravel(axes))
    assert plt.get_fignums() == [figure.number]
    assert tuple(figure.get_size_inches()) == (5, 4)


def test_plot_of_a_missing_result_names_the_call_and_opens_no_figure(case):
    plot, data, options = case
    with pytest.raises(KeyError, match=r"Run `scsig\.tl\."):
        plot(data, **options, key="absent")
    assert not plt.get_fignums()


def test_a_new_figure_is_shown_unless_scanpy_says_otherwise(bulk, monkeypatch):
    import scanpy as sc

    calls = []
    monkeypatch.setattr(plt, "show", lambda: calls.append("show"))
    assert pl.fractions(bulk) is None
    sc.settings.autoshow = False
    try:
        assert pl.fractions(bulk) is not None
    finally:
        sc.settings.autoshow = True
    assert calls == ["show"]


def test_violin_shows_scaled_counts_and_the_posterior(reference):
    ax = pl.violin(reference, GENE, cell_types=["T/NK", "Lymphoid"], show=False)
    scaled = (reference.to_df()[GENE] / reference.obs["size_factor"]).dropna()
    x, y = scatters(ax)[0].get_offsets().T
    for row, (column, node) in enumerate([("cell_type", "T/NK"), ("lineage", "Lymphoid")]):
        expected = scaled[reference.obs[column] == node]
        np.testing.assert_allclose(np.sort(np.expm1(x[np.rint(y) == row])), np.sort(expected), rtol=1e-5)
    posterior = get.posterior(reference, GENE).set_index("cell_type").loc["T/NK"]
    thick, thin = (np.expm1(bars.get_segments()[0][:, 0]) for bars in ax.collections[-2:])
    np.testing.assert_allclose(np.log(thick), stats.norm(posterior["mean"], posterior["sd"]).interval(0.8))
    np.testing.assert_allclose(np.log(thin), posterior[["q10", "q90"]].astype(float))
    for tick in ax.get_xticklabels():
        assert float(tick.get_text().replace(",", "")) == pytest.approx(np.expm1(tick.get_position()[0]))


def test_violin_says_which_types_did_not_measure_the_gene():
    samples = scsig.datasets.catalogue(n_samples=12, n_studies=2, n_genes=50, n_types=2, missing=0)
    samples.X[samples.obs["cell_type"] == "T", 0] = np.nan
    scsig.tl.fit_multilevel(samples)
    ax = pl.violin(samples, "gene_01", cell_types=["Monocyte", "T"], show=False)
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("not measured", 1)]
    assert len(ax.collections[-1].get_segments()) == 1


def test_violin_is_the_same_from_sparse_and_backed_counts(tmp_path):
    import anndata as ad

    samples = scsig.datasets.catalogue(n_samples=12, n_studies=1, n_genes=50, n_types=2)
    samples.X[:, 9] = 0
    scsig.tl.fit_multilevel(samples)
    expected = [scatters(pl.violin(samples, gene, show=False))[0].get_offsets() for gene in ("gene_01", "gene_10")]
    assert not expected[1][:, 0].any()
    samples.X = sparse.csr_matrix(samples.X)
    samples.write_h5ad(tmp_path / "fit.h5ad")
    for data in (samples, ad.read_h5ad(tmp_path / "fit.h5ad", backed="r")):
        for gene, points in zip(("gene_01", "gene_10"), expected, strict=True):
            np.testing.assert_allclose(scatters(pl.violin(data, gene, show=False))[0].get_offsets(), points)


def test_colours_come_from_uns_in_the_order_of_the_categories(reference):
    samples = reference.copy()
    samples.obs["cell_type"] = samples.obs["cell_type"].cat.reorder_categories(["T/NK", "_hidden", LABELS["B"]])
    samples.uns["cell_type_colors"] = ["red", "#00ff00", "blue"]
    ax = pl.pca(samples, cell_types=["_hidden"], show=False)
    assert legend_colours(ax) == {"_hidden": "#00ff00"}
    assert {to_hex(colour) for colour in scatters(ax)[0].get_facecolors()} == {"#00ff00"}
    assert legend_colours(pl.pca(samples, palette={"T/NK": "black"}, show=False))["T/NK"] == "#000000"


def test_many_groups_get_distinct_colours(reference):
    samples = reference.copy()
    samples.obs["name"] = samples.obs_names
    assert len(set(legend_colours(pl.pca(samples, color="name", show=False)).values())) == samples.n_obs - 1
    assert len(pl.violin(samples, GENE, color="name", show=False).get_legend().get_texts()) == 3


def test_pca_greys_the_samples_that_did_not_measure_the_gene(reference):
    ax = pl.pca(reference, color=GENE, show=False)
    grey, coloured = scatters(ax)
    n_unmeasured = reference.to_df()[GENE].isna().sum()
    assert (len(grey.get_offsets()), len(coloured.get_offsets())) == (n_unmeasured - 1, 48 - n_unmeasured)
    assert "not placed: 1 of 48" in ax.get_title()


@pytest.mark.parametrize("shape", [(30, 80), (80, 30)])
def test_components_of_complete_data_are_scikit_learns(shape):
    values = np.random.default_rng(0).normal(size=shape) * np.linspace(1, 4, shape[1])
    theirs = PCA(2, svd_solver="full")
    ours = principal_components(values)
    np.testing.assert_allclose(np.abs(ours.scores), np.abs(theirs.fit_transform(values)), atol=1e-8)
    np.testing.assert_allclose(ours.variance_shares, theirs.explained_variance_ratio_)


def test_samples_that_lack_most_genes_keep_their_place():
    random = np.random.default_rng(0)
    values = (random.normal(size=(90, 2)) * [3, 1.5]) @ random.normal(size=(2, 400)) + random.normal(5, 1, (90, 400))
    complete = principal_components(values).scores
    values[:30, 40:] = np.nan
    scores = principal_components(values).scores
    scores *= np.sign((scores * complete).sum(axis=0))
    assert np.linalg.norm((scores - complete)[:30]) < 0.15 * np.linalg.norm(complete[:30])


def test_pca_does_not_depend_on_the_order_of_samples_or_genes(reference):
    random = np.random.default_rng(0)
    shuffled = reference[random.permutation(48), random.permutation(200)].copy()
    first, second = (scatters(pl.pca(data, n_genes=50, show=False))[0].get_offsets() for data in (reference, shuffled))
    np.testing.assert_allclose(np.sort(first, axis=0), np.sort(second, axis=0), atol=1e-2)


def test_adjustment_tightens_each_type(reference):
    def scatter_within_types(ax):
        points = scatters(ax)[0]
        table = pd.DataFrame(np.asarray(points.get_offsets()))
        return table.groupby(np.array([to_hex(colour) for colour in points.get_facecolors()])).var().sum().sum()

    before, after = pl.adjustment(reference, color="cell_type", show=False)[0]
    assert scatter_within_types(after) < 0.5 * scatter_within_types(before)


def test_variance_plots_place_genes_by_their_posterior(reference):
    posterior = get.posterior(reference, GENE).set_index("cell_type").loc[list(LABELS.values())]
    options = {"genes": [GENE], "cell_types": list(LABELS.values()), "show": False}
    marked = scatters(pl.overdispersion(reference, **options))[0].get_offsets()
    np.testing.assert_allclose(marked.T, [np.exp(posterior["mean"]), posterior["overdispersion"]])
    marked = scatters(pl.variability(reference, **options))[0].get_offsets()
    np.testing.assert_allclose(marked.T, [posterior["study_sd"], np.sqrt(np.log1p(posterior["overdispersion"]))])


def test_heatmap_holds_log2_ratios_to_the_marked_type(reference):
    ax = pl.marker_heatmap(reference, n=2, cell_types=["T/NK", "_hidden"], show=False)
    genes = [shown(text) for text in ax.get_xticklabels()]
    assert genes == [gene for name in ("T/NK", "_hidden") for gene in get.markers(reference, name, n=2)["gene"]]
    means = get.posterior(reference, genes).pivot(index="cell_type", columns="gene", values="mean")
    abundance = np.exp(means.loc[["T/NK", "_hidden"], genes])
    mesh = next(collection for collection in ax.collections if isinstance(collection, QuadMesh))
    np.testing.assert_allclose(mesh.get_array(), np.log2(abundance / abundance.max()), atol=1e-9)


def test_fit_diagnostics_name_a_mislabelled_sample_and_no_other():
    samples = scsig.datasets.catalogue(n_samples=60, n_studies=3, n_genes=200, n_types=3)
    scsig.tl.fit_multilevel(samples)
    assert not pl.fit_diagnostics(samples, show=False).texts
    wrong = samples.obs_names[samples.obs["cell_type"] == "T"][-1]
    samples.obs.loc[wrong, "cell_type"] = "Monocyte"
    scsig.tl.fit_multilevel(samples)
    assert [text.get_text() for text in pl.fit_diagnostics(samples, show=False).texts] == [wrong]


def test_sampler_diagnostics_set_divergent_estimates_apart(reference):
    samples = reference.copy()
    with pytest.raises(ValueError, match="nuts"):
        pl.sampler_diagnostics(samples)
    for part, value in {"r_hat": 1.0, "ess": 900.0, "divergent": 0.0}.items():
        samples.varm[f"multilevel_{part}"] = samples.varm["multilevel_mean"] * 0 + value
    samples.varm["multilevel_divergent"].iloc[0, 0], samples.varm["multilevel_r_hat"].iloc[0, 0] = 0.125, 1.25
    assert pl.sampler_diagnostics(samples, show=False).lines[1].get_xydata().tolist() == [[900, 1.25]]


def test_bars_stack_each_samples_fractions_by_group(bulk):
    ax = pl.fractions(bulk, groupby="group", show=False)
    names = [shown(text) for text in ax.get_xticklabels()]
    assert names == [*bulk.obs_names[::2], *bulk.obs_names[1::2]]
    table = get.fractions(bulk).loc[names]
    heights = np.linspace(0, 1, 501)
    for band, cell_type in zip(ax.collections, table.columns, strict=False):
        inside = [band.get_paths()[0].contains_points(np.c_[0 * heights + x, heights]).mean() for x in range(10)]
        np.testing.assert_allclose(inside, table[cell_type].fillna(0), atol=0.005)
    assert shown(ax.get_legend().get_texts()[-1]) == "not estimated"
    assert ax.get_ylabel() == "Fraction of cells"


@pytest.mark.parametrize("node", ["T/NK", "Lymphoid"])
def test_intervals_of_one_type_stand_beside_their_samples_names(bulk, node):
    ax = pl.fraction_intervals(bulk, cell_types=node, level=0.5, show=False)
    names = np.array([shown(text) for text in ax.get_yticklabels()])
    x, y = ax.lines[0].get_data()
    lower, upper = get.fraction_intervals(bulk, level=0.5, parents=True)
    drawn = names[y[::3].astype(int)]
    np.testing.assert_allclose([x[::3], x[1::3]], [lower.loc[drawn, node], upper.loc[drawn, node]])
    assert set(names) == set(bulk.obs_names) - {bulk.obs_names[2]}


def test_measured_fractions_are_matched_by_name(bulk, truth):
    measured = truth.iloc[:0:-1, ::-1].assign(Lymphoid=truth["T/NK"] + truth[LABELS["B"]])
    ax = pl.estimated_vs_measured(bulk, measured, kind="rna", show=False)
    estimated = get.fractions(bulk, kind="rna", parents=True).loc[measured.index, measured.columns]
    rmse = np.sqrt(np.nanmean((estimated - measured) ** 2))
    drawn = np.vstack([line.get_xydata() for line in ax.lines[1:]])
    assert np.sqrt(np.nanmean(np.diff(drawn) ** 2)) == pytest.approx(rmse)
    assert f"RMSE {rmse:.3f}" in ax.get_title()


def test_purified_shows_each_groups_profiles(bulk):
    ax = pl.purified(bulk, GENE, groupby="group", cell_types=["T/NK"], show=False)
    profile = get.purified(bulk, "T/NK")
    cases = profile.to_df().loc[profile.obs["group"] == "case", GENE]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), cases)
    assert ax.collections[1].get_segments()[0][0, 0] == pytest.approx(cases.median())


def test_a_reference_from_moments_shows_its_spread_between_samples():
    _, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    reference = scsig.pp.reference_from_moments(log_mean, log_sd)
    bar = pl.violin(reference, log_mean.index[0], show=False).collections[-1].get_segments()[0][:, 0]
    np.testing.assert_allclose(np.log(np.expm1(bar)), stats.norm(log_mean.iloc[0, 0], log_sd.iloc[0, 0]).interval(0.8))
    with pytest.raises(ValueError, match="two studies"):
        pl.variability(reference)
    with pytest.raises(ValueError, match="not fitted to samples"):
        pl.fit_diagnostics(reference)


def test_bad_input_is_named_and_opens_no_figure(reference, bulk, truth):
    twins = reference.copy()
    twins.var_names = [GENE, *reference.var_names[1:]]
    for error, match, call in [
        (KeyError, f"Did you mean '{GENE}'", lambda: pl.violin(reference, GENE.upper())),
        (TypeError, "one gene", lambda: pl.violin(reference, [GENE])),
        (ValueError, "var_names_make_unique", lambda: pl.violin(twins, GENE)),
        (KeyError, "Did you mean 'T/NK'", lambda: pl.pca(reference, cell_types=["T/N"])),
        (KeyError, "Did you mean 'study'", lambda: pl.pca(reference, color="studie")),
        (ValueError, "not labels", lambda: pl.pca(reference, color="size_factor")),
        (ValueError, "empty", lambda: pl.marker_heatmap(reference, cell_types=[])),
        (ValueError, "refit", lambda: pl.violin(reference[:20], GENE)),
        (ValueError, "percentages", lambda: pl.estimated_vs_measured(bulk, 100 * truth, kind="rna")),
        (ValueError, "lacks 'Other'", lambda: pl.estimated_vs_measured(bulk, truth.assign(Other=0), kind="rna")),
        (ValueError, "between 0 and 1", lambda: pl.fraction_intervals(bulk, level=90)),
        (TypeError, "list of colours", lambda: pl.fractions(bulk, palette="tab10")),
    ]:
        with pytest.raises(error, match=match):
            call()
    assert not plt.get_fignums()


def test_a_gene_is_drawn_by_its_id_too(reference):
    samples = reference.copy()
    samples.var["gene_ids"] = [f"ENSG{number:011}" for number in range(samples.n_vars)]
    gene_id = samples.var.loc[GENE, "gene_ids"] + ".3"
    by_id, by_name = (scatters(pl.violin(samples, gene, show=False))[0] for gene in (gene_id, GENE))
    np.testing.assert_array_equal(by_id.get_offsets(), by_name.get_offsets())
    by_id, by_name = (scatters(pl.pca(samples, color=gene, show=False))[1] for gene in (gene_id, GENE))
    np.testing.assert_array_equal(by_id.get_array(), by_name.get_array())


def test_samples_without_a_label_are_drawn_and_listed(bulk):
    cohort = bulk.copy()
    cohort.obs["arm"] = ["a"] * 6 + [None] * 4
    ax = pl.fractions_by_group(cohort, "arm", cell_types="T/NK", show=False)
    assert list(legend_colours(ax)) == ["a", "no label", "median"]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), get.fractions(cohort)["T/NK"].iloc[6:])


def test_plots_of_fractions_say_how_much_they_leave_out(bulk, truth):
    cohort = bulk.copy()
    for share, note in [(0.4, True), (0.0, False)]:
        cohort.obs["blade_unexplained"] = share
        for ax in (
            pl.fraction_intervals(cohort, show=False),
            pl.fractions_by_group(cohort, "group", show=False),
            pl.estimated_vs_measured(cohort, truth, kind="rna", show=False),
        ):
            assert ("without the unexplained 40%" in ax.get_title()) == note


@pytest.mark.filterwarnings("ignore:Observation names")
def test_outliers_of_both_axes_are_named_and_long_names_stay_apart(bulk):
    cohort = bulk[np.arange(20) % 2].copy()
    cohort.obs_names = [f"{number} {'long name ' * 5}" for number in range(20)]
    cohort.obs["blade_unexplained"] = [0.9] * 6 + [0.0] * 14
    cohort.obs["blade_residual_sd"] = [0.3] * 19 + [0.6]
    ax = pl.deconvolution_diagnostics(cohort, show=False)
    assert [text.get_text().split()[0] for text in ax.texts] == ["19", "0", "1", "2", "3"]
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_colours_of_a_trend_do_not_depend_on_its_unit(bulk):
    cohort, colours = bulk.copy(), []
    for per_year in (1, 365):
        cohort.obs["age"] = per_year * np.arange(20, 70, 5)
        scsig.tl.differential_expression(cohort, design="~ age", contrast="age")
        (image,) = pl.differential_expression(cohort, n=3, show=False).images
        colours.append(image.norm(image.get_array()).filled(0.5))
    np.testing.assert_allclose(*colours, atol=0.01)


@pytest.mark.parametrize("plot", [pl.fractions, pl.fraction_intervals])
def test_fractions_of_no_samples_are_refused(bulk, plot):
    with pytest.raises(ValueError, match="no samples"):
        plot(bulk[bulk.obs["group"] == "mistyped"], show=False)
    assert not plt.get_fignums()


def test_pca_refuses_a_colour_that_is_both_a_column_and_a_gene(reference):
    both = reference.copy()
    both.obs[GENE] = "mutated"
    with pytest.raises(ValueError, match="both an obs column and a gene"):
        pl.pca(both, color=GENE, show=False)
    both.var_names = ["cell_type", *both.var_names[1:]]
    assert pl.pca(both, show=False).get_legend() is not None
