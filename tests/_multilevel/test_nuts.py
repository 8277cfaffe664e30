"""The fast fit against NUTS."""

import cmdstanpy
import numpy as np
import pytest

import scsig
from scsig._data.source import Source
from scsig._multilevel.stan_program import compiled_model
from scsig._reference.reference import load_reference


@pytest.fixture(scope="module")
def stan(unavailable):
    try:
        cmdstanpy.cmdstan_path()
    except ValueError as error:
        unavailable("stan", f"CmdStan is not installed: {error}")
    compiled_model()  # First, so that another worker has compiled the fast fit's kernels by the time they are needed.


def both_fits(samples, genes):
    for method in ("ep", "nuts"):
        scsig.tl.fit_multilevel(samples, genes=genes, method=method, key_added=method)
    fast, exact = (scsig.get.posterior(samples, genes, key=key).dropna(subset="mean") for key in ("ep", "nuts"))
    assert fast.index.equals(exact.index)
    assert (exact["r_hat"] < 1.05).all()
    assert exact["divergent"].max() < 0.01
    assert exact["ess"].min() > 400
    return fast, exact


@pytest.mark.stan
@pytest.mark.parametrize("name", ["hbcc_subset", "blood_studies"])
def test_real_genes_agree(stan, real, name):
    samples = real(f"sorted/{name}")
    by_study = samples.to_df().groupby(samples.obs["study"], observed=True).max()
    with_silent_study = samples.var_names[(by_study == 0).any() & (by_study > 100).any()]
    genes = [with_silent_study[0], *samples.var_names[[500, 5000, 15000]]]
    fast, exact = both_fits(samples, genes)
    error = (fast["mean"] - exact["mean"]).abs() / exact["sd"]
    assert error.median() < 0.1
    assert error.quantile(0.95) < 0.3
    assert (fast["sd"] / exact["sd"]).between(0.8, 1.25).mean() >= 0.9
    np.testing.assert_allclose(fast["study_sd"], exact["study_sd"], rtol=0.2)
    ours, theirs = (load_reference(Source(samples[:, genes]), key) for key in ("ep", "nuts"))
    np.testing.assert_allclose(ours.contrast_sd(3, 4), theirs.contrast_sd(3, 4), rtol=0.3)


@pytest.mark.stan
def test_one_study_of_estimated_counts_agrees_and_saves(stan, reload):
    samples = scsig.datasets.catalogue(n_samples=9, n_studies=1, n_types=3, n_genes=200, depth=1e3)
    samples.X *= 0.9
    fast, exact = both_fits(samples, samples.var_names[:2])
    within = [np.sqrt(table["sd"] ** 2 - table["study_sd"] ** 2) for table in (fast, exact)]
    assert ((fast["mean"] - exact["mean"]).abs() < 0.15 * within[1]).all()
    np.testing.assert_allclose(*within, rtol=0.15)
    assert scsig.get.posterior(reload(samples), key="nuts")["r_hat"].count() == 6


def test_without_cmdstan_the_error_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "absent"))
    samples = scsig.datasets.catalogue(n_genes=20)
    with pytest.raises(RuntimeError, match="conda install -c conda-forge cmdstan"):
        scsig.tl.fit_multilevel(samples, method="nuts")
    assert "multilevel" not in samples.uns
