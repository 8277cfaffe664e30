"""Cut cells into states: many small clusters of like cells, whatever the reference holds."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from .._arrays import Floats, Ints
from . import constants

_TREND_WINDOW = 101


@dataclass(frozen=True)
class Pools:
    """The mean expression of groups of cells."""

    mean: Floats  # groups × genes; counts at the common depth
    n_cells: Floats  # groups × 1; a cell below the common depth counts in part
    floor: float  # counts that are added to every mean

    @property
    def background(self) -> Floats:
        """Return groups × 1: the count below which a group cannot tell counts apart, half a read included."""
        return self.floor + 0.5 / self.n_cells

    def noise(self, expression: Floats) -> Floats:
        """Return the variance of log(mean + background) from sampling cells, given the true ``expression``."""
        return expression * (1 + expression) / (self.n_cells * (expression + self.background) ** 2)


def pool(values: Floats, group: Ints, weight: Floats) -> Pools:
    """Average the rows of ``values`` within groups numbered from 0."""
    members = sparse.csc_array((weight, group, np.arange(len(group) + 1)))
    n_cells = np.bincount(group, weight).astype(weight.dtype)[:, None]
    return Pools(members @ values / n_cells, n_cells, constants.BACKGROUND)


def variable_genes(scaled: sparse.csr_array) -> Ints:
    """Return the genes whose log expression varies more than that of others with the same mean."""
    n_cells, n_genes = scaled.shape
    logged = sparse.csr_array((np.log1p(scaled.data), scaled.indices, scaled.indptr), scaled.shape)
    mean = logged.sum(axis=0) / n_cells
    logged.data **= 2
    variance = logged.sum(axis=0) / n_cells - mean**2
    by_mean = np.argsort(mean, kind="stable")
    trend = ndimage.median_filter(variance[by_mean], min(_TREND_WINDOW, n_genes))
    excess = (variance[by_mean] - trend) / np.sqrt(trend + 0.02)
    return by_mean[np.argsort(-excess, kind="stable")[: constants.N_VARIABLE_GENES]]


def find_states(scaled: Floats, n_types: int, random: np.random.Generator) -> Ints:
    """Return each cell's k-means cluster among the principal components of cells × genes counts."""
    from sklearn import config_context
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.exceptions import ConvergenceWarning

    logged, n_cells = np.log1p(scaled), len(scaled)
    wanted = max(n_cells // constants.CELLS_IN_A_STATE, min(2 * n_types, n_cells // 3))
    n_states = min(wanted, constants.MOST_STATES, max(int(scaled.sum() / constants.READS_IN_A_STATE), n_types))
    if n_states < 2 or (logged == logged[0]).all():
        return np.zeros(n_cells, dtype=int)
    seed = int(random.integers(2**31))
    pca = PCA(min(constants.N_COMPONENTS, *logged.shape), svd_solver="randomized", iterated_power=2, random_state=seed)
    # On one thread the result is the same on any machine's cores, and survives a fork.
    with _thread_pools().limit(limits=1), config_context(assume_finite=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Identical cells may leave fewer states than asked for.
        points = pca.fit_transform(logged).astype(float)
        return KMeans(n_states, n_init=1, max_iter=20, random_state=seed).fit_predict(points)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
