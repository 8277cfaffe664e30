"""Read comparisons of groups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._data import compared, keys, storage
from .._data.messages import require_choice, unknown_name
from .._data.source import Data, Source


def differential_abundance(
    bulk: Data, *, key: str = keys.DIFFERENTIAL_ABUNDANCE, modality: str | None = None
) -> pd.DataFrame:
    """Return how the abundance of each type and parent differs between the groups.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.differential_abundance`.
    key
        That call's ``key_added``.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A row for each ``cell_type``: its ``log2_fold_change`` relative to the typical type, the interval from ``lower``
    to ``upper``, ``pvalue``, ``qvalue``, ``mean_fraction`` and ``is_parent``. The ``status`` is ``"tested"``, or else
    ``"too rare"`` or ``"collinear"`` with NaN for the test. ``attrs`` has the ``contrast`` and ``level``.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort()
    >>> scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(), copy=True))
    >>> scsig.tl.differential_abundance(bulk, design="~ group", contrast=("group", "case", "control"))
    >>> scsig.get.differential_abundance(bulk).attrs["contrast"]
    'group: case vs control'
    """
    record = read_comparison(Source(bulk, modality), key, "differential_abundance")
    labels = {compared.CELL_TYPE: str, "status": str}  # Saving may have made them categories.
    return _described(record["abundance"].astype(labels).reset_index(drop=True), record)


def differential_expression(
    bulk: Data,
    cell_type: str | None = None,
    *,
    by: Literal["pair", "gene", "cell_type"] = "pair",
    key: str = keys.DIFFERENTIAL_EXPRESSION,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return how genes differ between the groups. Genes that are too faint to test are left out.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.differential_expression`.
    cell_type
        Keep only this type; with ``by="gene"``, the genes that were traced to it.
    by
        What a row is: a gene in a type, a gene, or a type.
    key
        That call's ``key_added``.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    A table whose ``attrs`` has the ``contrast`` and the intervals' ``level``.

    ``by="pair"``, surest first
        ``gene``, ``cell_type``, ``log2_fold_change`` within that type, the interval from ``lower`` to ``upper``, the
        ``probability`` of a change in that direction, and ``qvalue``. All allow for the chance that the type did not
        change. ``gene_qvalue`` is that of the gene in any type. The ``status`` is ``"tested"``, or else
        ``"too rare"`` or ``"collinear"`` with NaN for the test.
    ``by="gene"``, surest first
        ``gene``, ``log2_fold_change`` of the bulk beyond what composition explains, ``lower``, ``upper``, ``pvalue``
        and ``qvalue``. ``cell_type`` names the type that changed, or is ``"several"`` or ``"unresolved"``.
    ``by="cell_type"``
        Tested types × genes log2 fold changes, without NaN, as the methods of ``decoupler.mt`` take them.

    Examples
    --------
    >>> import scsig
    >>> bulk = scsig.datasets.cohort(n_samples=60)
    >>> scsig.tl.blade(bulk, scsig.tl.fit_multilevel(scsig.datasets.catalogue(), copy=True))
    >>> scsig.tl.differential_expression(bulk, design="~ group", contrast=("group", "case", "control"))
    >>> best = scsig.get.differential_expression(bulk, by="gene").iloc[0]
    >>> best["cell_type"], bulk.var.loc[best["gene"], "changed_in"]
    ('T', 'T')
    """
    require_choice("by", by, ("pair", "gene", "cell_type"))
    source = Source(bulk, modality)
    record = read_comparison(source, key, "differential_expression")
    var = storage.loaded(source.adata.var)
    genes = pd.DataFrame({part: var[keys.slot(key, part)] for part in compared.OF_GENES})
    tested = genes[compared.QVALUE].notna().to_numpy()
    genes = genes[tested].astype({compared.CELL_TYPE: str}).rename_axis("gene")
    tables = {
        part: storage.read_table(source.adata, "varm", keys.slot(key, part))[tested] for part in compared.OF_TYPES
    }
    status = pd.Series(record["status"], tables[compared.QVALUE].columns)
    if cell_type is not None:
        if str(cell_type) not in status.index:
            raise unknown_name("cell type", cell_type, status.index)
        status = status[[str(cell_type)]]

    if by == "cell_type":
        return _described(tables[compared.LOG2_FOLD_CHANGE][status.index[status == compared.TESTED]].T, record)
    if by == "gene":
        genes = genes if cell_type is None else genes[genes[compared.CELL_TYPE] == str(cell_type)]
        return _described(genes.reset_index().sort_values(compared.PVALUE, kind="stable", ignore_index=True), record)
    pairs = pd.DataFrame(
        {
            "gene": genes.index.repeat(len(status)),
            compared.CELL_TYPE: np.tile(status.index, len(genes)),
            **{part: table[status.index].to_numpy().ravel() for part, table in tables.items()},
            "gene_qvalue": genes[compared.QVALUE].to_numpy().repeat(len(status)),
            "status": np.tile(status.to_numpy(), len(genes)),
        }
    )
    return _described(
        pairs.sort_values(compared.PROBABILITY, ascending=False, kind="stable", ignore_index=True), record
    )


def read_comparison(source: Source, key: str, call: str) -> Mapping[str, Any]:
    """Return the record that the ``call`` of `tl` stored under ``key``."""
    record = storage.read_record(source.adata, key, f"tl.{call}")
    if record.get("test") != call:
        raise KeyError(f"uns[{key!r}] is not a result of `scsig.tl.{call}`.")
    return record


def _described(table: pd.DataFrame, record: Mapping[str, Any]) -> pd.DataFrame:
    table.attrs = {"contrast": str(record["contrast"]), "level": float(record["level"])}
    return table
