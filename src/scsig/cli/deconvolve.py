"""``scsig deconvolve``: from a count file to a folder of results."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anndata import AnnData

from .. import datasets, io, pp, tl
from .files import read_h5ad, require_free, written_whole
from .report import render_report
from .results import collect_results

RESULT_FILE, REPORT_FILE = "result.h5ad", "report.html"
_TSV = {"sep": "\t", "index": False, "float_format": "{:.6g}".format, "lineterminator": "\n"}
_READER_OPTIONS = ("gene_column", "columns", "header_line", "sheet", "sep", "decimal", "thousands", "encoding")


def deconvolve(options: Namespace, notes: Callable[[], list[str]]) -> Path:
    """Do the whole analysis, then write it. ``notes`` gives the warnings so far, for the report."""
    require_free(options.out)
    comparison = _comparison(options)
    reference = _read_reference(options.reference)
    bulk = _read_bulk(options)
    if options.samples is not None:
        for name, column in io.read_sample_sheet(options.samples, bulk.obs_names).items():
            bulk.obs[str(name).replace("/", "_")] = column
    earlier = options.like and read_h5ad(options.like / RESULT_FILE if options.like.is_dir() else options.like)
    tl.blade(
        bulk,
        reference,
        layer=options.layer,
        malignant=None if options.malignant is None else options.malignant or True,
        like=earlier,
        purify=options.sample_profiles or "cohort",
        check_reference=options.check_reference,
    )
    if comparison:
        tl.differential_abundance(bulk, **comparison)
        tl.differential_expression(bulk, **comparison)

    results = collect_results(bulk, compared=bool(comparison))
    with written_whole(options.out) as folder:
        folder.mkdir()
        for name, table in results.tables().items():
            io.write_table(table, folder / f"{name}.tsv", **_TSV)
        bulk.write_h5ad(folder / RESULT_FILE)
        report = render_report(bulk, reference, results, comparison, notes(), is_added=earlier is not None)
        (folder / REPORT_FILE).write_text(report, encoding="utf-8")
    return options.out / REPORT_FILE


def _comparison(options: Namespace) -> dict[str, Any]:
    """Return the keywords of the two tests, or none if no groups are compared."""
    if options.contrast is None:
        if options.design or options.donor_key:
            raise ValueError("Say what to compare with `contrast`, as in `--contrast condition treated control`.")
        return {}
    if len(options.contrast) not in (1, 3):
        raise ValueError(f"`contrast` takes COLUMN TESTED BASELINE or one column, not {' '.join(options.contrast)!r}.")
    column = options.contrast[0]
    factors = [name if name.isidentifier() else f"`{name}`" for name in column.split(":")]
    contrast = column if len(options.contrast) == 1 else tuple(options.contrast)
    return {
        "design": options.design or f"~ {' * '.join(factors)}",
        "contrast": contrast,
        "donor_key": options.donor_key,
    }


def _read_reference(name_or_file: str) -> AnnData:
    if name_or_file in (names := datasets.reference_names()):
        return datasets.reference(name_or_file)
    if not (path := Path(name_or_file)).is_file():
        known = ", ".join(map(repr, names))
        raise FileNotFoundError(f"The reference {name_or_file!r} is neither a file nor one of {known}.")
    reference = read_h5ad(path)
    reference.uns.setdefault("name", path.stem)
    return reference


def _read_bulk(options: Namespace) -> AnnData:
    first, *others = options.counts
    if first.suffix.lower() == ".h5ad" and not others:
        bulk = read_h5ad(first)
    else:
        keywords = {name: getattr(options, name) for name in _READER_OPTIONS}
        bulk = io.read_counts(options.counts if others else first, **keywords)
    return pp.harmonize_genes(bulk) if bulk.var_names.has_duplicates else bulk
