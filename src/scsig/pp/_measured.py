"""Read the record of which genes each study measured."""

import pandas as pd

from .._core import keys
from .._core.messages import listing
from .._core.source import Source
from ._tables import as_labels, in_memory

# obs: the column of varm["measured"] that applies to a cell. Unlike obs["study"], nobody has cause to rename it.
MEASURED_AS = "measured_as"
# uns: names the studies that reached `concat_studies` already joined, so that their genes are not known for sure.
CONCAT_STUDIES = "concat_studies"


def read_measured(source: Source) -> tuple[pd.DataFrame, pd.Categorical] | None:
    """Return the genes × studies record and each cell's study in it, if there is a record."""
    if keys.MEASURED not in source.adata.varm:
        return None
    table = keys.unescape_columns(in_memory(source.adata.varm[keys.MEASURED])).set_axis(source.adata.var_names)
    key = MEASURED_AS if source.has_column(MEASURED_AS) else keys.STUDY
    way_out = "Join the studies again with `scsig.pp.concat_studies`, or delete that table if every gene was measured."
    if not source.has_column(key):
        raise ValueError(f"varm[{keys.MEASURED!r}] lists genes by study, but obs[{key!r}] is gone. {way_out}")
    studies = as_labels(source.column(key)).remove_unused_categories().rename_categories(str)
    table = table.reindex(columns=studies.categories)
    if len(unknown := table.columns[table.isna().any()]):
        raise ValueError(
            f"varm[{keys.MEASURED!r}] does not say which genes {listing(unknown)} measured: the studies were renamed "
            f"or joined with others since. {way_out}"
        )
    if key == MEASURED_AS and studies.isna().any():
        raise ValueError(f"varm[{keys.MEASURED!r}] does not cover the cells that lack obs[{key!r}]. {way_out}")
    return table.astype(bool), studies
