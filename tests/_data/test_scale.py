"""What passes for counts or for linear expression, and what does not."""

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

from scsig import pp, tl

TRUTH = np.array([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7], [0.3, 0.6, 0.1]])


@pytest.fixture(scope="module")
def signature():
    random = np.random.default_rng(0)
    values = random.lognormal(2, 2, (2000, 3)) * (random.random((2000, 1)) < 0.7)
    return pd.DataFrame(1e6 * values / values.sum(axis=0), [f"G{gene}" for gene in range(2000)], ["A", "B", "C"])


def fractions(signature, transform=lambda tpm: tpm, given=None):
    bulk = AnnData(transform(TRUTH @ signature.to_numpy().T), var=signature[[]])
    tl.deconvolve_linear(bulk, signature if given is None else given, method="nnls")
    return bulk.obsm["nnls_fractions"].to_numpy()


@pytest.mark.parametrize(
    "transform",
    [
        lambda tpm: 2 ** np.log2(tpm + 0.001).round(4) - 0.001,
        lambda tpm: (tpm + 1) * np.where((np.arange(2000) % 50 == 0) & (tpm == 0), 0.1, 1) - 1,
    ],
    ids=["undone logarithm", "batch-corrected"],
)
def test_slightly_negative_bulk_gives_the_true_fractions(signature, transform):
    assert transform(TRUTH @ signature.to_numpy().T).min() < 0
    np.testing.assert_allclose(fractions(signature, transform), TRUTH, atol=1e-3)


@pytest.mark.parametrize(
    "transform",
    [
        lambda tpm: tpm - tpm.mean(axis=0),
        lambda tpm: (tpm - tpm.mean()) / tpm.std(),
        lambda tpm: np.log2(tpm + 0.001),
        lambda tpm: np.log2(tpm + 0.9),
        lambda tpm: np.where(np.arange(2000) == 5, -999, tpm),
    ],
    ids=["centred", "scaled", "logged", "logged and barely negative", "a code for missing"],
)
def test_scaled_or_logged_bulk_is_refused(signature, transform):
    with pytest.raises(ValueError, match=r"Linear expression is needed.*log"):
        fractions(signature, transform)


@pytest.mark.parametrize("log", [np.log2, np.log, np.log10])
def test_a_signature_of_logarithms_is_refused(signature, log):
    with pytest.raises(ValueError, match="logarithms"):
        fractions(signature, given=log(signature + 1))


@pytest.mark.parametrize("largest", [0.5, 20])
def test_a_linear_signature_may_have_a_small_unit(signature, largest):
    np.testing.assert_allclose(fractions(signature, given=largest * signature / signature.max(axis=None)), TRUTH)


def shallow_cells(transform, study="one"):
    random = np.random.default_rng(0)
    counts = random.poisson(random.lognormal(0, 0.3, (60, 1)) * random.gamma(0.5, 1.5, 300)).astype(float)
    assert counts.max() < 30
    obs = pd.DataFrame({"cell_type": ["T", "B"] * 30, "study": study}, [f"{study}{cell}" for cell in range(60)])
    return AnnData(sparse.csr_matrix(transform(counts, random)), obs=obs)


CORRECTIONS = {
    "a share of each cell": lambda counts, random: counts * random.uniform(0.8, 1, (60, 1)),
    "a share of each count": lambda counts, random: counts * random.beta(9, 1, counts.shape),
    "the soup's expectation": lambda counts, _: (counts - 0.05 * counts.mean(axis=0)).clip(min=0),
}


@pytest.mark.parametrize("correction", CORRECTIONS)
def test_small_corrected_counts_are_summed(correction):
    cells = shallow_cells(CORRECTIONS[correction])
    np.testing.assert_allclose(pp.pseudobulk(cells, "cell_type")["T"].X[0], cells.X[::2].toarray().sum(axis=0))
    merged = pp.harmonize_genes(cells, dict.fromkeys(cells.var_names, "all"))
    np.testing.assert_allclose(merged.X.toarray(), cells.X.sum(axis=1))


@pytest.mark.parametrize("log", [np.log2, np.log, np.log10])
@pytest.mark.parametrize("total", [None, 100, 200, 500, 1000, 1e4, 1e6])
def test_logarithms_do_not_pass_for_corrected_counts(log, total):
    cells = shallow_cells(lambda counts, _: log(1 + counts * (total / counts.sum(1, keepdims=True) if total else 1)))
    with pytest.raises(ValueError, match="log-normalised"):
        pp.pseudobulk(cells, "cell_type")


@pytest.mark.parametrize("call", [pp.pseudobulk, tl.fit_multilevel])
def test_a_corrected_study_does_not_hide_a_logged_one(call):
    corrected, logged = shallow_cells(lambda x, _: 0.9 * x), shallow_cells(lambda x, _: np.log1p(x), "two")
    with pytest.raises(ValueError, match=r"Study 'two'.*log-normalised"):
        call(anndata.concat([corrected, logged[:3]]), cell_type_key="cell_type", study_key="study")


def test_counts_that_cannot_be_told_from_logarithms_pass_with_the_override_that_the_error_names():
    cells = shallow_cells(lambda counts, random: counts * random.random(counts.shape))[:4].copy()
    with pytest.raises(ValueError, match=r"adata\.uns\['assume_counts'\] = True"):
        pp.pseudobulk(cells, "cell_type")
    cells.uns["assume_counts"] = True
    sums = pp.pseudobulk(cells, "cell_type")
    pp.size_factors(sums)
    assert sums.X.sum() == pytest.approx(cells.X.sum())
    cells.X.data[0] = -1
    with pytest.raises(ValueError, match="negative"):
        pp.pseudobulk(cells, "cell_type")


def test_logarithms_in_both_the_bulk_and_the_signature_are_refused():
    random = np.random.default_rng(0)
    profiles = random.lognormal(2, 2, (8000, 1)) * random.lognormal(0, 1, (8000, 3))
    signature = pd.DataFrame(profiles).rename(index=str)[:200]
    mixed = random.dirichlet(np.ones(3), 4) @ profiles.T
    with pytest.raises(ValueError, match="looks log-normalised"):
        tl.deconvolve_linear(AnnData(np.log2(mixed + 1)), np.log2(signature + 1))
    unit = 20 / mixed.max()
    assert "nnls" in tl.deconvolve_linear(AnnData(mixed * unit), signature, method="nnls", copy=True).uns
