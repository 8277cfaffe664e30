"""Purified profiles against the cells that the bulk was made of."""

import numpy as np
import pandas as pd
from anndata import AnnData

import scsig
from scsig._deconvolution.profiles import _with_state


def mixed_from_four_types(random, n_genes, contrast, concentration, n_samples, depth):
    """A bulk, and the log profiles that it was mixed from. The first 200 genes are markers."""
    logs = random.normal(5, 1, (n_genes, 1)) + random.normal(0, contrast, (n_genes, 4))
    logs = pd.DataFrame(logs, [f"gene{i}" for i in range(n_genes)], list("ABCD"))
    logs.iloc[:200] += 6 * np.tile(np.eye(4), (50, 1)) - 4
    mixed = random.dirichlet(np.full(4, concentration), n_samples) @ np.exp(logs.T.to_numpy())
    return AnnData(random.poisson(depth * mixed).astype(float), var=logs[[]]), logs


def test_a_references_chance_differences_shrink_and_its_markers_stay():
    random = np.random.default_rng(0)
    bulk, logs = mixed_from_four_types(random, 1500, contrast=0.2, concentration=200, n_samples=6, depth=10)
    noisy = logs + random.normal(0, 0.6, logs.shape) + random.normal(0, 0.8, (1500, 1))
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(noisy, 0 * logs + 0.2), purify="cohort")

    truth, given, found = (
        part.sub(part.mean(axis=1), axis=0) for part in (logs, noisy, np.log(scsig.get.profiles(bulk)))
    )
    assert (found - truth)[200:].std().mean() < 0.95 * (given - truth)[200:].std().mean()
    assert np.ptp(found[:200], axis=1).mean() > 0.9 * 6


def test_wide_swings_of_composition_leave_little_trace_in_cells_that_do_not_change():
    random = np.random.default_rng(1)
    bulk, logs = mixed_from_four_types(random, 1000, contrast=0.8, concentration=2, n_samples=30, depth=100)
    scsig.tl.blade(bulk, scsig.pp.reference_from_moments(logs, 0 * logs + 0.2))

    totals = bulk.X.sum(axis=1, keepdims=True)
    kept = np.log(scsig.get.purified(bulk, "A").to_df() / totals).std() / np.log(bulk.to_df() / totals).std()
    assert kept[:200].median() < 0.1  # Markers, most of them other types'.
    assert kept[200:].median() < 0.1


def test_where_a_type_vanishes_the_others_make_less_of_its_genes_and_the_sum_stays():
    profiles, usual = 1 + 20 * np.eye(3), np.ones(3)
    amounts = np.array([[2, 2, 2], [0.05, 1, 1]])
    parts = amounts.T[:, :, None] * profiles[:, None]
    moved = _with_state(parts, profiles, amounts, usual, mismatch=0.3)
    np.testing.assert_allclose(moved.sum(axis=0), parts.sum(axis=0))
    np.testing.assert_allclose(moved[:, 0], parts[:, 0])
    assert (moved[1:, 1, 0] < 0.9 * parts[1:, 1, 0]).all()


def test_every_type_follows_real_donors_sorted_cells_better_than_the_bulk(real):
    bulk, own, others = real("bulk/hoek"), real("sorted/hoek"), real("sorted/blood_studies")
    others = others[others.obs["study"] != "Hoek2015"]
    genes = bulk.var_names.intersection(own.var_names).intersection(others.var_names)[::4]
    scsig.tl.blade(bulk, scsig.tl.fit_multilevel(others[:, genes].copy(), copy=True))
    for label, name in {"b_cell": "B", "t_cell": "T", "monocyte": "Monocyte", "natural_killer": "NK"}.items():
        purified, cells = scsig.get.purified(bulk, name).to_df(), own[own.obs["cell_type"] == label]
        cells = cells.to_df().set_axis(cells.obs["bulk_sample"].astype(str))
        truth, purified, itself = (
            np.log1p(1e6 * part.div(part.sum(axis=1), axis=0))
            for part in (table[purified.columns] for table in (cells, purified, bulk.to_df()))
        )
        truth = truth[truth.loc[:, truth.mean() > 4].var().nlargest(150).index]
        assert purified.corrwith(truth).mean() > itself.corrwith(truth).mean()
