"""The peers of `tl.annotate`. Each trains on log-normalised cells, and returns a function that labels others."""

import logging

import celltypist
import decoupler as dc
import pandas as pd
import scanpy as sc

logging.disable(logging.WARNING)
N_MARKERS = 50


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

    def label(cells):
        dc.mt.ulm(cells, net, empty=False)
        return cells.obsm["score_ulm"].idxmax(axis=1)

    return label


def train_celltypist(logged):
    """CellTypist 1.7 cannot train with its default solver on scikit-learn 1.9, so this is its SGD option."""
    model = celltypist.train(logged, "cell_type", use_SGD=True, random_state=0)
    return lambda cells: celltypist.annotate(cells, model).predicted_labels["predicted_labels"]


PEERS = {"ULM": train_ulm, "CellTypist": train_celltypist}
