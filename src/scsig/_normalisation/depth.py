"""Sequencing depth of samples that may measure different genes."""

import numpy as np

from .._arrays import Bools, Floats, Ints
from .tmm import binned_ratio, trimmed_ratio

# A sample is shallow if most of the genes found in it have fewer counts than this.
_FEW_COUNTS = 5
# A sample waits for the reference to grow while the two share fewer genes than this.
_ENOUGH_SHARED_GENES = 200


def compute_size_factors(counts: Floats) -> tuple[Floats, Floats]:
    """Return the TMM and size factors of samples × genes ``counts``. An empty sample gets 1 and 0."""
    measured, found = ~np.isnan(counts), counts > 0
    library = counts.sum(axis=1, where=found, dtype=float)
    tmm_factor, depth = np.ones(len(counts)), np.zeros(len(counts))
    if not (filled := library > 0).any():
        return tmm_factor, depth
    shallow = np.count_nonzero(counts >= _FEW_COUNTS, axis=1) < np.count_nonzero(found, axis=1) / 2
    deep = filled & ~shallow
    anchor = _choose_anchor(counts, measured & found.any(axis=0), library, deep)
    depth[anchor] = 1

    # The reference is the anchor, extended to genes that it lacks by the samples already placed.
    reference = counts[anchor].astype(float)
    while len(waiting := np.flatnonzero(filled & (depth == 0))):
        known = ~np.isnan(reference)
        n_shared = np.count_nonzero(found[waiting] & known, axis=1)
        for row in waiting[n_shared >= min(_ENOUGH_SHARED_GENES, n_shared.max())]:
            shared = np.flatnonzero(measured[row] & known)
            ours, theirs = counts[row][shared], reference[shared]
            if not (ours.any() and theirs.any()):  # Nothing to compare: take its average gene for an average one.
                depth[row] = library[row] / measured[row].sum() / np.nanmean(reference)
            else:
                depth[row] = ours.sum(dtype=float) / theirs.sum() if shallow[row] else trimmed_ratio(ours, theirs)
        if not depth[waiting].all():
            reference = np.where(known, reference, _pooled_profile(counts, measured, depth))

    if shallow.any():
        # The most similar deep sample keeps a cell type on one scale, whichever way its depths were found.
        profiles = counts[deep] / depth[deep, None] if deep.any() else _pooled_profile(counts, measured, depth)[None]
        rows = np.flatnonzero(shallow)
        nearest = _most_similar(counts[rows], profiles)
        for profile in np.unique(nearest[nearest >= 0]):
            depth[rows[nearest == profile]] = _binned_depths(counts, profiles[profile], rows[nearest == profile])
    tmm_factor[filled] = _centred(depth[filled] / library[filled])
    depth[filled] = _centred(depth[filled])
    return tmm_factor, depth


def _choose_anchor(counts: Floats, informative: Bools, library: Floats, deep: Bools) -> int:
    """Pick edgeR's reference sample, that of the most typical upper quartile, among the deep and widely measured."""
    if not deep.any():
        return int(library.argmax())
    n_genes = np.count_nonzero(informative, axis=1)
    rows = np.flatnonzero(deep & (n_genes >= 0.9 * n_genes[deep].max()))
    rows = rows[np.argsort(-library[rows])]
    quartile = np.array([_upper_quartile(counts[row][informative[row]]) for row in rows]) / library[rows]
    if np.median(quartile) == 0:
        return rows[np.argmax([np.nansum(np.sqrt(counts[row], dtype=float)) for row in rows])]
    return rows[np.abs(quartile - quartile.mean()).argmin()]


def _upper_quartile(values: Floats) -> float:
    # Sorting is vectorised, and several times faster than the selection in np.quantile.
    below, weight = divmod(0.75 * (len(values) - 1), 1)
    neighbours = np.sort(values)[int(below) : int(below) + 2].astype(float)
    return neighbours[0] + weight * (neighbours[-1] - neighbours[0])


def _pooled_profile(counts: Floats, measured: Bools, depth: Floats) -> Floats:
    """Return each gene's counts per unit of depth, over the samples that have a depth and measured it."""
    total, exposure = np.zeros((2, counts.shape[1]))
    for row in np.argsort(depth)[np.count_nonzero(depth == 0) :]:
        total += np.fmax(counts[row], 0)
        exposure += measured[row] * depth[row]
    profile = np.divide(total, exposure, out=np.full_like(total, np.nan), where=exposure > 0)
    # Short values add up exactly, so the order of genes cannot decide which of two equal ratios TMM trims.
    return profile.astype(np.float32).astype(float)


def _most_similar(samples: Floats, profiles: Floats) -> Ints:
    """Return each sample's closest profile by the Bhattacharyya coefficient, or -1 if none shares a gene with it."""
    known = np.fmax(profiles, 0, dtype=np.float32)
    overlap = np.sqrt(np.fmax(samples, 0, dtype=np.float32)) @ np.sqrt(known).T
    total = (~np.isnan(samples)).astype(np.float32) @ known.T
    similarity = np.divide(overlap, np.sqrt(total), out=np.zeros_like(overlap), where=overlap > 0)
    return np.where(similarity.any(axis=1), similarity.argmax(axis=1), -1)


def _binned_depths(counts: Floats, profile: Floats, rows: Ints) -> Floats:
    ascending = np.argsort(profile)
    ascending = ascending[profile[ascending] > 0]
    profile = profile[ascending]
    depths = []
    for row in rows:
        sample = counts[row][ascending]
        measured = ~np.isnan(sample)
        depths.append(binned_ratio(sample[measured], profile[measured]))
    return np.array(depths)


def _centred(factors: Floats) -> Floats:
    return factors / np.exp(np.log(factors).mean())
