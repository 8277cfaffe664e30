import numpy as np
import pytest
from scipy import optimize, special, stats

import scsig
from scsig._papers import variational
from scsig._papers.variational import PAPER_GRID, BladeSetting, fit_variational, purify_variational
from scsig._papers.variational_bound import evaluate

SETTING = BladeSetting(concentration=1, alpha0=1, kappa0=1, noise_scale=0.5)


def simulate(n_samples=10, n_genes=100, n_types=4, sigma=0.5, rng=0):
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(
        n_samples=n_samples, n_genes=n_genes, n_types=n_types, sigma=sigma, rng=rng
    )
    return (np.log(bulk.X), log_mean.to_numpy(), log_sd.to_numpy()), bulk


def fractions_of(fit):
    return fit.dirichlet / fit.dirichlet.sum(axis=1, keepdims=True)


def rmse(estimated, truth):
    return np.sqrt(np.mean(np.square(np.asarray(estimated) - np.asarray(truth))))


def random_point(setting, seed):
    (log_bulk, log_mean, log_sd), _ = simulate(3, 4, 3, sigma=0.3, rng=seed)
    log_bulk[0, 1] = np.nan
    problem = variational._problem(log_bulk, log_mean, log_sd, setting)
    start = variational._start(problem, np.full((3, 3), 30.0))
    return problem, start + np.random.default_rng(seed).normal(0, 0.2, len(start))


@pytest.mark.parametrize("seed", range(3))
def test_gradient_matches_finite_differences(seed):
    problem, vector = random_point(PAPER_GRID[37 * seed], seed)
    steps = 1e-6 * np.eye(len(vector))
    numeric = [
        (evaluate(problem, vector + step).bound - evaluate(problem, vector - step).bound) / 2e-6 for step in steps
    ]
    np.testing.assert_allclose(evaluate(problem, vector).gradient, numeric, atol=1e-5)


@pytest.mark.parametrize("setting", [BladeSetting(1, 10, 1, 1), BladeSetting(10, 5, 0.1, 0.5, noise_pooling=0)])
def test_bound_matches_monte_carlo(setting):
    problem, vector = random_point(setting, 0)
    point, random, n_draws = problem.view(vector), np.random.default_rng(0), 40_000
    omega, dirichlet = np.exp(point.log_omega), point.dirichlet()
    log_x = random.normal(point.nu, omega, (n_draws, *point.nu.shape))
    fractions = np.stack([random.dirichlet(row, n_draws) for row in dirichlet], axis=1)

    mixed = special.logsumexp(log_x, b=fractions[:, :, None], axis=3)
    data = stats.norm.logpdf(problem.log_bulk, mixed, problem.noise_precision**-0.5).mean(axis=0)
    # Under a normal-gamma prior, a gene's values in the samples are multivariate t.
    profile = sum(
        stats.multivariate_t.logpdf(
            log_x[:, :, gene, cell_type] - problem.log_mean[gene, cell_type],
            shape=problem.log_variance[gene, cell_type] * (np.eye(3) + 1 / setting.kappa0),
            df=2 * setting.alpha0,
        ).mean()
        for gene, cell_type in np.ndindex(omega.shape)
    )
    prior = stats.dirichlet.logpdf(fractions.reshape(-1, 3).T, [setting.concentration] * 3).mean() * 3
    entropy = 3 * stats.norm.entropy(scale=omega).sum() + sum(map(stats.dirichlet.entropy, dirichlet))
    left_out = point.nu.size / 2 - np.isfinite(data).sum() * np.log(2 * np.pi) / 2
    sampled = np.nansum(data) + profile + prior + entropy - left_out
    # The bound takes the logarithm of the expected β_n, which by Jensen's inequality is a little lower.
    assert 0 < sampled - evaluate(problem, vector).bound < 0.2 * omega.size


def test_data_term_matches_monte_carlo():
    loose, vector = random_point(BladeSetting(1, 1, 1, 1), 1)
    tight, _ = random_point(BladeSetting(1, 1, 1, 0.5), 1)
    difference = evaluate(loose, vector).bound - loose.constant - evaluate(tight, vector).bound + tight.constant
    point, random = loose.view(vector), np.random.default_rng(0)
    x = random.lognormal(point.nu, np.exp(point.log_omega), (100_000, *point.nu.shape))
    fractions = np.stack([random.dirichlet(row, len(x)) for row in point.dirichlet()], axis=1)
    squares = np.mean((loose.log_bulk - np.log(np.einsum("nsgt,nst->nsg", x, fractions))) ** 2, axis=0)
    assert difference == pytest.approx(np.nansum(squares * loose.noise_precision) / 2, rel=0.01)


def test_climb_ends_where_scipy_does():
    arrays, _ = simulate(4, 20, 3)
    problem = variational._problem(*arrays, SETTING)

    def loss(vector):
        found = evaluate(problem, vector)
        return -found.bound, -found.gradient

    start = variational._start(problem, np.full((4, 3), 5.0))
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12})
    assert fit_variational(*arrays, settings=[SETTING]).bound == pytest.approx(-best.fun, abs=0.01)


def test_own_choice_of_setting_recovers_fractions():
    errors = []
    for seed in range(3):
        arrays, bulk = simulate(20, 200, 5, rng=seed)
        fit = fit_variational(*arrays)
        assert fit.converged
        assert len(set(PAPER_GRID)) == len(fit.bounds) == 90
        assert fit.setting == PAPER_GRID[fit.bounds.argmax()]
        errors.append(rmse(fractions_of(fit), bulk.obsm["true_fractions"]))
    assert np.mean(errors) <= 0.025


def test_choice_follows_how_good_the_reference_is():
    (log_bulk, log_mean, log_sd), _ = simulate()
    settings = [BladeSetting(1, 10, kappa0, 0.5) for kappa0 in (1, 0.1)]
    wrong = log_mean + np.random.default_rng(0).normal(0, 2, (len(log_mean), 1))
    assert fit_variational(log_bulk, log_mean, log_sd, settings=settings).setting.kappa0 == 1
    assert fit_variational(log_bulk, wrong, log_sd, settings=settings).setting.kappa0 == 0.1


def test_order_and_unit_do_not_matter():
    (log_bulk, log_mean, log_sd), _ = simulate(14)
    samples, genes, types = map(np.random.default_rng(0).permutation, (14, 100, 4))
    fit = fit_variational(log_bulk, log_mean, log_sd, settings=PAPER_GRID[::20])
    moments = (log_mean[genes][:, types] + 5, log_sd[genes][:, types])
    shuffled = fit_variational(log_bulk[samples][:, genes] + 5, *moments, settings=PAPER_GRID[::20])
    np.testing.assert_allclose(shuffled.bounds, fit.bounds, rtol=1e-6)
    np.testing.assert_allclose(fractions_of(shuffled), fractions_of(fit)[samples][:, types], atol=1e-4)


def test_one_pure_sample_with_gaps_and_zero_sds():
    (_, log_mean, log_sd), _ = simulate(sigma=0.2)
    log_bulk = log_mean[None, :, 2].copy()
    log_bulk[0, :10] = np.nan
    fit = fit_variational(log_bulk, log_mean, log_sd * (np.arange(100) % 2)[:, None], settings=[SETTING])
    assert fractions_of(fit)[0, 2] > 0.95


def test_purifying_repeats_the_fit_and_beats_the_prior(monkeypatch):
    arrays, bulk = simulate(20, 200, 3)
    setting = BladeSetting(1, 10, 1, 0.3)
    fit = fit_variational(*arrays, settings=[setting])
    monkeypatch.setattr(variational, "_VALUES_IN_A_BLOCK", 2_000)
    nu, omega = purify_variational(*arrays, fit.dirichlet, setting)
    np.testing.assert_allclose(nu, fit.nu, atol=0.01)
    np.testing.assert_allclose(omega, fit.omega, atol=0.01)
    truth = np.log(np.stack([bulk.layers[f"true_type_{number}"] for number in (1, 2, 3)], axis=2))
    assert rmse(nu, truth) < 0.92 * rmse(arrays[1], truth)


@pytest.mark.parametrize("values", [(0, 1, 1, 1), (1, np.nan, 1, 1), (1, 1, 1, np.inf), (1, 1, 1, 1, 2)])
def test_bad_setting_is_refused(values):
    with pytest.raises(ValueError, match="of a setting must"):
        BladeSetting(*values)


@pytest.mark.parametrize(("n_types", "sigma"), [(5, 0.1), (10, 0.5)])
def test_profiles_add_up_to_the_bulk_and_beat_the_prior(n_types, sigma):
    bulk, log_mean, log_sd = scsig.datasets.blade_simulation(n_genes=200, n_types=n_types, sigma=sigma, rng=7)
    reference = scsig.pp.reference_from_moments(log_mean, log_sd)
    scsig.tl.blade(bulk, reference, method="variational", settings=[SETTING], restarts=1)
    shares = scsig.get.fractions(bulk, kind="rna", unexplained=True)
    total = sum(bulk.to_df(f"blade_{name}").mul(shares[name], axis=0) for name in log_mean)
    np.testing.assert_allclose(total + bulk.layers["blade_unexplained"], bulk.X, rtol=1e-3)
    scores = sum(
        scsig.metrics.score_purification(bulk.to_df(f"blade_{name}"), bulk.to_df(f"true_{name}"), prior=np.exp(prior))
        for name, prior in log_mean.items()
    )
    assert scores.loc["purified", "log_rmse"] < scores.loc["prior", "log_rmse"]
