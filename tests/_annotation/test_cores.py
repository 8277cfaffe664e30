from types import SimpleNamespace

import numpy as np
import pytest
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform

from scsig._annotation.constants import BACKGROUND
from scsig._annotation.cores import Cores
from scsig._annotation.relatives import Relatives
from scsig._annotation.states import Pools


def cores_of(means, n_cells, label, match):
    pools = Pools(means, np.asarray(n_cells, float)[:, None], BACKGROUND)
    return Cores.of(SimpleNamespace(pools=pools, closest=np.asarray(label)), np.asarray(match))


@pytest.mark.parametrize("seed", range(3))
def test_the_gap_to_a_core_is_the_height_at_which_single_linkage_joins_them(seed):
    means = np.random.default_rng(seed).lognormal(size=(12, 5))
    cores = cores_of(means, np.full(12, 1e9), np.zeros(12, int), np.eye(12)[4])
    heights = squareform(cophenet(linkage(np.log(means + BACKGROUND), "single", "sqeuclidean")))
    np.testing.assert_allclose(cores.gap(Relatives.of(means[:2], np.ones(5))), heights[4], rtol=1e-3, atol=1e-3)


def test_each_other_label_counts_once_and_by_its_core():
    cores = cores_of(np.ones((4, 2)), [900, 100, 20, 20], label=[0, 0, 1, 2], match=[0, 1, 1, 1])
    np.testing.assert_allclose(cores.mean_of_other_labels(np.array([99.0, 2, 4, 8])), [6, 6, 5, 3], rtol=1e-6)
