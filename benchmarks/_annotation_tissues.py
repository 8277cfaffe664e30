"""Cells of solid tissues, drawn from the measured profiles of real studies. The grouping of labels is model-labelled.

The differences between studies, types and the states of a type are real. Those among a state's cells are simulated.
"""

from functools import cache
from itertools import permutations

import anndata as ad
import numpy as np
import pandas as pd
from _annotation_cases import Case
from _common import real
from scipy import sparse

CELLS_OF_A_TYPE, DEPTH, GAMMA_SHAPE, N_GENES = 80, 3000, 2.0, 8000
PLATFORM_SD, STUDY_SD = 0.6, 0.35  # of a gene in all types, and in one type, where one study stands in for two

# For each file, the pattern that picks each type's states or samples.
STROMA = {
    "bed/references/kidney_li_states": {
        "T cell": r"T-cell_CD(?!.*Cycling)",
        "NK cell": "NK_(?:cir_|NK-CX3|Inflam|Activated NK)",
        "B cell": "B-cell",
        "plasma cell": "Plasma-Ig",
        "monocyte": "Mono",
        "macrophage": "Mac|TAM",
        "dendritic cell": "cDC",
        "plasmacytoid DC": "pDC_",
        "mast cell": "Mast",
        "endothelial": "EC_(?:ACKR|Collagen|DNASE|IGF|CRHBP|FABP)",
        "pericyte": "Pericyte|SMC|CNN1",
        "fibroblast": "Collagen Fibro|MMP Fibro",
    },
    "bed/references/lung_xing_states": {
        "T cell": "^CD[48]",
        "NK cell": "NK",
        "B cell": "B_cell",
        "monocyte": "Monocyte",
        "macrophage": "Macrophage",
        "dendritic cell": "^DCs",
        "plasmacytoid DC": "pDC",
        "mast cell": "Mast",
        "endothelial": "Endothelial",
        "fibroblast": "Fibroblast",
    },
    "bed/references/ovary_hippen_ref": {
        "T cell": "^T cells",
        "NK cell": "NK",
        "B cell": "^B cells",
        "plasma cell": "Plasma",
        "monocyte": "Monocytes",
        "macrophage": "Macrophages",
        "dendritic cell": "^DC",
        "plasmacytoid DC": "pDC",
        "mast cell": "Mast",
        "endothelial": "Endothelial",
        "fibroblast": "Fibroblasts",
    },
    "profiles/colon_lee_pseudobulk": {
        "T cell": "CD[48]Tcells|RegulatoryT",
        "NK cell": "NK",
        "B cell": "CD19",
        "plasma cell": "Plasma",
        "macrophage": "SPP1",
        "dendritic cell": "cDC",
        "endothelial": "ECs",
        "pericyte": "Pericytes",
        "fibroblast": "Myofibroblasts|Stromal",
    },
    "profiles/melanoma_tirosh_states": {
        "T cell": "T cells",
        "NK cell": "Natural killer",
        "B cell": "B cells",
        "macrophage": "Macrophages",
        "endothelial": "Endothelial",
        "fibroblast": "fibroblasts",
    },
}
RETINA = {
    "bed/references/retina_guo_ref1": {
        "Muller glia": "MG",
        "rod": "Rod",
        "cone": "Cone",
        "bipolar": "BC",
        "amacrine": "AC",
        "ganglion": "RGC",
    },
    "bed/references/retina_lukowski_ref": {
        "Muller glia": "Muller",
        "rod": "rod",
        "cone": "cone",
        "bipolar": "bipolar",
        "amacrine": "amacrine",
        "ganglion": "ganglion",
    },
}
BRAIN = {
    "bed/references/brain_allen_ref": {
        "astrocyte": "Astrocyte",
        "endothelial": "Endothelial",
        "microglia": "Microglia",
        "oligodendrocyte": "Oligodendrocyte",
        "neuron": "IT|L6|PVALB|SST|VIP|LAMP5",
    },
    "bed/references/brain_darmanis_pseudobulk": {
        "astrocyte": "astro",
        "endothelial": "endo",
        "microglia": "microglia",
        "oligodendrocyte": "oligo",
        "neuron": "neuro",
    },
}
# This study's B cells include plasma cells, so that a cell drawn from their profile would be half of each.
ONLY_IN_A_REFERENCE = [("bed/references/lung_xing_states", "B cell")]
ONE_STUDY = {
    "cortex": (
        "bed/references/brain_allen_ref",
        {name: name for name in ["Astrocyte", "Microglia", "Oligodendrocyte", "OPC", "Pericyte", "VLMC"]}
        | {name: name for name in ["PVALB", "SST", "VIP", "LAMP5"]}
        | {"IT neuron": "IT", "deep neuron": "L6"},
    ),
    "nephron": (
        "bed/references/kidney_li_states",
        {
            "proximal tubule": "_PT[13]",
            "thin limb": "LoH ATL",
            "thick limb": "LoH TAL",
            "distal tubule": "DCT",
            "principal": "principal",
            "intercalated A": "Type A",
            "intercalated B": "Type B",
            "endothelial": "EC_(?:IGFBP3|CRHBP|DNASE)",
        },
    ),
    "airway": (
        "bed/references/lung_xing_states",
        {name: name for name in ["AT1", "AT2", "Basal", "Club", "Ciliated", "Endothelial", "Fibroblast"]},
    ),
}
STUDIES = {"tumour stroma": STROMA, "retina": RETINA, "brain": BRAIN}
TISSUES = [*STUDIES, *ONE_STUDY]


def drawn(path, patterns, seed, is_another_study=False):
    """Draw cells evenly from each type's profiles, as negative binomial counts at varied depths."""
    profiles, random = real(path), np.random.default_rng(seed)
    names = profiles.obs.get("cell_state", profiles.obs["cell_type"]).astype(str)
    rates = sparse.csr_array(profiles.X).toarray().astype(float)
    total = rates.sum(axis=1)
    rates /= total[:, None]
    genes = np.sort(np.argsort(-rates.mean(axis=0))[:N_GENES])
    rates = rates[:, genes]
    if is_another_study:
        rates = rates * random.lognormal(0, PLATFORM_SD, len(genes)) * random.lognormal(0, STUDY_SD, rates.shape)
    # A pseudobulk of few reads gets as few cells as it had.
    shares = [names.str.contains(pattern).to_numpy() * total for pattern in patterns.values()]
    rows = np.concatenate([random.choice(len(own), CELLS_OF_A_TYPE, p=own / own.sum()) for own in shares])
    rates = rates[rows] * random.gamma(GAMMA_SHAPE, size=(len(rows), len(genes)))
    counts = random.poisson(rates * (DEPTH * random.lognormal(0, 0.4, len(rows)) / rates.sum(axis=1))[:, None])
    obs = pd.DataFrame({"cell_type": np.repeat(list(patterns), CELLS_OF_A_TYPE), "study": path}).rename(index=str)
    return ad.AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs, profiles.var.iloc[genes, :0])


@cache
def tissues():
    """Return every pair of studies of a tissue, on the types that the reference has."""
    found = []
    for family, studies in STUDIES.items():
        for source, target in permutations(studies, 2):
            labelled = drawn(source, studies[source], 0)
            names = [name for name in studies[source] if (target, name) not in ONLY_IN_A_REFERENCE]
            query = drawn(target, {name: own for name, own in studies[target].items() if name in names}, 1)
            found.append(Case(family, source, target, labelled, query))
    for family, (path, patterns) in ONE_STUDY.items():
        found.append(Case(family, family, family, drawn(path, patterns, 0), drawn(path, patterns, 1, True)))
    return found
