"""``scsig deconvolve``: from a count file to a folder of results."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from anndata import AnnData

from .. import datasets, io, pp, tl
from .comparison import comparison_of
from .files import read_h5ad, require_free, written_whole
from .report import render_report
from .results import collect_results
from .wording import about_the_sheet

RESULT_FILE, REPORT_FILE = "result.h5ad", "report.html"
_TSV = {"sep": "\t", "index": False, "float_format": "{:.6g}".format, "lineterminator": "\n"}
_READER_OPTIONS = ("gene_column", "columns", "header_line", "sheet", "sep", "decimal", "thousands", "encoding")


def deconvolve(options: Namespace, notes: Callable[[], list[str]]) -> Path:
    """Do the whole analysis, then write it. ``notes`` gives the warnings so far, for the report."""
    require_free(options.out)
    reference = _read_reference(options.reference)
    bulk = _read_bulk(options)
    if options.samples is not None:
        _add_sheet(bulk, options)
    comparison = comparison_of(options, bulk.obs)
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
    keywords = {name: value for name in _READER_OPTIONS if (value := getattr(options, name)) is not None}
    if not any(path.suffix.lower() == ".h5ad" for path in options.counts):
        bulk = io.read_counts(options.counts if others else first, **keywords)
    elif others:
        raise ValueError("An .h5ad cannot be joined with other files. Give one that holds all samples.")
    elif unused := sorted(set(keywords) - {"gene_column"}):
        raise ValueError(f"`{unused[0]}` is for tables, and {first} is an .h5ad.")
    else:
        bulk = read_h5ad(first)
        if options.gene_column is not None:
            return pp.harmonize_genes(bulk, options.gene_column)
    return pp.harmonize_genes(bulk) if bulk.var_names.has_duplicates else bulk


def _add_sheet(bulk: AnnData, options: Namespace) -> None:
    with about_the_sheet():
        sheet = io.read_sample_sheet(
            options.samples,
            bulk.obs_names,
            sample_column=options.sample_column,
            header_line=options.samples_header_line,
            decimal=options.samples_decimal,
        )
    for name, column in sheet.items():
        bulk.obs[str(name).replace("/", "_")] = column
