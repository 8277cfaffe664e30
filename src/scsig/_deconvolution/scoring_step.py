"""One Fisher-scoring step in the samples' amounts and the centre together.

Given the centre, samples are independent. So each sample is eliminated from the normal equations by a small solve, and
what remains is one system for the centre.
"""

from dataclasses import dataclass

import numpy as np

from .._arrays import Floats
from .likelihood import Mixture, Residuals, sum_of_products

# A gamma prior on each amount over the centre. It keeps the logarithm finite, and is far weaker than a single marker.
_PULL_TO_THE_CENTRE = 0.04


@dataclass(frozen=True)
class Step:
    """The solution of the normal equations."""

    centre: Floats  # in the log amounts and, last, the trend
    information: Floats  # about the centre, with the samples' amounts free
    _solved: Floats  # samples × components × (components + 1)

    def of_samples(self, centre_step: Floats) -> Floats:
        """Return each sample's step in its log amounts over the centre, if the centre takes ``centre_step``."""
        return self._solved @ np.append(-centre_step[:-1], 1)


def joint_step(
    fit: Residuals,
    mixture: Mixture,
    weights: Floats,
    relative: Floats,
    of_samples: tuple[Floats, Floats],
    of_centre: tuple[Floats, Floats],
) -> Step:
    """Solve for the step, from the gradients and curvatures ``of_samples`` and, by the mean sample, ``of_centre``.

    ``relative`` holds the samples' amounts over the centre. Raising a component's centre moves a sample's log mean by
    its share of the gene in that sample, less its share in the cohort, since each gene's mean is held at its own.
    """
    (gradient, curvature), (centre_gradient, centre_curvature) = of_samples, of_centre
    precision, total = weights * fit.precision * fit.signal**2, mixture.profiles.sum(axis=0)
    rows = np.vstack([precision / (fit.expected * total), precision.sum(axis=0) / total**2])
    products = sum_of_products(rows, mixture.profiles)
    sample_by_cohort, cohort_by_cohort = products[:-1] * relative[:, :, None], products[-1]
    cross = curvature - sample_by_cohort

    # The centre is the mean of the amounts, so each sample feels its part of the pull on it.
    part = relative / len(relative)
    pull = gradient + _PULL_TO_THE_CENTRE * (1 - relative) + centre_gradient[:-1] * part
    diagonal = np.maximum(-pull, 0) + _PULL_TO_THE_CENTRE * relative + np.diag(centre_curvature)[:-1] * part
    solved = np.linalg.solve(
        curvature + diagonal[:, :, None] * np.eye(relative.shape[1]), np.concatenate([cross, pull[:, :, None]], axis=2)
    )
    eliminated = np.sum(cross.swapaxes(1, 2) @ solved, axis=0)
    information, total_gradient = centre_curvature.copy(), centre_gradient.copy()
    information[:-1, :-1] += np.sum(cross - sample_by_cohort.swapaxes(1, 2), axis=0) + cohort_by_cohort
    information[:-1, :-1] -= eliminated[:, :-1]
    total_gradient[:-1] += gradient.sum(axis=0) - eliminated[:, -1]
    return Step(np.linalg.solve(information, total_gradient), information, solved)
