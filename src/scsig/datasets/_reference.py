"""The fitted references that come with scsig."""

from importlib import resources
from typing import Final

import anndata as ad

from .._data.messages import require_choice
from .._data.source import Source
from .._reference.reference import GENE_IDS, load_reference

NAMES: Final = ("blood", "microenvironment")


def reference_names() -> tuple[str, ...]:
    """List the ready-made references that :func:`reference` loads.

    Examples
    --------
    >>> import scsig
    >>> scsig.datasets.reference_names()
    ('blood', 'microenvironment')
    """
    return NAMES


def reference(name: str) -> ad.AnnData:
    """Load a ready-made human reference, fitted to several studies. It needs no download.

    It serves :func:`scsig.tl.blade`, :func:`scsig.tl.annotate`, the marker lookups and the explorer, for data with
    gene symbols or Ensembl ids. See :doc:`/ready_made` for its cell types and the studies to credit.

    Parameters
    ----------
    name
        ``"blood"`` for PBMCs and whole blood. ``"microenvironment"`` for the immune and stromal cells of solid
        tumours: use it with ``malignant=True``.

    Returns
    -------
    A new cell types × genes object, as from :func:`scsig.get.compact_reference`, with

    ``obs["rna_per_cell"]``, ``obs["rna_per_cell_sd"]``
        RNA per cell with T cells as 1, and the SD of its natural logarithm.
    ``var["gene_ids"]``
        Ensembl ids.
    ``uns["name"]``, ``uns["sources"]``
        Its name, and the studies that it was fitted to.

    Examples
    --------
    >>> import scsig
    >>> blood = scsig.datasets.reference("blood")
    >>> scsig.get.types_marked_by(blood, "MS4A1")["cell_type"].tolist()
    ['B']
    """
    require_choice("name", name, NAMES)
    with resources.as_file(resources.files(__package__) / f"{name}.h5ad") as path:
        fitted = ad.read_h5ad(path)
    fitted.var[GENE_IDS] = load_reference(Source(fitted)).gene_ids  # The file holds them as bytes, to be small.
    return fitted
