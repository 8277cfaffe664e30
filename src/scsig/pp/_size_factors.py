"""Store the sequencing depth of each sample."""

from .._data import keys, storage
from .._data.messages import listing, warn
from .._data.scale import ValueRange, require_counts
from .._data.source import Data, Source
from .._normalisation.depth import compute_size_factors


def size_factors(adata: Data, *, layer: str | None = None, modality: str | None = None) -> None:
    """Estimate each sample's sequencing depth by the trimmed mean of M values (TMM).

    On complete bulk counts the factors are those of edgeR's ``calcNormFactors``. Samples are compared on the genes
    that both measured, so a panel of 500 genes and a whole transcriptome come out on one scale. Shallow samples,
    in which most genes found have under 5 counts, are compared on bins of genes, because plain TMM overrates them.

    Parameters
    ----------
    adata
        Samples × genes counts, NaN where unmeasured.
    layer
        The layer that holds the counts, by default ``X``.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    Writes ``obs["tmm_factor"]`` and ``obs["size_factor"]`` (TMM factor times library size), each with geometric
    mean 1. A sample without any count gets the size factor 0. By a copy in
    ``obs["size_factors_own_size_factor"]``, a fit knows to compute its own after a join or for another layer.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.pp.pseudobulk(scsig.datasets.atlas(), "cell_type", sample_key="donor", study_key="study")
    >>> scsig.pp.size_factors(samples)
    >>> bool((samples.obs["size_factor"] > 0).all())
    True
    """
    source = Source(adata, modality)
    counts = source.dense(layer)
    require_counts(ValueRange.of(counts), source, layer)
    tmm_factor, size_factor = compute_size_factors(counts)
    if len(empty := source.adata.obs_names[size_factor == 0]):
        warn(f"{len(empty):,} samples have no counts and get the size factor 0: {listing(empty)}.")
    own = keys.slot(keys.SIZE_FACTORS, keys.OWN_SIZE_FACTOR)
    factors = {keys.TMM_FACTOR: tmm_factor, keys.SIZE_FACTOR: size_factor, own: size_factor}
    record = {"n_samples": source.adata.n_obs} | ({} if layer is None else {"layer": layer})
    source.store(storage.Result(keys.SIZE_FACTORS, record, obs=factors), copy=False)
