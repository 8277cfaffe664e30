"""Cohorts mixed from real donors' cell types, with changes planted in the cases.

The grouping of labels across data sets is model-labelled.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from _common import real
from anndata import AnnData

import scsig

BLOOD = pd.Series({"B": 3, "CD4": 10, "CD8": 6, "NK": 3.6, "Mono": 7})
COLON = pd.Series({"Bcells": 4, "Endothelial": 3, "Stromalcells": 7, "Tcells": 8, "Myeloids": 6})
BLOOD_LABELS = {"CD4": "^CD4", "CD8": "^CD8", "NK": "^NK", "B": "^B.cells", "Mono": "Monocytes$"}
CHANGED_GENES = 100  # In each type.
READS = 10_000_000


@dataclass
class Donors:
    profiles: pd.DataFrame  # (type, donor) × genes
    concentration: pd.Series  # Of the Dirichlet that mixes the types. The last type is the one that may expand.
    reference: AnnData

    def cohort(self, seed, *, n_samples=80, fold=3.0, expansion=1.0, n_pairs=0, doses=(0, 1, 0, 1)):
        """A bulk, and its genes × types true log2 fold changes.

        Each changed gene takes one of the ``fold`` values. The first ``n_pairs`` cases share a donor with a control.
        The ``doses`` multiply the log fold in the controls and cases of the first arm, and then of the second.
        """
        random, index = np.random.default_rng(seed), np.arange(n_samples)
        case, second_arm = index % 2 == 1, index // 2 % 2 == 1
        dose = np.resize(doses, n_samples)
        donor = np.where(index < 2 * n_pairs, index - case, index)
        concentration = np.tile(self.concentration.to_numpy(float), (n_samples, 1))
        concentration[case, -1] *= expansion
        amounts, total = random.gamma(concentration), 0
        truth = pd.DataFrame(0.0, self.profiles.columns, self.concentration.index)
        for name, amount in zip(truth, amounts.T, strict=True):
            own = self.profiles.loc[name]
            values = own.sample(n_samples, replace=True, random_state=random).to_numpy(float)
            if n_pairs:
                values = values[donor] * random.lognormal(0, 0.15, values.shape)
            expressed = own.columns[own.sum() > 5e-5 * own.sum().sum()]
            changed = random.choice(expressed, CHANGED_GENES, replace=False)
            sizes = np.resize(np.log2(fold), CHANGED_GENES)
            truth.loc[changed, name] = sizes * random.choice([-1, 1], CHANGED_GENES)
            total += amount[:, None] * values * 2 ** np.outer(dose, truth[name])
        counts = random.poisson(READS * total / total.sum(axis=1, keepdims=True)).astype(np.float32)
        obs = pd.DataFrame(
            {"group": np.where(case, "case", "control"), "donor": donor, "arm": np.where(second_arm, "second", "first")}
        )
        bulk = AnnData(counts, obs.rename(index=str), truth[[]])
        scsig.tl.blade(bulk, self.reference, purify="cohort")
        return bulk, truth


def _summed(data, types, donors, cells=None, least_cells=0):
    """Each donor's profile of each type: per cell where cells were counted, and else per unit of RNA."""
    sums = data.to_df().fillna(0).groupby([types, data.obs[donors].astype(str)]).sum()
    sums = sums.loc[:, sums.sum() > 1e-5 * sums.sum().sum()]
    size = sums.sum(axis=1) if cells is None else cells.groupby([types, data.obs[donors].astype(str)]).sum()
    return sums.div(size, axis=0)[size >= least_cells]


def _blood(name, donors, least_cells=0, without=None):
    data, reference = real(name), real("bed/references/pbmc3k+hao+kang")
    labels = data.obs["cell_type"].astype(str)
    types = pd.Series(None, labels.index, object)
    for own, pattern in BLOOD_LABELS.items():
        types[labels.str.contains(pattern)] = own
    cells = data.obs.get("n_cells", pd.Series(1, labels.index)) if least_cells else None
    reference = reference[reference.obs["cell_type"].isin(BLOOD.index) & (reference.obs["study"] != without)]
    return Donors(
        _summed(data, types, donors, cells, least_cells), BLOOD, scsig.tl.fit_multilevel(reference, copy=True)
    )


def _colon():
    data = real("profiles/colon_lee_pseudobulk")
    types = data.obs["lineage"].astype(str).mask(data.obs["cell_type"].str.endswith("ECs"), "Endothelial")
    held = data.obs["donor"].isin(sorted(set(data.obs["donor"]))[:4])
    counts = data.to_df()[held].groupby([types, data.obs["donor"].astype(str)]).sum()
    obs = pd.DataFrame({"cell_type": counts.index.get_level_values(0)}).rename(index=str)
    reference = scsig.tl.fit_multilevel(AnnData(counts.to_numpy(), obs, data.var[[]]), copy=True)
    return Donors(_summed(data[~held], types[~held], "donor", least_cells=50_000), COLON, reference)


def donors():
    return {
        "COVID-19 PBMC": _blood("conditions/covid_bonn", "sample", least_cells=40),
        "sorted blood": _blood("sorted/linsley", "donor"),
        "lupus PBMC": _blood("cells/kang", "donor", least_cells=5, without="kang"),
        "colon tumours": _colon(),
    }
