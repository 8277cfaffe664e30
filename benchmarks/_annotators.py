"""The peers of `tl.annotate`. Each trains on log-normalised cells, and returns a function that labels others."""

import logging
import sys

import celltypist
import decoupler as dc
import pandas as pd
import scanpy as sc
import sklearn
from packaging.version import Version

if Version(sklearn.__version__) >= Version("1.8"):
    sys.exit("CellTypist 1.7 needs an older scikit-learn to train: pip install 'scikit-learn<1.8'")

logging.disable(logging.WARNING)
N_MARKERS = 50
VERSIONS = f"decoupler {dc.__version__} and CellTypist {celltypist.__version__}, on scikit-learn {sklearn.__version__}"


def log_normalised(cells):
    logged = cells.copy()
    sc.pp.normalize_total(logged, target_sum=1e4)
    sc.pp.log1p(logged)
    return logged


def train_ulm(logged):
    """decoupler's ULM on each type's best Wilcoxon markers. Types of a single cell cannot be tested."""
    sizes = logged.obs["cell_type"].value_counts()
    sc.tl.rank_genes_groups(
        logged, "cell_type", groups=list(sizes.index[sizes > 1]), method="wilcoxon", n_genes=N_MARKERS
    )
    net = pd.DataFrame(logged.uns["rank_genes_groups"]["names"]).melt(var_name="source", value_name="target")

    def label(cells, *, by_cluster=False):
        if by_cluster:
            dc.mt.ulm(cells, net, empty=False)
            ranked = dc.tl.rankby_group(dc.pp.get_obsm(cells, "score_ulm"), "leiden")
            return cells.obs["leiden"].map(ranked[ranked["stat"] > 0].groupby("group")["name"].first().to_dict())
        # Unscaled, the type whose markers are abundant in every cell would have the highest score in most.
        scaled = sc.pp.scale(cells, copy=True)
        dc.mt.ulm(scaled, net, empty=False)
        return scaled.obsm["score_ulm"].idxmax(axis=1)

    return label


def train_celltypist(logged):
    """CellTypist with its defaults. For majority voting it finds small clusters of its own."""
    model = celltypist.train(logged, "cell_type")

    def label(cells, *, by_cluster=False):
        labels = celltypist.annotate(cells, model, majority_voting=by_cluster).predicted_labels
        return labels["majority_voting" if by_cluster else "predicted_labels"]

    return label


PEERS = {"ULM": train_ulm, "CellTypist": train_celltypist}
