"""Bring the cell-type labels of a study into a common vocabulary."""

import pandas as pd

from .._data import keys
from .._data.messages import listing, warn
from .._data.source import Data, Source, as_labels
from ._translation import Translation, as_text, name_pairs


def harmonize_cell_types(
    adata: Data, mapping: Translation, *, cell_type_key: str = keys.CELL_TYPE, modality: str | None = None
) -> None:
    """Rename and merge cell types, in place.

    Parameters
    ----------
    adata
        Labelled cells or samples.
    mapping
        A dict or Series from old to new names, or a table whose first two columns hold them. ``None`` as a new name
        takes the label away, so that :func:`pseudobulk` leaves those cells out. Types that it does not mention keep
        their names, with a warning.
    cell_type_key
        The ``obs`` column of cell types.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    Writes ``obs[cell_type_key]``, and keeps the first labels in ``obs["<cell_type_key>_original"]``.

    Examples
    --------
    >>> import scsig
    >>> cells = scsig.datasets.atlas(n_types=3)
    >>> scsig.pp.harmonize_cell_types(cells, {"T": "Lymphocyte", "B": "Lymphocyte", "Monocyte": "Myeloid"})
    >>> list(cells.obs["cell_type"].cat.categories)
    ['Lymphocyte', 'Myeloid']
    """
    source = Source(adata, modality)
    labels = as_labels(source.column(cell_type_key)).remove_unused_categories()
    pairs = name_pairs(mapping).drop_duplicates()
    if len(torn := pairs["old"][pairs["old"].duplicated()].unique()):
        raise ValueError(f"The mapping gives more than one new name to {listing(torn)}.")
    new_name, present = pairs.set_index("old")["new"], as_text(labels.categories)
    unmapped = present[~present.isin(pairs["old"]) & ~present.isin(pairs["new"])]
    if len(unmapped) == len(present):
        raise ValueError(
            f"The mapping ({listing(pairs['old'], 3)}) has none of the cell types ({listing(present, 3)})."
        )
    if len(unmapped):
        warn(f"The mapping lacks {len(unmapped):,} cell types, which keep their names: {listing(unmapped, 12)}.")
    renamed = as_labels(pd.Series([new_name.get(name, name) for name in present]))
    if (original := f"{cell_type_key}_original") not in source.adata.obs:
        source.adata.obs[original] = labels
    source.adata.obs[cell_type_key] = renamed.take(labels.codes, allow_fill=True)
