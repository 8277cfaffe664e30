"""What ranking markers and reading them back share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._arrays import Floats, Ints
from .._data import keys, storage
from .._data.names import order_by_name
from .._data.source import Source
from .._multilevel.markers import above_background, lower_bound, second_fold_change
from .reference import MARKER_SCORE, Reference

DEFAULT_LEVEL, DEFAULT_BACKGROUND = 0.975, 1.0


@dataclass(frozen=True)
class Comparison:
    """One type against its rivals. Each field has a value per gene, and ratios are in log2."""

    ratio: Floats  # to the highest rival: the second-fold-change
    runner_up: Ints  # that rival
    bound: Floats  # on the ratio, from below
    score: Floats  # the bound on the ratio to the rival plus a background


def compare(reference: Reference, own: int, rivals: list[int], level: float, background: float) -> Comparison:
    """Compare the type at position ``own`` with its ``rivals``. The bounds hold with probability ``level``."""
    bound = lower_bound(reference.mean, reference.contrast_sd, own, rivals, level, reference.burst_share[:, own])
    score = above_background(bound, reference.mean[:, own], reference.sd[:, own], level, background)
    return Comparison(*second_fold_change(reference.mean, own, rivals), bound, score)


def require_level(level: float) -> None:
    """Refuse a posterior probability that gives no lower bound."""
    if not 0.5 <= level < 1:
        raise ValueError(f"`level` must be at least 0.5 and below 1, not {level}.")


def require_number_of_genes(n: int) -> None:
    """Refuse an ``n`` that is no positive whole number."""
    if n != int(n) or n < 1:
        raise ValueError(f"`n` must be a whole number of at least 1, not {n!r}.")


def marker_slots(key: str) -> tuple[str, str]:
    """Name the ``varm`` tables of second-fold-changes and of their lower bounds."""
    return keys.own_slot(keys.SECOND_FOLD_CHANGE, key, keys.RANK_MARKERS), keys.slot(key, MARKER_SCORE)


def ranked_types(source: Source, key: str) -> pd.Index:
    """Return the cell types of the ranking ``key``. A compact reference lists them, and stores no scores."""
    if "cell_types" in (record := source.adata.uns.get(key, {})):
        return pd.Index(list(storage.loaded(record["cell_types"])))
    return storage.read_table(source.adata, "varm", marker_slots(key)[1]).columns


def rivals_of(reference: Reference, *, siblings: bool) -> dict[int, list[int]]:
    """Map the position of each type that has rivals to theirs.

    A node's own ancestors and descendants are no rivals. Nor is a type that is only a mixture of others, where there
    are real ones: it holds some of each one's markers.
    """
    paths = [reference.hierarchy.path(node) for node in reference.cell_types]

    def compete(one: list[str], other: list[str]) -> bool:
        return one[-1] not in other and other[-1] not in one and (not siblings or one[:-1] == other[:-1])

    rivals = {own: [j for j, other in enumerate(paths) if compete(path, other)] for own, path in enumerate(paths)}
    return {
        own: [j for j in others if not reference.lacks_profile[j]] or others for own, others in rivals.items() if others
    }


def best_first(scores: pd.DataFrame) -> Ints:
    """Return, for each column, the positions of the genes by falling score. Ties go by name, and NaN comes last."""
    by_name = order_by_name(scores.index)
    return by_name[np.argsort(-scores.to_numpy(np.float32)[by_name], axis=0, kind="stable")]
