"""Cells drawn from the measured profiles of solid tissues, against a reference of another organ or platform."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig

# The grouping of the authors' labels is model-labelled.
TYPES = ["T", "B", "macrophage", "mast", "endothelial", "fibroblast"]
STATES = {
    "kidney_li_states": ["T-cell_CD", "B-cell", "Mac|TAM", "Mast", "EC_", "Collagen Fibro|MMP Fibro"],
    "ovary_hippen_ref": ["^T cells", "^B cells", "Macrophages", "Mast", "Endothelial", "Fibroblasts"],
}


def drawn(profiles, patterns, types=TYPES, each=60, depth=3000, platform_sd=0, seed=0):
    random, totals = np.random.default_rng(seed), sparse.csr_array(profiles.X)
    states = profiles.obs.get("cell_state", profiles.obs["cell_type"]).astype(str)
    means = np.array([totals[states.str.contains(pattern).to_numpy()].sum(axis=0) for pattern in patterns], float)
    genes = np.argsort(-(means / means.sum(axis=1, keepdims=True)).sum(axis=0))[:5000]
    rates = means[:, genes].repeat(each, axis=0) * random.gamma(2, size=(len(types) * each, len(genes)))
    if platform_sd:
        rates *= random.lognormal(0, platform_sd, len(genes))
    counts = random.poisson(depth * rates / rates.sum(axis=1, keepdims=True))
    obs = pd.DataFrame({"cell_type": np.repeat(types, each), "study": "one"}).rename(index=str)
    return ad.AnnData(counts, obs, profiles.var.iloc[genes, :0])


@pytest.fixture(scope="module", params=[1, -1], ids=["kidney to ovary", "ovary to kidney"])
def labelled_and_query(real, request):
    return [drawn(real(f"bed/references/{name}"), patterns) for name, patterns in STATES.items()][:: request.param]


def annotated(cells, labelled):
    reference = scsig.pp.pseudobulk(labelled, "cell_type", study_key="study")
    scsig.tl.fit_multilevel(reference)
    return scsig.tl.annotate(cells, reference, copy=True).obs


def labels(cells, labelled):
    return annotated(cells, labelled)["scsig_cell_type"].astype(str)


def test_each_type_keeps_its_name_in_another_organ(labelled_and_query):
    labelled, query = labelled_and_query
    truth = query.obs["cell_type"]
    assert (labels(query, labelled) == truth).groupby(truth).mean().min() > 0.9


@pytest.mark.parametrize("missing", ["endothelial", "fibroblast", "macrophage"])
def test_a_missing_type_is_unknown_in_another_organ(labelled_and_query, missing):
    labelled, query = labelled_and_query
    unknown = labels(query, labelled[labelled.obs["cell_type"] != missing]) == "unknown"
    lacking = query.obs["cell_type"] == missing
    assert unknown[lacking].mean() >= 0.8
    assert unknown[~lacking].mean() <= 0.03


def test_missing_interneurons_mostly_do_not_confidently_take_the_name_of_a_sibling(real):
    profiles, siblings = real("bed/references/brain_allen_ref"), ["PVALB", "SST", "VIP", "LAMP5"]
    types = [*siblings, "IT", "Astrocyte", "Microglia", "Oligodendrocyte", "OPC"]
    labelled, query = drawn(profiles, types, types), drawn(profiles, types, types, platform_sd=0.6, seed=1)
    calls = pd.concat(
        annotated(query, labelled[labelled.obs["cell_type"] != name]).assign(left_out=name) for name in siblings
    )
    sure, lacking = calls["scsig_confidence"] > 0.8, calls["cell_type"] == calls["left_out"]
    assert (sure & (calls["scsig_cell_type"] != "unknown"))[lacking].mean() < 0.2
    assert (sure & (calls["scsig_cell_type"].astype(str) == calls["cell_type"]))[~lacking].mean() > 0.8
