"""One contrast of a linear model, apart from all that it is adjusted for."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from ..._arrays import Floats, Ints

LEAST_FREEDOM = 2
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Comparison:
    """The effect of ``exposure`` on some response, with ``nuisance`` held equal.

    Its rows are samples, or donors where the exposure differs between donors and not within them.
    """

    exposure: Floats  # rows: ½ in the tested group and -½ in the baseline; a numeric one is centred, with an SD of ½
    nuisance: Floats  # rows × columns, orthonormal. They span a constant.
    unit: float  # The contrast is this many times the exposure's coefficient.
    row_of_sample: Ints
    codings: Floats  # rows × columns of the contrast, each coded like an exposure. An interaction has several.

    @classmethod
    def of(cls, design: Floats, contrast: Floats, codings: Floats) -> "Comparison":
        """Split a samples × columns ``design`` at the ``contrast`` of its coefficients, which ``codings`` follow."""
        coding = np.prod(2 * codings, axis=1) / 2
        scale = design.std(axis=0)
        varies = scale > _TOLERANCE * np.abs(design).max(axis=0)
        columns, contrast = (
            (design - design.mean(axis=0))[:, varies] / scale[varies],
            (contrast[varies] / scale[varies]),
        )
        coefficients = np.linalg.lstsq(columns, coding, rcond=_TOLERANCE)[0]
        others = columns @ linalg.null_space(contrast[None]) if len(contrast) else columns
        exposure = columns @ coefficients + coding.mean()
        return cls(exposure, _basis(others), float(contrast @ coefficients), np.arange(len(design)), codings)

    @property
    def freedom(self) -> int:
        """Return the degrees of freedom that are left to estimate noise."""
        return len(self.exposure) - self.nuisance.shape[1] - 1

    @property
    def information(self) -> float:
        """Return the precision of the exposure's coefficient, for noise of variance one."""
        return float(np.sum(self.adjusted(self.exposure) ** 2))

    @property
    def row_information(self) -> Floats:
        """Return each row's share of the information."""
        return self.adjusted(self.exposure) ** 2 / self.information

    @property
    def is_confounded(self) -> bool:
        """Tell whether the nuisance leaves nothing of the exposure."""
        return self.information < _TOLERANCE

    def adjusted(self, values: Floats) -> Floats:
        """Remove the nuisance from ``values``, whose last axis is the rows."""
        basis = self.nuisance.astype(values.dtype)
        return values - values @ basis @ basis.T

    def sample_weights(self) -> Floats:
        """Return the weights that sum samples' values to the least-squares estimate of the contrast."""
        weights = self.adjusted(self.exposure) * self.unit / self.information
        return (weights / np.bincount(self.row_of_sample))[self.row_of_sample]

    def averaged(self, values: Floats) -> Floats:
        """Turn samples × columns ``values`` into rows × columns, leaving NaN out."""
        if len(self.exposure) == len(values):
            return values
        members, measured = _members(self.row_of_sample).astype(values.dtype), np.isfinite(values)
        with np.errstate(invalid="ignore"):
            return members @ np.where(measured, values, 0) / (members @ measured)

    def with_donors(self, donors: Ints) -> "Comparison":
        """Compare within donors or between their means, whichever tells more. ``donors`` numbers each sample's.

        Either way the noise is estimated from the same kind of difference as the effect. That holds for every gene,
        whether it is a donor's trait or changes from day to day.
        """
        members = _members(donors).toarray()
        if len(members) == len(donors):
            return self
        within = replace(self, nuisance=_basis(np.hstack([self.nuisance, members.T])))
        means = members / members.sum(axis=1, keepdims=True)
        between = Comparison(means @ self.exposure, _basis(means @ self.nuisance), self.unit, donors, means @ self.codings)
        # For this choice alone, donors are taken to differ as much as one donor's samples do.
        is_better = between.information / (1 + len(members) / len(donors)) > within.information
        return between if is_better else within


def _members(rows: Ints) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))


def _basis(columns: Floats) -> Floats:
    return linalg.orth(np.column_stack([np.ones(len(columns)), columns]), rcond=_TOLERANCE)
