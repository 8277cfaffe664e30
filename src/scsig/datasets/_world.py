"""The simulated tissue that the atlas, the catalogue and the cohort all measure."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import log_softmax

from .._arrays import Bools, Floats, Ints, Seed
from .._data import keys
from ._truth import numbered, require_at_least

_TYPE_NAMES = ("T", "Monocyte", "B", "Dendritic", "NK", "Neutrophil")
_LINEAGES = ("Lymphoid", "Myeloid")
_MARKER_SHARE = 0.2


@dataclass(frozen=True)
class World:
    """What each cell type truly expresses. It depends on the seed and the numbers of genes and types alone."""

    genes: pd.Index
    cell_types: pd.Index
    lineages: pd.Index  # one per type
    log_mean: Floats  # genes × types, natural log of counts per million
    marker_of: Ints  # genes; the position of a type, or -1
    study_sensitivity: Floats  # genes; scales the study effects, and averages 1
    rna_per_cell: Floats  # types, relative
    typical_fractions: Floats  # types

    @classmethod
    def draw(cls, n_genes: int, n_types: int, rng: Seed) -> tuple[World, np.random.Generator]:
        """Return a world, and the generator from which to draw what is measured of it."""
        require_at_least(1, n_types=n_types)
        require_at_least(n_types, n_genes=n_genes)
        random = np.random.default_rng(rng)
        names = pd.Index([*_TYPE_NAMES, *(f"Type {number + 1}" for number in range(len(_TYPE_NAMES), n_types))])
        order = names[:n_types].argsort()
        lineage = order % len(_LINEAGES)

        expression = random.normal(0, 1.3, (n_genes, 1))
        log_mean = expression + random.normal(0, 0.4, (n_genes, len(_LINEAGES)))[:, lineage]
        log_mean += random.normal(0, 0.25, log_mean.shape)
        markers = random.choice(n_genes, max(n_types, int(_MARKER_SHARE * n_genes)), replace=False)
        marker_of = np.full(n_genes, -1)
        marker_of[markers] = np.arange(len(markers)) % n_types
        log_mean[markers] -= 1.5
        log_mean[markers, marker_of[markers]] = log_mean[markers].max(axis=1) + random.uniform(1.5, 3.5, len(markers))

        world = cls(
            genes=numbered("gene", n_genes),
            cell_types=names[order],
            lineages=pd.Index(_LINEAGES)[lineage],
            log_mean=log_softmax(log_mean, axis=0) + np.log(1e6),
            marker_of=marker_of,
            study_sensitivity=random.gamma(6, 1 / 6, n_genes),
            rna_per_cell=np.exp(0.6 * lineage + random.normal(0, 0.2, n_types)),
            typical_fractions=(order + 1.0) ** -0.7 / np.sum((order + 1.0) ** -0.7),
        )
        return world, random

    def effects(self, sd: float, correlation: float, random: np.random.Generator) -> Floats:
        """Draw genes × types log-scale effects of one study or donor, correlated between types."""
        if not 0 <= correlation <= 1:
            raise ValueError(f"A correlation between types must lie between 0 and 1, not {correlation}.")
        shared, own = random.normal(0, sd, (len(self.genes), 1)), random.normal(0, sd, self.log_mean.shape)
        return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own

    def study_log_mean(self, sd: float, correlation: float, random: np.random.Generator) -> Floats:
        """Draw the genes × types log means as one study sees them."""
        return self.log_mean + self.study_sensitivity[:, None] * self.effects(sd, correlation, random)

    def measured(self, n_studies: int, missing: float, random: np.random.Generator) -> Bools:
        """Draw which genes each study measures, genes × studies. The first study measures all."""
        if not 0 <= missing < 1:
            raise ValueError(f"`missing` is a share of the genes, from 0 to below 1, not {missing}.")
        return (random.random((len(self.genes), n_studies)) >= missing) | (np.arange(n_studies) == 0)

    def labels(self, types: Ints) -> dict[str, pd.Categorical]:
        """Return the ``obs`` columns of observations of these types."""
        return {keys.CELL_TYPE: pd.Categorical(self.cell_types[types]), "lineage": pd.Categorical(self.lineages[types])}

    def describe(self, adata: AnnData) -> AnnData:
        """Give ``adata`` the genes of this world, and the truth about them."""
        adata.var_names = self.genes
        adata.var["marker_of"] = pd.Categorical.from_codes(self.marker_of, self.cell_types)
        adata.varm["true_log_mean"] = pd.DataFrame(self.log_mean, self.genes, self.cell_types)
        adata.uns["true_rna_per_cell"] = dict(zip(self.cell_types, self.rna_per_cell.tolist(), strict=True))
        return adata


def study_sizes(total: int, n_studies: int) -> Ints:
    """Share out ``total`` donors or samples unevenly: the second study has the most, and each has at least one."""
    weights = np.roll(1 / np.arange(1, n_studies + 1), 1)
    edges = np.rint(np.cumsum(weights) / weights.sum() * (total - n_studies)).astype(int)
    return 1 + np.diff(edges, prepend=0)
