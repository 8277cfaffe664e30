"""Write the files that CIBERSORTx reads: tab-separated, unquoted, linear and complete."""

import csv
import os
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from .._arrays import Floats
from .._data import keys, storage
from .._data.genes import GeneIndex
from .._data.messages import listing, warn
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._reference.cell_types import numbered_types
from .._reference.reference import require_same_fit

# CIBERSORTx takes a table with a lower maximum for log2 values.
_LEAST_LINEAR_MAXIMUM = 50
# What would end a cell or start a formula, in a spreadsheet that splits at tabs, commas or semicolons.
_NOT_PLAIN_TEXT = '[\x00-\x1f\x85\u2028\u2029"]|(?:^|[,;])\\s*[-+=@＝＋－＠]|^\\s*$'
_MEMBER, _COMPARED_AGAINST = 1, 2


def write_cibersortx_reference(
    adata: Data,
    path: str | PathLike[str],
    class_path: str | PathLike[str],
    *,
    layer: str | None = keys.ADJUSTED,
    cell_type_key: str | None = None,
    modality: str | None = None,
) -> None:
    """Write the reference sample file and the phenotype class file, from which CIBERSORTx builds a signature.

    A sample belongs to the one class whose name equals its label. Genes with a missing value are left out. Labels
    that a spreadsheet would run as a formula, or that hold a tab, line break or quote, are refused.

    Parameters
    ----------
    adata
        Samples × genes.
    path, class_path
        The two files to write.
    layer
        Linear expression at a common depth; by default the result of :func:`scsig.tl.adjust`. ``None`` reads ``X``.
    cell_type_key
        The ``obs`` column of cell types; by default that of :func:`scsig.pp.pseudobulk`, or else ``"cell_type"``.
    modality
        The modality to use, for a MuData.

    Examples
    --------
    >>> import pathlib, tempfile, scsig
    >>> samples = scsig.datasets.catalogue(n_samples=20, n_genes=100)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.adjust(samples)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     scsig.io.write_cibersortx_reference(samples, f"{folder}/reference.txt", f"{folder}/classes.txt")
    ...     pathlib.Path(folder, "classes.txt").read_text().split()[:3]
    ['B', '1', '1']
    """
    _require_two_files(Path(path).expanduser(), Path(class_path).expanduser())
    source = Source(adata, modality)
    if layer == keys.ADJUSTED and layer not in source.layer_names():
        raise KeyError(f"There is no layer {layer!r}. Run `scsig.tl.adjust` first, or pass another `layer`.")
    if layer in storage.slots_of(source.adata.uns.get(layer)).get("layers", []):
        # Adjusted values belong to the cell types that the samples had when they were fitted.
        require_same_fit(source, layer, "tl.adjust")
    types, labels = numbered_types(source, cell_type_key)
    _require_plain_text(labels)
    rows = np.argsort(types, kind="stable")[(types < 0).sum() :]
    types = types[rows]
    replicates = np.arange(len(types)) - np.searchsorted(types, types) + 1
    names = pd.Index([f"{label}.{replicate}" for label, replicate in zip(labels[types], replicates, strict=True)])
    table = _complete_table(_linear_values(source, layer)[rows].T, source.adata.var_names, names)
    classes = pd.DataFrame(np.where(np.arange(len(labels))[:, None] == types, _MEMBER, _COMPARED_AGAINST), labels)
    _write(table, path, "GeneSymbol")
    _write(classes, class_path, None)


def write_cibersortx_signature(signature: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a signature matrix file, under the rules of :func:`write_cibersortx_reference`.

    Parameters
    ----------
    signature
        Genes × types linear expression, as from :func:`scsig.tl.signature`.
    path
        The file to write.

    Examples
    --------
    >>> import tempfile, scsig
    >>> signature = scsig.tl.signature(scsig.datasets.catalogue(), n_genes=50)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     scsig.io.write_cibersortx_signature(signature, f"{folder}/signature.txt")
    """
    values = signature.to_numpy(dtype=float)
    if reason := ValueRange.of(values).why_not_counts():
        raise ValueError(f"CIBERSORTx needs linear expression, but the signature {reason}.")
    _write(_complete_table(values, signature.index, signature.columns), path, "NAME")


def write_cibersortx_mixture(
    bulk: Data, path: str | PathLike[str], *, layer: str | None = None, modality: str | None = None
) -> None:
    """Write a mixture file, under the rules of :func:`write_cibersortx_reference`.

    Parameters
    ----------
    bulk
        Samples × genes counts, CPM or TPM.
    path
        The file to write.
    layer
        The layer that holds the expression, by default ``X``.
    modality
        The modality to use, for a MuData.

    Examples
    --------
    >>> import tempfile, scsig
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     scsig.io.write_cibersortx_mixture(scsig.datasets.cohort(), f"{folder}/mixture.txt")
    """
    source = Source(bulk, modality)
    table = _complete_table(_linear_values(source, layer).T, source.adata.var_names, source.adata.obs_names)
    _write(table, path, "Gene")


def _require_two_files(first: Path, second: Path) -> None:
    if os.path.normcase(first.resolve()) == os.path.normcase(second.resolve()):
        raise ValueError(f"`path` and `class_path` are both {first}, and one file would overwrite the other.")
    for file in (first, second):
        if file.is_dir() or not file.parent.is_dir():
            raise FileNotFoundError(f"{file} is not the name of a file in an existing folder.")


def _linear_values(source: Source, layer: str | None) -> Floats:
    values = source.dense(layer)
    require_counts(ValueRange.of(values), source, layer)
    return values


def _complete_table(values: Floats, genes: pd.Index, columns: pd.Index) -> pd.DataFrame:
    rows = GeneIndex(genes).usable("the data")
    table = pd.DataFrame(values[rows], genes[rows], columns)
    _require_plain_text(table.index)
    _require_plain_text(table.columns)
    complete = table.dropna()
    if not (largest := complete.to_numpy().max(initial=0)):
        raise ValueError("CIBERSORTx takes no missing values, and no gene is expressed and measured in every column.")
    if len(complete) < len(table):
        warn(f"{len(table) - len(complete):,} genes with missing values are left out: CIBERSORTx takes none.")
    if largest < _LEAST_LINEAR_MAXIMUM:
        warn("The values are multiplied by 100, or CIBERSORTx would take them for logarithms.")
        return complete * 100
    return complete


def _require_plain_text(labels: pd.Index) -> None:
    text = pd.Index(map(str, labels), dtype=object)
    if len(unsafe := text[text.str.contains(_NOT_PLAIN_TEXT)]):
        raise ValueError(
            f"{listing(unsafe)} would not stay text in an unquoted file that a spreadsheet may open. Rename labels "
            "that are empty, start with =, +, - or @, or hold a quote, tab or line break."
        )


def _write(table: pd.DataFrame, path: str | PathLike[str], corner: str | None) -> None:
    header = corner is not None
    table.to_csv(path, sep="\t", header=header, index_label=corner, quoting=csv.QUOTE_NONE, lineterminator="\n")
