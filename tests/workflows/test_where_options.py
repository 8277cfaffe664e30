"""Options that say where things are, such as `layer` and `key`, are obeyed by every call that has them.

The same data is analysed twice: once under the default names, and once with nothing in its default place.
"""

import importlib
import inspect

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import scsig

WORLD = {"n_genes": 120, "n_types": 3}
DESIGN = {"design": "~ group", "contrast": ("group", "case", "control")}
WHERE = {"layer", "key", "key_added", "cell_type_key", "study_key", "reference_key", "markers_key", "modality"}
# This takes several data sets. Its own tests pass these options.
TESTED_ELSEWHERE = {"pp.concat_studies"}


class Analysis:
    """Cells, their reference and a cohort, with every result stored."""

    def __init__(self, moved):
        self.moved = moved
        cells = scsig.datasets.atlas(n_studies=2, donors_per_study=2, cells_per_donor=60, missing=0, **WORLD)
        del cells.varm["measured"]  # It needs the column of studies under its name.
        samples = scsig.datasets.catalogue(n_samples=18, n_studies=2, missing=0, **WORLD)
        bulk = scsig.datasets.cohort(n_samples=8, **WORLD)
        self.data = {"cells": self.move(cells), "reference": self.move(samples), "bulk": self.move(bulk)}
        self.signature, self.truth = np.exp(bulk.varm["true_log_mean"]), bulk.obsm["true_fractions"]
        self.gene = bulk.var_names[bulk.var["changed_in"] == "T"][0]
        for name in ["fit_multilevel", "adjust", "rank_markers", "blade"]:
            self.call(f"tl.{name}")
        self.call("tl.differential_abundance")
        self.call("tl.differential_expression")
        for part in ("r_hat", "ess", "divergent"):  # As a fit by NUTS leaves them.
            samples.varm[f"{'my_' * moved}multilevel_{part}"] = self.signature

    def move(self, adata):
        if self.moved:
            adata.layers["counts"], adata.X = adata.X, adata.X[::-1, ::-1].copy()
            adata.obs = adata.obs.rename(columns={"cell_type": "kind", "study": "laboratory"})
        return adata

    def call(self, name, *, folder=None, contain=None, **options):
        function, data = public(name), self.data[CALLS[name][0]]
        parameters = inspect.signature(function).parameters
        options = CALLS[name][1](self, folder) | options
        if self.moved:
            places = {"layer": "counts", "cell_type_key": "kind", "study_key": "laboratory"}
            for option in WHERE.intersection(parameters) - {"modality"}:
                options[option] = places.get(option) or own_key(function, option)
        if contain:
            data, where = contain(data.copy())
            options |= where
            if where and "reference_modality" in parameters:
                options["reference"], options["reference_modality"] = contain(options["reference"].copy())[0], "rna"
        return function(data, **options), data


def public(name):
    module, function = name.split(".")
    return getattr(importlib.import_module(f"scsig.{module}"), function)


def own_key(function, option):
    return f"my_{inspect.signature(function).parameters[option].default or 'svr'}"


def on(data, names, arguments=lambda analysis, folder: {}):
    return dict.fromkeys(names.split(), (data, arguments))


def given(**options):
    return lambda analysis, folder: options


def with_reference(analysis, folder):
    return {"reference": analysis.data["reference"]}


CALLS = (
    on("cells", "tl.fit_distributions")
    | on("cells", "datasets.mix_cells", given(sample_key="donor", study_key="study"))
    | on("cells", "tl.annotate", with_reference)
    | on("cells", "pp.pseudobulk", given(cell_type_key="cell_type", sample_key="donor", study_key="study"))
    | on("cells", "pp.harmonize_cell_types", given(mapping={"T": "Lymphocyte", "B": "Lymphocyte", "Monocyte": "M"}))
    | on("reference", "pp.size_factors pp.reference_from_profiles pp.harmonize_genes datasets.mix_sorted")
    | on("reference", "pp.drop_redundant_samples", given(max_correlation=0.5))
    | on("reference", "tl.fit_multilevel tl.adjust tl.rank_markers")
    | on("reference", "tl.signature", given(n_genes=9, method="markers"))
    | on("reference", "get.study_effects")
    | on("reference", "get.markers get.marker_dict get.marker_net get.posterior get.label_mapping")
    | on("reference", "get.compact_reference get.describe_reference")
    | on("reference", "get.contrast", given(first="T", second="B"))
    | on("reference", "get.match_types get.types_marked_by", given(genes=[f"gene_{n:03}" for n in range(1, 100)]))
    | on("reference", "pl.adjustment pl.fit_diagnostics pl.marker_heatmap pl.marker_dotplot pl.overdispersion")
    | on("reference", "pl.pca pl.variability pl.sampler_diagnostics")
    | on("reference", "pl.violin", lambda analysis, folder: {"gene": analysis.gene})
    | on(
        "reference",
        "io.write_cibersortx_reference",
        lambda analysis, folder: {"path": folder / "values", "class_path": folder / "classes", "layer": None},
    )
    | on("bulk", "tl.blade", with_reference)
    | on("bulk", "tl.deconvolve_linear", lambda analysis, folder: {"signature": analysis.signature})
    | on("bulk", "tl.fit_convolution", lambda analysis, folder: {"fractions": analysis.truth, "genes": 1})
    | on("bulk", "tl.differential_abundance tl.differential_expression", given(**DESIGN))
    | on("bulk", "get.fractions get.fraction_intervals get.unresolved_types get.profiles")
    | on("bulk", "get.differential_abundance get.differential_expression get.purified_mudata")
    | on("bulk", "get.purified", given(cell_type="T"))
    | on("bulk", "pl.fractions pl.fraction_intervals pl.deconvolution_diagnostics")
    | on("bulk", "pl.differential_abundance pl.differential_expression")
    | on("bulk", "pl.fractions_by_group", given(groupby="group"))
    | on("bulk", "pl.purified", lambda analysis, folder: {"gene": analysis.gene})
    | on("bulk", "pl.estimated_vs_measured", lambda analysis, folder: {"measured": analysis.truth})
    | on("bulk", "io.write_cibersortx_mixture", lambda analysis, folder: {"path": folder / "values"})
)


def content(thing):
    """Return the numbers and labels in a result as a list of arrays, without the names of the slots that hold them."""
    if hasattr(thing, "n_mod"):
        return content(dict(thing.mod))
    if isinstance(thing, ad.AnnData):
        matrices = {name: matrix for name, matrix in thing.layers.items() if name not in (None, "counts")}
        matrices["X"] = thing.layers.get("counts", thing.X)
        tables = {name: record["table"] for name, record in thing.uns.items() if "table" in record}
        return content([dict(thing.obs), dict(thing.var), dict(thing.obsm), dict(thing.varm), matrices, tables])
    if isinstance(thing, scsig.get.ReferenceDescription):
        return content([thing.cell_types])
    if isinstance(thing, pd.DataFrame):
        return [column.to_numpy() for _, column in thing.items()]
    if isinstance(thing, dict):
        return content([thing[name] for name in sorted(thing, key=default_name)])
    if isinstance(thing, list | tuple):
        return [array for part in thing for array in content(part)]
    return [thing.toarray() if hasattr(thing, "toarray") else np.asarray(thing)]


def default_name(slot):
    slot = slot.removeprefix("my_").replace("kind", "cell_type").replace("laboratory", "study")
    return slot.replace("rank_markers_second", "second")


def outcome(analysis, name, folder, contain):
    folder.mkdir()
    is_plot = name.startswith("pl.")
    result, data = analysis.call(name, folder=folder, contain=contain, **({"show": False} if is_plot else {}))
    if is_plot:
        axes = plt.gcf().axes
        plt.close("all")
        marks = [mark for ax in axes for mark in ax.collections]
        return content(
            [
                [
                    [mark.get_offsets(), mark.get_array(), [path.vertices for path in mark.get_paths()]]
                    for mark in marks
                ],
                [line.get_xydata() for ax in axes for line in ax.lines],
                [image.get_array() for ax in axes for image in ax.images],
                [ax.dataLim.get_points() for ax in axes],
            ]
        )
    if name.startswith("io."):
        return content([path.read_text() for path in sorted(folder.iterdir())])
    if result is not None:
        return content(result)
    changed = data["rna"] if hasattr(data, "mod") else data
    if analysis.moved and name.startswith("tl."):
        assert own_key(public(name), "key_added") in changed.uns
    return content(changed)


@pytest.fixture(scope="module")
def analyses():
    return Analysis(moved=False), Analysis(moved=True)


@pytest.mark.mudata
@pytest.mark.parametrize("contain", ["mudata"], indirect=True)
@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_same_with_nothing_in_its_default_place(analyses, name, contain, tmp_path):
    plain, moved = analyses
    expected = outcome(plain, name, tmp_path / "plain", lambda adata: (adata, {}))
    found = outcome(moved, name, tmp_path / "moved", contain)
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_series_equal(pd.Series(one.ravel()), pd.Series(other.ravel()))


def test_no_call_with_such_an_option_is_left_out():
    modules = ["pp", "tl", "get", "pl", "io", "datasets", "metrics"]
    names = [f"{module}.{name}" for module in modules for name in getattr(scsig, module).__all__]
    calls = [name for name in names if inspect.isfunction(public(name))]
    needed = {name for name in calls if WHERE.intersection(inspect.signature(public(name)).parameters)}
    assert needed == set(CALLS) | TESTED_ELSEWHERE
