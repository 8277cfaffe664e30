"""Bring the annotation of cells and genes into a form that can be compared and saved."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from .._arrays import Ints
from .genes import LEAST_OVERLAP
from .messages import listing
from .source import Source, as_labels


def obs_keys(source: Source) -> list[str]:
    """Name the ``obs`` columns of a modality and of its container, which repeats the former under a prefix."""
    prefixes = tuple(f"{name}:" for name in getattr(source.data, "mod", ()))
    shared = [key for key in source.data.obs.columns if not str(key).startswith(prefixes)]
    return list(dict.fromkeys([*source.adata.obs.columns, *shared]))


def all_obs(source: Source) -> pd.DataFrame:
    """Return a copy of all the columns that :func:`obs_keys` names."""
    return pd.DataFrame({key: source.column(key).array.copy() for key in obs_keys(source)}, source.adata.obs_names)


def unique_names(names: Iterable[str]) -> pd.Index:
    """Tell the repeats of a name apart, as in ``a``, ``a-1``."""
    return make_index_unique(pd.Index(list(names), dtype=object))


def stack_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Stack tables with different columns, so that gaps and mixed types do not make a column unfit to save."""
    stacked = pd.concat(tables)
    for key, column in stacked.items():
        if column.dtype == object:
            flags = pd.api.types.infer_dtype(column) == "boolean"
            stacked[key] = column.astype("boolean").array if flags else as_labels(column)
    return stacked


def agreed_rows(tables: list[pd.DataFrame], names: pd.Index) -> pd.DataFrame:
    """Return one row for each of ``names``, with the columns in which no two tables disagree."""
    annotated = [table for table in tables if len(table.columns)]
    if not annotated:
        return pd.DataFrame(index=names)
    if all(table.index.equals(names) and table.equals(annotated[0]) for table in annotated):
        return stack_tables(annotated[:1])
    by_name = stack_tables(annotated).groupby(level=0, sort=False)
    return stack_tables([by_name.first().loc[:, by_name.nunique().max() <= 1].reindex(names)])


def require_overlap(names: list[str], genes: pd.Index, positions: Sequence[Ints]) -> None:
    """Refuse tables, given by the ``positions`` of their genes, that fall into sets with hardly a gene in common."""
    linked = np.zeros(len(genes), dtype=bool)
    linked[positions[0]] = True
    waiting = list(range(1, len(names)))
    while waiting:
        joining = [
            i for i in waiting if linked[positions[i]].sum() >= LEAST_OVERLAP * min(len(positions[i]), linked.sum())
        ]
        if not joining:
            own = positions[waiting[0]]
            raise ValueError(
                f"{names[waiting[0]]!r} ({len(own):,} genes: {listing(genes[own[:4]])}) shares only "
                f"{linked[own].sum():,} genes with {names[0]!r} ({listing(genes[positions[0][:4]])}). All need "
                "genes as columns, of one species and one kind of identifier: map them with `scsig.pp.harmonize_genes`."
            )
        linked[np.concatenate([positions[i] for i in joining])] = True
        waiting = [i for i in waiting if i not in joining]


def join_categoricals(parts: list[pd.Categorical]) -> pd.Categorical:
    """Concatenate categoricals of text, of which some may be all missing."""
    return pd.api.types.union_categoricals([part.rename_categories(part.categories.astype(object)) for part in parts])
