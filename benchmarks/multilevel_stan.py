"""Compare the fast multilevel fit with NUTS, in accuracy and in CPU time. Needs CmdStan; about two CPU minutes."""

import os

import numpy as np
import pandas as pd
from _common import real, table, write_page

import scsig
from scsig._core.reference import load_reference
from scsig._core.source import Source

N_GENES = {"hbcc_subset": 20, "blood_studies": 12}


def cpu_seconds(call):
    """CPU time of `call`, with that of the processes it starts."""
    start = sum(os.times()[:4])
    call()
    return sum(os.times()[:4]) - start


def choose_genes(samples, n_genes):
    """Random genes, a quarter of them from those with an all-zero study beside one that found them."""
    random = np.random.default_rng(0)
    by_study = samples.to_df().groupby(samples.obs["study"], observed=True).max()
    patchy = random.choice(samples.var_names[(by_study == 0).any() & (by_study > 0).any()], n_genes // 4, replace=False)
    return [*patchy, *random.choice(samples.var_names.difference(patchy), n_genes - len(patchy), replace=False)]


def compare(samples, genes):
    scsig.tl.fit_multilevel(samples, genes=genes[:1], method="nuts", nuts_options={"chains": 2})  # Compiles both.
    fast_seconds = cpu_seconds(lambda: scsig.tl.fit_multilevel(samples))
    held = samples.uns["multilevel"]["hyperparameters"]
    few = samples[:, genes].copy()
    nuts_seconds = cpu_seconds(
        lambda: scsig.tl.fit_multilevel(few, method="nuts", hyperparameters=held, key_added="nuts")
    )

    fast, exact = (scsig.get.posterior(few, key=key).dropna(subset="mean") for key in ("multilevel", "nuts"))
    error, ratio = (fast["mean"] - exact["mean"]).abs() / exact["sd"], fast["sd"] / exact["sd"]
    ours, theirs = (load_reference(Source(few), key) for key in ("multilevel", "nuts"))
    pairs = zip(*np.tril_indices(len(ours.cell_types), -1), strict=True)
    contrast_ratio = pd.Series(
        np.ravel([ours.contrast_sd(*pair) / theirs.contrast_sd(*pair) for pair in pairs])
    ).dropna()
    fast_cost, nuts_cost = fast_seconds / np.isfinite(samples.X).sum(), nuts_seconds / np.isfinite(few.X).sum()
    return {
        "Genes": f"{len(genes)}",
        "Pairs of gene and type": f"{len(exact)}",
        "NUTS: largest R-hat": f"{exact['r_hat'].max():.3f}",
        "NUTS: smallest effective sample size": f"{exact['ess'].min():,.0f}",
        "NUTS: divergent transitions, worst gene": f"{exact['divergent'].max():.2%}",
        "Error of the mean of α in posterior SDs: median": f"{error.median():.3f}",
        "Error of the mean of α: 95th percentile": f"{error.quantile(0.95):.3f}",
        "Ratios of the SD of α within 0.8 to 1.25": f"{ratio.between(0.8, 1.25).mean():.0%}",
        "Ratios of the SD of contrasts within 0.8 to 1.25": f"{contrast_ratio.between(0.8, 1.25).mean():.0%}",
        "Fast fit: CPU µs per count": f"{1e6 * fast_cost:.1f}",
        "NUTS: CPU µs per count": f"{1e6 * nuts_cost:,.0f}",
        "NUTS over the fast fit": f"{nuts_cost / fast_cost:,.0f}",
    }


if __name__ == "__main__":
    results = {}
    for name, n_genes in N_GENES.items():
        samples = real(f"sorted/{name}")
        results[f"`{name}`"] = compare(samples, choose_genes(samples, n_genes))
    write_page(
        "The multilevel fit against NUTS",
        "Both methods fit the same model with the same hyperparameters. NUTS runs 4 chains of 300 + 500 iterations, "
        "at `adapt_delta` 0.95, on random genes; a quarter of them are drawn from genes with an all-zero study. "
        "The cost of the fast fit is that "
        "of the whole call on all genes, hyperparameters included. In `hbcc_subset` 3 of 51 studies have two types; in "
        "`blood_studies` most samples are in studies of four to six.",
        table(pd.DataFrame(results)),
    )
