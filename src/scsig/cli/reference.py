"""``scsig reference``: from labelled cells to a compact reference."""

from argparse import Namespace
from pathlib import Path

from .. import get, pp, tl
from .files import read_h5ad, require_free, written_whole


def build_reference(options: Namespace) -> Path:
    """Fit the cells, and write the reference without them."""
    require_free(options.out)
    if options.out.suffix.lower() != ".h5ad":
        raise ValueError(f"The name of `out` must end in .h5ad, unlike {options.out}.")
    cells = read_h5ad(options.cells, backed="r")
    if options.assume_counts:
        cells.uns["assume_counts"] = True
    keywords = {name: getattr(options, name) for name in ("sample_key", "study_key", "layer", "gene_symbols")}
    samples = pp.pseudobulk(cells, options.cell_type_key, **keywords)
    tl.fit_multilevel(samples, hierarchy=options.hierarchy)
    tl.rank_markers(samples)
    reference = get.compact_reference(samples)
    reference.uns["name"] = options.out.stem
    with written_whole(options.out) as draft:
        reference.write_h5ad(draft, compression="gzip")
    return options.out
