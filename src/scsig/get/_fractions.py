"""Read estimated fractions and their uncertainty."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from .._data import deconvolved, keys
from .._data.messages import require_choice, warn
from .._data.source import Data, Source
from .._data.stored_deconvolution import StoredDeconvolution
from .._deconvolution import simplex

if TYPE_CHECKING:
    from .._arrays import Floats

# Two types are unresolved if the split between them is this uncertain, and their errors run against each other.
_LEAST_SPLIT_SD = 0.15
_GREATEST_CORRELATION = -0.5


def fractions(
    bulk: Data,
    *,
    key: str = keys.BLADE,
    kind: Literal["cells", "rna"] = "cells",
    parents: bool = False,
    unexplained: bool = False,
    modality: str | None = None,
) -> pd.DataFrame:
    """Return each sample's estimated composition.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade` or :func:`scsig.tl.deconvolve_linear`.
    key
        That call's ``key_added``.
    kind
        Fractions of cells, or shares of RNA. Where a result holds only shares, as from a linear method without
        ``rna_per_cell``, asking for cells returns them with a warning.
    parents
        Add a column for the total of each parent in the hierarchy.
    unexplained
        Give shares of the whole sample, with the column ``"unexplained"`` for content that the reference lacks. Its
        cells are taken to hold as much RNA as the sample's other cells. By default the types alone sum to one.
    modality
        The modality to use, for a MuData.

    Returns
    -------
    Samples × types. ``attrs["kind"]`` says which kind it holds.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> scsig.get.fractions(bulk).sum(axis=1).round(6).unique().tolist()
    [1.0]
    """
    stored = _read(bulk, key, kind, parents, modality)
    table = stored.table(stored.totals)
    if unexplained:
        share = stored.result.unexplained()
        table *= 1 - share[:, None]
        table[deconvolved.UNEXPLAINED] = share
    return table


def fraction_intervals(
    bulk: Data,
    *,
    level: float = 0.9,
    key: str = keys.BLADE,
    kind: Literal["cells", "rna"] = "cells",
    parents: bool = False,
    modality: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return credible intervals of the fractions, which include the mismatch between reference and cohort.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade`.
    level
        The probability that an interval holds the truth.
    key, kind, parents, modality
        As in :func:`fractions`.

    Returns
    -------
    The lower and the upper bounds, each samples × types.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> lower, upper = scsig.get.fraction_intervals(bulk)
    >>> bool((lower < upper).all(axis=None))
    True
    """
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, not {level!r}.")
    stored = _read(bulk, key, kind, parents, modality)
    variance = simplex.variance_of_totals(stored.covariance(), stored.members)
    lower, upper = simplex.interval(stored.totals, variance, level, stored.hidden_sd)
    return stored.table(lower), stored.table(upper)


def unresolved_types(bulk: Data, *, key: str = keys.BLADE, modality: str | None = None) -> pd.DataFrame:
    """Name the pairs of types that this cohort and reference cannot tell apart. Trust their sum, not their split.

    Parameters
    ----------
    bulk
        After :func:`scsig.tl.blade`.
    key, modality
        As in :func:`fractions`.

    Returns
    -------
    One row a pair, worst first: ``first``, ``second``, the ``correlation`` of their errors, and ``split_sd``, the
    uncertainty of one's share of their sum.

    Examples
    --------
    >>> import scsig
    >>> bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_types=3)
    >>> log_mean["twin"], log_sd["twin"] = log_mean.iloc[:, 0], log_sd.iloc[:, 0] / 1.01
    >>> scsig.tl.blade(bulk, scsig.pp.reference_from_moments(log_mean, log_sd))
    >>> scsig.get.unresolved_types(bulk)["second"].tolist()
    ['twin']
    """
    stored = _read(bulk, key, "rna", False, modality)
    fitted = np.isfinite(stored.totals).all(axis=1)
    correlation, split_sd = simplex.confusion(stored.totals[fitted], stored.covariance()[fitted])
    first, second = np.nonzero(np.triu((correlation < _GREATEST_CORRELATION) & (split_sd > _LEAST_SPLIT_SD), 1))
    pairs = {
        "first": stored.names[first],
        "second": stored.names[second],
        "correlation": correlation[first, second],
        "split_sd": split_sd[first, second],
    }
    return pd.DataFrame(pairs).sort_values("correlation", ignore_index=True)


@dataclass(frozen=True)
class _Stored:
    result: StoredDeconvolution
    part: str
    kind: str
    names: pd.Index
    members: Floats  # names × types
    totals: Floats  # samples × names
    hidden_sd: float

    def table(self, values: Floats) -> pd.DataFrame:
        table = pd.DataFrame(values, index=self.result.source.adata.obs_names, columns=self.names)
        table.attrs["kind"] = self.kind
        return table

    def covariance(self) -> Floats:
        return self.result.covariance(deconvolved.COVARIANCE[self.part])


def _read(bulk: Data, key: str, kind: str, parents: bool, modality: str | None) -> _Stored:
    require_choice("kind", kind, (deconvolved.CELLS, deconvolved.RNA))
    source = Source(bulk, modality)
    result = StoredDeconvolution.read(source, key)
    part = deconvolved.FRACTIONS
    if kind == deconvolved.RNA and result.has("obsm", deconvolved.RNA_SHARES):
        part = deconvolved.RNA_SHARES
    elif deconvolved.kind_of(source, key) != kind:
        kind = deconvolved.RNA
        warn(
            "These are shares of RNA and not fractions of cells, since RNA per cell is unknown. Ask for "
            '`kind="rna"`, or deconvolve with `rna_per_cell`.'
        )
    if parents and not len(result.record.get("parents", ())):
        raise ValueError("This result has no hierarchy. Pass `hierarchy` to `scsig.tl.blade`.")
    members, hidden_sd = result.members(parents=parents), float(result.record.get("hidden_sd", 0))
    totals = result.by_sample(part).to_numpy() @ members.to_numpy().T
    return _Stored(result, part, kind, members.index, members.to_numpy(), totals, hidden_sd)
