"""Remove study effects from a fitted catalogue."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .._arrays import Seed
from .._data import keys, storage
from .._data.limits import require_memory
from .._data.messages import require_choice
from .._data.source import Data, Source
from .._reference.adjustment import draw_samples, subtract_study_effects
from .._reference.reference import fitted_nodes, fitted_size_factors, load_reference, made_from
from .._reference.samples import read_counts
from .._reference.study_effects import read_study_effects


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
    if reference.cell_type_key is None:
        raise ValueError(f"uns[{key!r}] is compact or was not fitted to samples, so there are none to adjust.")
    if key_added in (key, reference.layer):
        raise ValueError(f"`key_added={key_added!r}` would overwrite the fit or its counts.")
    require_memory(12.0 * source.adata.n_obs * source.adata.n_vars, "The adjusted layer", "Work on fewer genes.")

    study_effect = read_study_effects(source, key)
    if method == "subtract":
        adjusted = subtract_study_effects(
            read_counts(source, reference.layer), study_effect, fitted_size_factors(source, key)
        )
    else:
        node = fitted_nodes(source, key)
        node = node.where(~np.isnan(study_effect).all(axis=1))
        adjusted = draw_samples(load_reference(source, key, sorted(node.dropna().unique())), node, interval, rng)
    record = {"method": method, "interval": interval} | made_from(key, reference)
    layers = {key_added: adjusted.astype(np.float32, copy=False)}
    return source.store(storage.Result(key_added, record, layers=layers), copy=copy)
