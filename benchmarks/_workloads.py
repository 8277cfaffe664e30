"""The inputs of `everything.py`, and one call of each public function on them."""

from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import dask.array
import mudata
import numpy as np
import pandas as pd
from matplotlib import pyplot

from scsig import datasets, explorer, get, io, metrics, pl, pp, tl
from scsig.cli.main import main

ANNDATA, MUDATA, BACKED, DASK = FORMS = ("AnnData", "MuData", "backed", "Dask")
IN_MEMORY = (ANNDATA, MUDATA)
COMPARISON = {"design": "~ group", "contrast": ("group", "case", "control")}
SEED = 2718  # No test, example or other benchmark draws this tissue.


@dataclass
class Inputs:
    """Simulated data of one size, each part made when it is first needed."""

    n_genes: int
    n_cells: int
    n_samples: int
    n_mixtures: int
    n_types: int
    folder: Path

    @property
    def tissue(self):
        return {"n_genes": self.n_genes, "n_types": self.n_types, "rng": SEED}

    def simulate_cells(self, n_cells):
        return datasets.atlas(n_studies=5, donors_per_study=2, cells_per_donor=n_cells // 10, depth=1000, **self.tissue)

    def simulate_samples(self):
        design = {"n_studies": 6, "types_per_study": 4 * self.n_types // 7}
        return datasets.catalogue(n_samples=self.n_samples, depth=5e6, **design, **self.tissue)

    def simulate_bulk(self):
        return datasets.cohort(n_samples=self.n_mixtures, depth=5e6, **self.tissue)

    @cached_property
    def cells(self):
        """A thousand simulated cells, repeated: simulating all of them would take longer than the benchmark."""
        few = self.simulate_cells(1000)
        cells = few[np.arange(self.n_cells) % few.n_obs].copy()
        cells.obs_names = [f"cell_{number}" for number in range(self.n_cells)]
        return cells

    @cached_property
    def samples(self):
        return self.simulate_samples()

    @cached_property
    def fitted(self):
        fitted = tl.fit_multilevel(self.samples, copy=True)
        tl.adjust(fitted)
        tl.rank_markers(fitted)
        return fitted

    @cached_property
    def cohort(self):
        return self.simulate_bulk()

    @cached_property
    def bulk(self):
        return ad.AnnData(self.cohort.X, self.cohort.obs, self.cohort.var)

    @cached_property
    def deconvolved(self):
        return tl.blade(self.bulk, self.fitted, copy=True)

    @cached_property
    def compared(self):
        compared = tl.differential_abundance(self.deconvolved, copy=True, **COMPARISON)
        tl.differential_expression(compared, **COMPARISON)
        return compared

    @cached_property
    def profiles(self):
        return np.exp(self.fitted.varm["multilevel_mean"])

    @cached_property
    def command_files(self):
        """What `scsig deconvolve` reads: the counts, the sample sheet and a compact reference."""
        counts, sheet, reference = (self.folder / name for name in ("bulk.tsv", "sheet.csv", "compact.h5ad"))
        self.bulk.to_df().T.astype(int).to_csv(counts, sep="\t")
        self.bulk.obs[["group"]].to_csv(sheet)
        get.compact_reference(self.fitted).write_h5ad(reference)
        return counts, sheet, reference

    @cached_property
    def cells_file(self):
        self.cells.write_h5ad(path := self.folder / "labelled_cells.h5ad")
        return path

    @cached_property
    def signature(self):
        return tl.signature(self.samples, n_genes=150)

    @cached_property
    def markers(self):
        return list(self.samples.var_names[self.samples.var["marker_of"] == "NK"][:20])

    @cached_property
    def fractions(self):
        return self.cohort.obsm["true_fractions"]

    @cached_property
    def counts_file(self):
        self.samples.to_df().T.astype("Int64").to_csv(path := self.folder / "counts.csv", index_label="gene")
        return path

    @cached_property
    def long_file(self):
        """A tenth of the samples, one line a count."""
        few = self.samples[::10]
        lines = few.to_df().rename_axis(index="sample", columns="symbol").stack().dropna().astype(int)
        labels = few.obs[["cell_type", "study"]].rename(columns={"study": "database"})
        lines.rename("count").reset_index().join(labels, on="sample").to_csv(
            path := self.folder / "long.csv", index=False
        )
        return path

    @cached_property
    def cibersortx_files(self):
        paths = self.folder / "reference.txt", self.folder / "classes.txt"
        io.write_cibersortx_reference(self.fitted, *paths)
        return paths

    @cached_property
    def signature_file(self):
        io.write_cibersortx_signature(self.signature, path := self.folder / "signature.txt")
        return path

    def held_as(self, name, form):
        """Return the input `name` in a fresh object, which a call may write to."""
        adata = getattr(self, name)
        if form is None:
            return adata
        if form == BACKED:
            if not (path := self.folder / f"{name}.h5ad").exists():
                adata.write_h5ad(path)
            return ad.read_h5ad(path, backed="r")
        matrix = dask.array.from_array(adata.X, chunks=(5000, -1), name=False) if form == DASK else adata.X
        slots = {kind: dict(getattr(adata, kind)) for kind in ("uns", "obsm", "varm", "layers")}
        fresh = ad.AnnData(matrix, adata.obs.copy(), adata.var.copy(), **slots)
        return mudata.MuData({"rna": fresh}) if form == MUDATA else fresh


@dataclass(frozen=True)
class Workload:
    """A call on the input named `data`, held in each of `forms`. It may also use the inputs in `needs`."""

    call: Callable
    data: str = "folder"
    forms: tuple = FORMS
    needs: tuple = ()


def plain(call, data="folder", *needs):
    """A call that takes no AnnData."""
    return Workload(call, data, (None,), needs)


def on(data, call, *needs, forms=FORMS):
    return Workload(call, data, forms, needs)


def drawn(data, plot, *needs):
    """A plot, with the rendering of its figure."""

    def call(held, inputs):
        plot(held, inputs)
        pyplot.gcf().canvas.draw()
        pyplot.close("all")

    return on(data, call, *needs)


def moments(fitted):
    return fitted.varm["multilevel_mean"], fitted.varm["multilevel_study_sd"]


def two_by_two(genes):
    """Map the genes in pairs onto new names."""
    return pd.Series([f"symbol_{number // 2}" for number in range(len(genes))], genes)


def command(*arguments, out):
    """Run the command line in this process, so that the time leaves out Python's start."""
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(errors := StringIO()):
        try:
            main([*map(str, arguments), "--out", str(Path(folder, out))])
        except SystemExit:
            raise RuntimeError(errors.getvalue()) from None


def deconvolve_command(files, _):
    counts, sheet, reference = files
    groups = ["--samples", sheet, "--contrast", *COMPARISON["contrast"]]
    command("deconvolve", counts, "--reference", reference, *groups, out="results")


def reference_command(file, _):
    command("reference", file, "--cell-type", "cell_type", "--sample", "donor", "--study", "study", out="new.h5ad")


COMMANDS = {
    "scsig deconvolve": plain(deconvolve_command, "command_files"),
    "scsig reference": plain(reference_command, "cells_file"),
}

WORKLOADS = {
    "pp.concat_studies": on("cells", lambda d, _: pp.concat_studies({"one": d, "other": d}), forms=IN_MEMORY),
    "pp.drop_redundant_samples": on("samples", lambda d, _: pp.drop_redundant_samples(d)),
    "pp.harmonize_cell_types": on(
        "cells", lambda d, i: pp.harmonize_cell_types(d, {t: t.lower() for t in i.cells.obs["cell_type"].unique()})
    ),
    "pp.harmonize_genes": on(
        "cells", lambda d, i: pp.harmonize_genes(d, two_by_two(i.cells.var_names)), forms=IN_MEMORY
    ),
    "pp.pseudobulk": on("cells", lambda d, _: pp.pseudobulk(d, "cell_type", sample_key="donor", study_key="study")),
    "pp.reference_from_moments": plain(lambda d, _: pp.reference_from_moments(*moments(d)), "fitted"),
    "pp.reference_from_profiles": plain(lambda d, _: pp.reference_from_profiles(d), "profiles"),
    "pp.size_factors": on("samples", lambda d, _: pp.size_factors(d)),
    "tl.adjust": on("fitted", lambda d, _: tl.adjust(d)),
    "tl.annotate": on("cells", lambda d, i: tl.annotate(d, i.fitted), "fitted"),
    "tl.blade": on("bulk", lambda d, i: tl.blade(d, i.fitted), "fitted"),
    "tl.deconvolve_linear": on("bulk", lambda d, i: tl.deconvolve_linear(d, i.signature), "signature"),
    "tl.differential_abundance": on("deconvolved", lambda d, _: tl.differential_abundance(d, **COMPARISON)),
    "tl.differential_expression": on("deconvolved", lambda d, _: tl.differential_expression(d, **COMPARISON)),
    "tl.fit_convolution": on("bulk", lambda d, i: tl.fit_convolution(d, i.fractions.iloc[:, :7], genes=2), "fractions"),
    "tl.fit_distributions": on("samples", lambda d, _: tl.fit_distributions(d)),
    "tl.fit_multilevel": on("samples", lambda d, _: tl.fit_multilevel(d)),
    "tl.rank_markers": on("fitted", lambda d, _: tl.rank_markers(d)),
    "tl.signature": on("samples", lambda d, _: tl.signature(d, n_genes=150)),
    "get.compact_reference": on("fitted", lambda d, _: get.compact_reference(d)),
    "get.contrast": on("fitted", lambda d, _: get.contrast(d, "T", "NK")),
    "get.differential_abundance": on("compared", lambda d, _: get.differential_abundance(d)),
    "get.differential_expression": on("compared", lambda d, _: get.differential_expression(d)),
    "get.fraction_intervals": on("deconvolved", lambda d, _: get.fraction_intervals(d)),
    "get.fractions": on("deconvolved", lambda d, _: get.fractions(d)),
    "get.study_effects": on("fitted", lambda d, _: get.study_effects(d)),
    "get.label_mapping": on("fitted", lambda d, _: get.label_mapping(d)),
    "get.describe_reference": on("fitted", lambda d, _: get.describe_reference(d)),
    "get.marker_dict": on("fitted", lambda d, _: get.marker_dict(d)),
    "get.marker_net": on("fitted", lambda d, _: get.marker_net(d)),
    "get.markers": on("fitted", lambda d, _: get.markers(d)),
    "get.match_types": on("fitted", lambda d, i: get.match_types(d, i.markers), "markers"),
    "get.posterior": on("fitted", lambda d, _: get.posterior(d)),
    "get.profiles": on("deconvolved", lambda d, _: get.profiles(d)),
    "get.purified": on("deconvolved", lambda d, _: get.purified(d, "T")),
    "get.purified_mudata": on("deconvolved", lambda d, _: get.purified_mudata(d)),
    "get.types_marked_by": on("fitted", lambda d, i: get.types_marked_by(d, i.markers), "markers"),
    "get.unresolved_types": on("deconvolved", lambda d, _: get.unresolved_types(d)),
    "pl.adjustment": drawn("fitted", lambda d, _: pl.adjustment(d, show=False)),
    "pl.deconvolution_diagnostics": drawn("deconvolved", lambda d, _: pl.deconvolution_diagnostics(d, show=False)),
    "pl.differential_abundance": drawn("compared", lambda d, _: pl.differential_abundance(d, show=False)),
    "pl.differential_expression": drawn("compared", lambda d, _: pl.differential_expression(d, show=False)),
    "pl.estimated_vs_measured": drawn(
        "deconvolved", lambda d, i: pl.estimated_vs_measured(d, i.fractions, show=False), "fractions"
    ),
    "pl.fit_diagnostics": drawn("fitted", lambda d, _: pl.fit_diagnostics(d, show=False)),
    "pl.fraction_intervals": drawn("deconvolved", lambda d, _: pl.fraction_intervals(d, show=False)),
    "pl.fractions": drawn("deconvolved", lambda d, _: pl.fractions(d, show=False)),
    "pl.fractions_by_group": drawn("deconvolved", lambda d, _: pl.fractions_by_group(d, "group", show=False)),
    "pl.marker_dotplot": drawn("fitted", lambda d, _: pl.marker_dotplot(d, show=False)),
    "pl.marker_heatmap": drawn("fitted", lambda d, _: pl.marker_heatmap(d, show=False)),
    "pl.overdispersion": drawn("fitted", lambda d, _: pl.overdispersion(d, show=False)),
    "pl.pca": drawn("fitted", lambda d, _: pl.pca(d, show=False)),
    "pl.purified": drawn("deconvolved", lambda d, i: pl.purified(d, i.markers[0], show=False), "markers"),
    "pl.variability": drawn("fitted", lambda d, _: pl.variability(d, show=False)),
    "pl.violin": drawn("fitted", lambda d, i: pl.violin(d, i.markers[0], show=False), "markers"),
    "io.read_cibersortx_classes": plain(lambda files, _: io.read_cibersortx_classes(files[1]), "cibersortx_files"),
    "io.read_cibersortx_reference": plain(
        lambda files, _: io.read_cibersortx_reference(files[0], classes=files[1]), "cibersortx_files"
    ),
    "io.read_counts": plain(lambda file, _: io.read_counts(file), "counts_file"),
    "io.read_hbcc": plain(lambda file, _: io.read_hbcc(file), "long_file"),
    "io.read_sample_sheet": plain(lambda files, i: io.read_sample_sheet(files[1], i.bulk.obs_names), "command_files"),
    "io.read_signature": plain(lambda file, _: io.read_signature(file), "signature_file"),
    "io.write_cibersortx_mixture": on("bulk", lambda d, i: io.write_cibersortx_mixture(d, i.folder / "out.txt")),
    "io.write_cibersortx_reference": on(
        "fitted", lambda d, i: io.write_cibersortx_reference(d, i.folder / "out.txt", i.folder / "out_classes.txt")
    ),
    "io.write_cibersortx_signature": plain(
        lambda table, i: io.write_cibersortx_signature(table, i.folder / "out.txt"), "signature"
    ),
    "io.write_table": plain(lambda table, i: io.write_table(table, i.folder / "out.txt"), "profiles"),
    "datasets.atlas": plain(lambda _, i: i.simulate_cells(i.n_cells // 10)),
    "datasets.blade_simulation": plain(lambda _, i: datasets.blade_simulation(n_samples=i.n_mixtures, **i.tissue)),
    "datasets.catalogue": plain(lambda _, i: i.simulate_samples()),
    "datasets.cohort": plain(lambda _, i: i.simulate_bulk()),
    "datasets.mix_cells": on("cells", lambda d, i: datasets.mix_cells(d, n_samples=i.n_mixtures)),
    "datasets.mix_sorted": on("samples", lambda d, i: datasets.mix_sorted(d, n_samples=i.n_mixtures)),
    "datasets.reference": plain(lambda *_: datasets.reference("blood")),
    "metrics.score_fractions": plain(
        lambda d, i: metrics.score_fractions(d.obsm["true_rna_shares"], i.fractions), "cohort"
    ),
    "metrics.score_purification": on(
        "bulk", lambda d, i: metrics.score_purification(d, i.cohort.to_df("true_T")), forms=(ANNDATA, BACKED, DASK)
    ),
    "explorer.create_app": on("fitted", lambda d, _: explorer.create_app(d)),
    "explorer.launch": on("fitted", lambda d, _: explorer.launch(d, open_browser=False, block=False).stop()),
}

EXCLUDED = {
    "datasets.reference_names": "returns a constant",
    "explorer.Server": "is the handle that `explorer.launch` returns, and is stopped in that row",
    "get.ReferenceDescription": "is what `get.describe_reference` returns",
    "pl.sampler_diagnostics": "needs a fit by CmdStan, which this command does not require",
    "tl.BladeSetting": "only holds options",
}
