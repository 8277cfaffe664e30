"""Remove study effects from a fitted catalogue."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd

from .._arrays import Floats, Seed
from .._data import keys, storage
from .._data.limits import require_memory
from .._data.messages import require_choice
from .._data.names import order_by_name
from .._data.source import Data, Source
from .._multilevel.predictive import draw_central
from .._parallel import map_blocks
from .._reference.reference import Reference, fitted_nodes, fitted_size_factors, load_reference, made_from
from .._reference.samples import read_counts

_GENES_PER_BLOCK = 2_000


def adjust(
    adata: Data,
    *,
    method: Literal["predictive", "subtract"] = "predictive",
    interval: float = 0.8,
    rng: Seed = 0,
    key: str = keys.MULTILEVEL,
    key_added: str = keys.ADJUSTED,
    modality: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Make a data set without study effects, with all samples at size factor 1.

    Parameters
    ----------
    adata
        A reference fitted by :func:`fit_multilevel`.
    method
        ``"predictive"`` replaces each sample by a draw from its type's posterior, as in the cellsig paper, and so fills
        the genes that it lacks. It suits signature tools. It keeps nothing of the sample: never test on it.
        ``"subtract"`` divides the sample's own counts by its study effect, and suits plots and clustering.
    interval
        The central share of the predictive distribution that draws stay within. Its ends are estimated from 100
        draws or more.
    rng
        Seeds the draws.
    key
        The fit to read. Counts come from the layer that it was fitted to.
    key_added
        The name of the layer.
    modality
        The modality to use, for a MuData.
    copy
        Return a copy instead of writing in place.

    Returns
    -------
    ``None``, or the copy.

    ``layers["adjusted"]``
        On the scale of counts. NaN where there is nothing to go on, and for samples that the fit left out.
    ``uns["adjusted"]``
        The options, and the fit that was used.

    Examples
    --------
    >>> import scsig
    >>> samples = scsig.datasets.catalogue(n_genes=200)
    >>> scsig.tl.fit_multilevel(samples)
    >>> scsig.tl.adjust(samples)
    >>> samples.layers["adjusted"].shape
    (80, 200)
    """
    source = Source(adata, modality)
    storage.require_valid_key(key_added)
    require_choice("method", method, ("predictive", "subtract"))
    if not 0 < interval <= 1:
        raise ValueError(f"`interval` must be above 0 and at most 1, not {interval}.")
    reference = load_reference(source, key)
    effect_slot = keys.own_slot(keys.STUDY_EFFECT, key, keys.MULTILEVEL)
    if reference.cell_type_key is None:
        raise ValueError(f"uns[{key!r}] is compact or was not fitted to samples, so there are none to adjust.")
    if key_added in (key, effect_slot, reference.layer):
        raise ValueError(f"`key_added={key_added!r}` would overwrite the fit or its counts.")
    require_memory(12.0 * source.adata.n_obs * source.adata.n_vars, "The adjusted layer", "Work on fewer genes.")

    study_effect = np.asarray(source.matrix(effect_slot))
    if method == "subtract":
        counts = read_counts(source, reference.layer)
        with np.errstate(invalid="ignore"):  # A sample without counts has size factor 0.
            adjusted = counts * np.exp(-study_effect) / fitted_size_factors(source, key)[:, None].astype(np.float32)
    else:
        node = fitted_nodes(source, key)
        node = node.where(~np.isnan(study_effect).all(axis=1))
        adjusted = _draw(load_reference(source, key, sorted(node.dropna().unique())), node, interval, rng)
    record = {"method": method, "interval": interval} | made_from(key, reference)
    layers = {key_added: adjusted.astype(np.float32, copy=False)}
    return source.store(storage.Result(key_added, record, layers=layers), copy=copy)


def _draw(reference: Reference, node: pd.Series, interval: float, rng: Seed) -> Floats:
    """Draw in the order of names, from a stream per block, so that neither order nor threads change the result."""
    adjusted = np.full((len(node), len(reference.genes)), np.nan, dtype=np.float32)
    # The unknown effect of a lone study moves all its samples alike, and is no scatter between them.
    sd = np.sqrt(reference.own_variance) if reference.n_studies == 1 else reference.sd
    all_genes, all_samples = order_by_name(reference.genes), order_by_name(node.index)
    rows = [all_samples[node.to_numpy()[all_samples] == label] for label in reference.cell_types]
    seed = np.random.default_rng(rng).integers(2**63)

    def draw_block(block: slice) -> None:
        random = np.random.default_rng([seed, block.start])
        for column, samples in enumerate(rows):
            genes = all_genes[block][~np.isnan(reference.mean[all_genes[block], column])]
            mean, spread, overdispersion = (
                part[genes, column] for part in (reference.mean, sd, reference.overdispersion)
            )
            adjusted[np.ix_(samples, genes)] = draw_central(
                mean, spread, overdispersion, len(samples), interval, random
            )

    map_blocks(draw_block, len(all_genes), _GENES_PER_BLOCK, description="Drawing samples")
    return adjusted
