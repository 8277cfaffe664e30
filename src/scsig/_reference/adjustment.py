"""A reference's samples without their study effects, all at size factor 1."""

import numpy as np
import pandas as pd

from .._arrays import Floats, Seed
from .._data.names import order_by_name
from .._multilevel.predictive import draw_central
from .._parallel import map_blocks
from .reference import Reference

_GENES_PER_BLOCK = 2_000


def subtract_study_effects(counts: Floats, study_effect: Floats, size_factor: Floats) -> Floats:
    """Divide samples × genes ``counts`` by their study's effect and their size factor."""
    with np.errstate(invalid="ignore"):  # A sample without counts has size factor 0.
        return np.divide(counts * np.exp(-study_effect), size_factor[:, None].astype(np.float32))


def draw_samples(reference: Reference, node: pd.Series, interval: float, rng: Seed) -> Floats:
    """Replace each sample by a draw from the fit of its ``node``.

    Draws follow the order of names, with a random stream per block, so neither order nor threads change the result.
    """
    adjusted = np.full((len(node), len(reference.genes)), np.nan, dtype=np.float32)
    # The unknown effect of a lone study moves all its samples alike, and is no scatter between them.
    sd = np.sqrt(reference.own_variance) if reference.n_studies == 1 else reference.sd
    all_genes, all_samples = order_by_name(reference.genes), order_by_name(node.index)
    rows = [all_samples[node.to_numpy()[all_samples] == label] for label in reference.cell_types]
    seed = np.random.default_rng(rng).integers(2**63)

    def draw_block(block: slice) -> None:
        random = np.random.default_rng([seed, block.start])
        for column, samples in enumerate(rows):
            genes = all_genes[block][~np.isnan(reference.mean[all_genes[block], column])]
            mean, spread, overdispersion = (
                part[genes, column] for part in (reference.mean, sd, reference.overdispersion)
            )
            adjusted[np.ix_(samples, genes)] = draw_central(
                mean, spread, overdispersion, len(samples), interval, random
            )

    map_blocks(draw_block, len(all_genes), _GENES_PER_BLOCK, description="Drawing samples")
    return adjusted
