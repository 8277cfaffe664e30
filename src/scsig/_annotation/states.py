"""Cut cells into many small clusters of like cells, whatever the reference holds."""

import numpy as np
from scipy import linalg, ndimage, sparse
from scipy.cluster import vq

from .._arrays import Floats, Ints

N_VARIABLE_GENES = 500
N_COMPONENTS = 20
CELLS_IN_A_STATE = 20
MOST_STATES = 40
_TREND_WINDOW = 101


def variable_genes(scaled: sparse.csr_array) -> Ints:
    """Return the genes whose log expression varies more than that of others at the same level."""
    logged = scaled.log1p()
    mean = logged.mean(axis=0)
    variance = logged.power(2).mean(axis=0) - mean**2
    by_level = np.argsort(mean, kind="stable")
    trend = ndimage.median_filter(variance[by_level], min(_TREND_WINDOW, len(mean)))
    excess = (variance[by_level] - trend) / np.sqrt(trend + 0.02)
    return by_level[np.argsort(-excess, kind="stable")[:N_VARIABLE_GENES]]


def find_states(scaled: Floats, n_types: int, random: np.random.Generator) -> Ints:
    """Return each cell's k-means cluster among the principal components of cells × genes counts."""
    logged = np.log1p(scaled)
    logged -= logged.mean(axis=0)
    n_cells, n_genes = logged.shape
    _, axes = linalg.eigh(logged.T @ logged, subset_by_index=(max(n_genes - N_COMPONENTS, 0), n_genes - 1))
    points = np.round(logged @ axes, 6)
    wanted = max(min(n_cells // CELLS_IN_A_STATE, MOST_STATES), 2 * n_types)
    n_states = min(wanted, len(np.unique(points[:, -1])))
    # Only `kmeans2` starts from k-means++, which finds rare cells, and only `kmeans` drops a cluster that runs empty.
    start, _ = vq.kmeans2(points, n_states, iter=1, minit="++", seed=random)
    centres, _ = vq.kmeans(points, start, thresh=1e-3)
    return vq.vq(points, centres)[0]
