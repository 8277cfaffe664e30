"""How much RNA a unit of the open and borrowed components holds, against a unit of the others.

The reference cannot sum their profile, so the samples' totals over all genes have to tell. They do in two ways.

- Whatever the known types do not account for belongs to the others. That is rough, since a change of platform alone
  lowers markers against other genes.
- Over the samples, the total of a unit lies on a line: from the known types' RNA, where there is nothing else, to that
  of the others. This needs no allowance for the platform, but it needs samples whose shares differ.

The first gives the line's expected slope. The closer the samples lie to a line, the more their own slope counts.
"""

import numpy as np

from .._arrays import Floats
from . import priors
from .centre import Centre
from .fit import CohortFit
from .inputs import Samples
from .model import Model, agreement

_LEAST_RELATIVE_RNA = 0.3  # In a unit of any component, over that in a unit of the mean sample.
_LEAST_KNOWN, _MOST_KNOWN = 0.02, 0.95
_LEAST_SCATTER = 1e-3


def open_rna_per_unit(fit: CohortFit, model: Model, pooled: Samples, totals: Floats) -> float:
    """Return the ratio, given the mean sample and the fitted samples' ``totals``."""
    units, components = fit.amounts.sum(axis=1), model.components
    share, total = fit.amounts @ components.is_added / units, totals / units
    known = _known_share_of_rna(model, pooled, fit.centre)
    # A borrowed type has a whole profile, so only the open part is expected to tilt the line, as far as it shows.
    open_part = np.mean(fit.amounts @ components.is_open / units) / share.mean() * min(fit.signs.of_known_types, 1)
    expected_slope = open_part * ((1 - known) / share.mean() - known / (1 - share.mean()))

    from_mean, excess = share - share.mean(), total / total.mean() - 1
    covariance = np.mean(from_mean * excess)
    doubt = 2 * np.mean((excess - covariance / (share.var() + _LEAST_SCATTER) * from_mean) ** 2) + _LEAST_SCATTER
    slope = (covariance + doubt * expected_slope) / (share.var() + doubt)
    of_known, of_open = np.maximum(1 + slope * (np.array([0, 1]) - share.mean()), _LEAST_RELATIVE_RNA)
    return float(of_open / of_known)


def _known_share_of_rna(model: Model, pooled: Samples, centre: Centre) -> float:
    """Return the share of the mean sample's RNA that the known types account for, had the platform lost none."""
    amounts = np.exp(centre.log_amounts) * ~model.components.is_added
    accounted_for = amounts @ model.profiles @ np.exp(centre.trend * model.abundance) / pooled.expression.sum()
    lost = priors.LOST_TO_PLATFORM * (1 - agreement(centre.mismatch) ** 2)
    return float(np.clip(accounted_for / (1 - lost), _LEAST_KNOWN, _MOST_KNOWN))
