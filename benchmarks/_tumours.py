"""Tumours mixed from one study's cell states, to be deconvolved with another cancer's reference."""

from functools import cache

import numpy as np
from _common import real
from anndata import AnnData

import scsig

# Each study's file, and its label for malignant cells.
STUDIES = {
    "lung": ("bed/references/lung_xing_states", "Malignant"),
    "kidney": ("bed/references/kidney_li_states", "Malignant"),
    "melanoma": ("profiles/melanoma_tirosh_states", "Melanoma cells"),
}
NOT_MIXED = ["Epi", "Epithelial", "Erythroblast"]
N_SAMPLES, PURITIES = 40, (0.2, 0.9)


@cache
def reference(study, with_tumour):
    file, label = STUDIES[study]
    states = real(file)
    return scsig.pp.reference_from_profiles(states if with_tumour else states[states.obs["cell_type"] != label].copy())


@cache
def mixtures(study, purities=PURITIES):
    """Each sample has one patient's tumour. Returns the bulk with the true purities and malignant profiles."""
    random, (file, label) = np.random.default_rng(0), STUDIES[study]
    states = real(file)
    profiles, types = states.X / states.X.sum(axis=1, keepdims=True), states.obs["cell_type"].to_numpy(str)
    normal = sorted(set(types) - {label, *NOT_MIXED})
    purity = random.uniform(*purities, (N_SAMPLES, 1))
    malignant = random.choice(profiles[types == label], N_SAMPLES)
    mixed = purity * malignant
    for name, share in zip(normal, random.dirichlet(np.full(len(normal), 1.5), N_SAMPLES).T, strict=True):
        own = profiles[types == name]
        mixed += (1 - purity) * share[:, None] * (random.dirichlet(np.ones(len(own)), N_SAMPLES) @ own)
    return AnnData(random.poisson(2e7 * mixed).astype(np.float32), var=states.var[[]]), purity[:, 0], malignant


def score(study, against, with_tumour, purify=True, purities=PURITIES):
    bulk, purity, malignant = mixtures(study, purities)
    label = STUDIES[against][1] if with_tumour else "malignant"
    options = {"malignant": label if with_tumour else True, "purify": purify, "copy": True}
    bulk = scsig.tl.blade(bulk, reference(against, with_tumour), **options)
    figures = {"purity RMSE": np.sqrt(np.mean((scsig.get.fractions(bulk, kind="rna")[label] - purity) ** 2))}
    if purify:
        errors = [
            np.sqrt(np.mean((_log_cpm(part) - _log_cpm(malignant)) ** 2))
            for part in (bulk.layers[f"blade_{label}"], bulk.X)
        ]
        figures["profile error"] = errors[0] / errors[1]
    return figures


def _log_cpm(values):
    return np.log1p(1e6 * values / values.sum(axis=1, keepdims=True))
