"""Compare the fast multilevel fit with NUTS, in accuracy and in CPU time. Needs CmdStan; about six CPU minutes."""

import os
from unittest import mock

import numpy as np
import pandas as pd
from _common import real, table, write_page

import scsig
from scsig._data.source import Source
from scsig._multilevel import nuts
from scsig._reference.reference import load_reference

N_GENES = {"`hbcc_subset`": 12, "`blood_studies`": 12, "Unlinked studies": 12}


def designs():
    yield real("sorted/hbcc_subset")
    yield real("sorted/blood_studies")
    blood = {name: real(f"cells/{name}") for name in ("kang", "kang_interferon")}
    lines = {name: real(f"cells/{name}") for name in ("cellbench_celseq2", "cellbench_dropseq")}
    summed = {name: scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor") for name, cells in blood.items()}
    summed |= {name: scsig.pp.pseudobulk(cells, "cell_type") for name, cells in lines.items()}
    yield scsig.pp.concat_studies(summed)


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


def sample(samples, genes):
    """Fit `genes` by NUTS. Return the CPU time of sampling, and each gene's covariance of α in the draws."""
    covariances, spent, draw_genes = [], [], nuts.draw_genes

    def record(counts, design, prior, options, rng):
        start = sum(os.times()[:4])
        for gene, units, fit in draw_genes(counts, design, prior, options, rng):
            types, n_studies = np.unique(design.unit_type[units], return_counts=True)
            in_one_study = (n_studies == 1) & (np.diff(design.type_start)[types] > 1)
            unseen = np.diag(prior.typical_own_variance * in_one_study)
            covariances.append((gene, types, np.cov(fit.stan_variable("reported_alpha").T) + unseen))
            yield gene, units, fit
        spent.append(sum(os.times()[:4]) - start)

    with mock.patch.object(nuts, "draw_genes", record):
        scsig.tl.fit_multilevel(samples, genes=genes, method="nuts", key_added="nuts")
    return sum(spent), covariances


def compare(samples, genes):
    scsig.tl.fit_multilevel(samples, genes=genes[:1], method="nuts", nuts_options={"chains": 2})  # Compiles both.
    fast_seconds = cpu_seconds(lambda: scsig.tl.fit_multilevel(samples))
    nuts_seconds, covariances = sample(samples, genes)
    few = samples[:, genes]

    fast, exact = (scsig.get.posterior(few, key=key).dropna(subset="mean") for key in ("multilevel", "nuts"))
    error, ratio = (fast["mean"] - exact["mean"]).abs() / exact["sd"], fast["sd"] / exact["sd"]
    ours = load_reference(Source(few))
    unseen = ours.differences.unseen_variance  # No draw holds it: both methods add it to a contrast.
    contrast_ratio = pd.Series(
        ours.contrast_sd(types[a], types[b])[gene]
        / np.sqrt(covariance[a, a] + covariance[b, b] - 2 * covariance[a, b] + unseen[types[[a, b]]].sum())
        for gene, types, covariance in covariances
        for a, b in zip(*np.tril_indices(len(types), -1), strict=True)
    )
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
    results, catalogues = {}, designs()
    for name, n_genes in N_GENES.items():
        samples = next(catalogues)
        results[name] = compare(samples, choose_genes(samples, n_genes))
    write_page(
        "The multilevel fit against NUTS",
        "Both methods fit the same model with the same hyperparameters. NUTS runs 4 chains of 300 + 500 iterations, "
        "at `adapt_delta` 0.95, on random genes; a quarter of them are drawn from genes with an all-zero study. "
        "The cost of the fast fit is that "
        "of the whole call on all genes, hyperparameters included. In `hbcc_subset` 3 of 51 studies have two types; in "
        "`blood_studies` most samples are in studies of four to six. The unlinked design has two studies of blood "
        "cells (`kang` without and with interferon) and two of cancer lines (CellBench), and no type in both. "
        "Contrasts are compared with the differences of the draws themselves.",
        table(pd.DataFrame(results)),
    )
