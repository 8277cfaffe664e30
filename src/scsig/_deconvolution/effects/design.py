"""One contrast of a linear model, apart from all that it is adjusted for."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse, stats

from ..._arrays import Bools, Floats, Ints
from . import priors

LEAST_FREEDOM = 2
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Comparison:
    """The effect of ``exposure`` on some response, with ``nuisance`` held equal.

    The *exposure* codes the difference that is tested, and the *nuisance* is the rest of the design, such as batch.
    The rows are samples, donors' means, or some of each: see `with_donors`.
    """

    exposure: Floats  # rows: ½ in the tested group and -½ in the baseline; a numeric one is centred, with an SD of ½
    nuisance: Floats  # rows × columns, orthonormal. They span a constant.
    unit: float  # The contrast is this many times the exposure's coefficient.
    codings: Floats  # samples × columns of the contrast, each coded like an exposure. An interaction has several.
    members: sparse.csr_array  # rows × samples: the weights that average samples to rows
    is_mean: Bools  # rows: those that are a donor's mean
    weight_of_means: float = 1.0  # The precision of such a row, where that of a sample is one.

    @classmethod
    def of(cls, design: Floats, contrast: Floats, codings: Floats) -> "Comparison":
        """Split a samples × columns ``design`` at the ``contrast`` of its coefficients, which ``codings`` follow."""
        coding = _product(codings)
        scale = design.std(axis=0)
        varies = scale > _TOLERANCE * np.abs(design).max(axis=0)
        columns, contrast = (
            (design - design.mean(axis=0))[:, varies] / scale[varies],
            (contrast[varies] / scale[varies]),
        )
        coefficients = np.linalg.lstsq(columns, coding, rcond=_TOLERANCE)[0]
        others = columns @ linalg.null_space(contrast[None]) if len(contrast) else columns
        exposure = columns @ coefficients + coding.mean()
        each, is_mean = _means(np.arange(len(design))), np.zeros(len(design), dtype=bool)
        return cls(exposure, _basis(others), float(contrast @ coefficients), codings, each, is_mean)

    @property
    def sample_exposure(self) -> Floats:
        """Return the exposure of each sample."""
        return _product(self.codings)

    @property
    def row_scale(self) -> Floats:
        """Return the factors that give all rows' noise the same size."""
        return np.where(self.is_mean, np.sqrt(self.weight_of_means), 1)

    @property
    def freedom(self) -> int:
        """Return the degrees of freedom that are left to estimate noise."""
        return len(self.exposure) - self.nuisance.shape[1] - 1

    @property
    def information(self) -> float:
        """Return the precision of the exposure's coefficient, for noise of variance one."""
        return float(np.sum((self.adjusted(self.exposure) * self.row_scale) ** 2))

    @property
    def row_weights(self) -> Floats:
        """Return the weights that sum rows' values to the least-squares estimate of the exposure's coefficient."""
        return self.adjusted(self.exposure) * self.row_scale**2 / self.information

    @property
    def row_information(self) -> Floats:
        """Return each row's share of the information."""
        return self.row_weights * self.adjusted(self.exposure)

    @property
    def kinds_of_row(self) -> Floats:
        """Return kinds × rows. Each kind has a noise of its own: samples, donors' means, and groups not compared."""
        is_compared = self.members @ np.abs(self.sample_exposure) > 0
        kinds = []
        for rows in (self.is_mean == is_mean for is_mean in np.unique(self.is_mean)):
            parts = [rows & is_compared, rows & ~is_compared]
            kinds += parts if (np.array(parts) @ self.row_freedom > LEAST_FREEDOM - 0.5).all() else [rows]
        return np.array(kinds, dtype=float)

    @property
    def row_freedom(self) -> Floats:
        """Return each row's part of the `freedom`."""
        return 1 - np.sum(self.nuisance**2, axis=1) - self.row_information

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
        return self.unit * self.row_weights @ self.members

    def averaged(self, values: Floats) -> Floats:
        """Turn samples × columns ``values`` into rows × columns, leaving NaN out."""
        if len(self.exposure) == len(values) and not self.is_mean.any():
            return values
        members, measured = self.members.astype(values.dtype), np.isfinite(values)
        with np.errstate(invalid="ignore"):
            return members @ np.where(measured, values, 0) / (members @ measured)

    def with_donors(self, donors: Ints) -> "Comparison":
        """Compare samples within donors, compare donors' means, or both. ``donors`` numbers each sample's.

        The two comparisons are independent, and each has its own noise. That holds for every gene, whether it is a
        donor's trait or changes from day to day. One that would add little is left out.
        """
        means = _means(donors)
        if means.shape[0] == len(donors):
            return self
        repeated = np.flatnonzero(np.bincount(donors)[donors] > 1)
        within = self._of_rows(self.members[repeated], is_mean=False, held=means[:, repeated].toarray().T)
        # Until `weighted_by` has seen data, donors are taken to differ as much as one donor's samples do.
        between = self._of_rows(means, is_mean=True, held=np.empty((means.shape[0], 0)))
        between = replace(between, weight_of_means=1 / (1 + means.shape[0] / len(donors)))
        usable = [part for part in (within, between) if part.freedom >= LEAST_FREEDOM and not part.is_confounded]
        ranked = sorted(usable or (within, between), key=lambda part: -part.information)
        if len(usable) < 2 or ranked[1].information < priors.LEAST_ADDED_INFORMATION * ranked[0].information:
            return replace(ranked[0], weight_of_means=1.0)
        return replace(
            between,
            exposure=np.r_[within.exposure, between.exposure],
            nuisance=linalg.block_diag(within.nuisance, between.nuisance),
            members=sparse.vstack([within.members, between.members], format="csr"),
            is_mean=np.r_[within.is_mean, between.is_mean],
        )

    def weighted_by(self, values: Floats) -> "Comparison":
        """Weigh donors' means against samples by their noise in the typical one of series × rows ``values``."""
        if self.is_mean.all() or not self.is_mean.any():
            return self
        kinds = np.array([~self.is_mean, self.is_mean], dtype=float)
        residuals = self.adjusted(values - np.outer(values @ self.row_weights, self.exposure))
        freedom = kinds @ self.row_freedom
        of_samples, of_means = kinds @ residuals.T**2 / freedom[:, None] + priors.LEAST_NOISE**2
        # A mean is never surer than if donors did not differ at all.
        most = self.members.shape[1] / self.is_mean.sum()
        return replace(self, weight_of_means=min(np.median(of_samples / of_means) / stats.f.median(*freedom), most))

    def _of_rows(self, members: sparse.csr_array, *, is_mean: bool, held: Floats) -> "Comparison":
        """Average the samples to rows, and hold further rows × columns equal."""
        nuisance = _basis(np.hstack([members @ self.nuisance, held]))
        marks = np.full(members.shape[0], is_mean)
        return replace(self, exposure=members @ self.exposure, nuisance=nuisance, members=members, is_mean=marks)


def _product(codings: Floats) -> Floats:
    return np.prod(2 * codings, axis=1) / 2


def _means(rows: Ints) -> sparse.csr_array:
    return sparse.csr_array((1 / np.bincount(rows)[rows], (rows, np.arange(len(rows)))))


def _basis(columns: Floats) -> Floats:
    return linalg.orth(np.column_stack([np.ones(len(columns)), columns]), rcond=_TOLERANCE)
