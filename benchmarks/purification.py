"""How well purified profiles follow the same donors' own cells."""

import _planted as planted
import _testbed as testbed
import numpy as np
import pandas as pd
from _common import real, table, write_page
from anndata import AnnData

import scsig

LEAST_CPM = 20
N_VARIABLE = 500
N_RESAMPLES = 100


def sorted_donors(name, study, groups):
    """A deconvolved real bulk, its reference, and each type's samples × genes counts in the same donors."""
    samples, reference = real(f"sorted/{name}"), testbed.sorted_reference("blood_studies", study)
    counts = samples.to_df().set_axis(samples.obs["donor" if name == "linsley" else "bulk_sample"].astype(str))
    labels = samples.obs["cell_type"].astype(str).replace(testbed.GROUPS[name]).replace(["CD4", "CD8"], "T").to_numpy()
    bulk = AnnData(counts[labels == "Whole Blood"].rename_axis(None)) if name == "linsley" else real("bulk/hoek")
    truth = {
        cell_type: counts[labels == group].groupby(level=0).sum().loc[bulk.obs_names]
        for cell_type, group in testbed.GROUPS["blood_studies"].items()
        if group in groups
    }
    return bulk, scsig.tl.fit_multilevel(reference, copy=True), truth


def mixed_donors(donors):
    """The same for mixtures of each donor's own types, in random amounts."""
    random, types = np.random.default_rng(0), donors.concentration.index
    complete = sorted(set.intersection(*(set(donors.profiles.loc[name].index) for name in types)))
    truth = {name: donors.profiles.loc[name].loc[complete] for name in types}
    total = sum(truth[name] * random.gamma(donors.concentration[name], size=(len(complete), 1)) for name in types)
    counts = random.poisson(planted.READS * total.div(total.sum(axis=1), axis=0)).astype(np.float32)
    return AnnData(pd.DataFrame(counts, complete, total.columns)), donors.reference, truth


def log_cpm(values):
    values = np.asarray(values, dtype=float)
    return np.log1p(1e6 * values / values.sum(axis=-1, keepdims=True))


def mean_correlation(first, second):
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return np.mean(np.sum(first * second, axis=0) / np.sqrt(np.sum(first**2, 0) * np.sum(second**2, 0) + 1e-20))


def without_unit(error, is_expressed):
    """Take a factor for each gene out of types × samples × genes log errors, and the change of totals that it makes."""
    mean, of_types = error.mean(axis=1), 0
    for _ in range(10):
        of_genes = np.sum((mean - of_types) * is_expressed, axis=0) / is_expressed.sum(axis=0).clip(min=1)
        of_types = np.average(mean - of_genes, axis=1, weights=is_expressed, keepdims=True)
    return error - (of_genes + of_types)[:, None]


def scores(bulk, reference, truth):
    scsig.tl.blade(bulk, reference)
    purified = [scsig.get.purified(bulk, name).to_df().dropna(axis="columns") for name in truth]
    genes = sorted(set.intersection(*(set(part.columns) for part in [*purified, *truth.values()])))
    # From here on, arrays are types × samples × genes.
    purified, own = (log_cpm([part[genes] for part in parts]) for parts in (purified, truth.values()))
    prior = log_cpm(np.exp(reference.varm["multilevel_mean"].loc[genes, list(truth)].T))[:, None]
    itself, random = log_cpm(bulk.to_df()[genes]), np.random.default_rng(0)
    errors = {"purified": purified - own, "prior": prior - own}
    is_expressed = np.expm1(own).mean(axis=1) > LEAST_CPM
    unit_free = {name: without_unit(error, is_expressed) for name, error in errors.items()}

    following, distance = {}, {}
    for index, name in enumerate(truth):
        expressed = is_expressed[index]
        variable = np.argsort(-own[index].var(axis=0) * expressed)[:N_VARIABLE]
        parts = [part[:, variable] for part in (purified[index], itself, own[index])]
        draws = [np.arange(bulk.n_obs), *random.integers(bulk.n_obs, size=(N_RESAMPLES, bulk.n_obs))]
        r = np.array([[mean_correlation(part[rows], parts[2][rows]) for part in parts[:2]] for rows in draws])
        gain = r[:, 0] - r[:, 1]
        following[name] = {"r, purified": r[0, 0], "r, bulk": r[0, 1], "gain": gain[0], "its SD": gain[1:].std()}
        distance[name] = {
            f"{measure}, {source}": np.sqrt(np.mean(error[index][:, expressed] ** 2))
            for measure, by_source in {"unit-free": unit_free, "plain": errors}.items()
            for source, error in by_source.items()
        }
    return pd.DataFrame(following).T, pd.DataFrame(distance).T


def page():
    cohorts = {
        "whole blood (Linsley 2014)": sorted_donors("linsley", "Linsley2014", ["Neu", "Mono", "B", "T"]),
        "PBMC (Hoek 2015)": sorted_donors("hoek", "Hoek2015", ["Mono", "B", "T", "NK"]),
    }
    cohorts |= {f"mixed {name}": mixed_donors(own) for name, own in planted.donors().items() if name != "lupus PBMC"}
    results = [scores(*parts) for parts in cohorts.values()]
    following, distance = (
        pd.concat(part, keys=cohorts, names=["cohort", "type"]) for part in zip(*results, strict=True)
    )
    gains = following.groupby("cohort", sort=False)["gain"].agg(**{"mean gain": "mean", "least gain": "min"})
    return f"""
Purified profiles are compared with the same donors' own cells, as log(1 + CPM). The first two cohorts are real bulk
samples whose donors' cells were also sorted. Their reference holds sorted cells of other studies. The other three are
mixed from each donor's cells in random amounts, with the donors and references of [comparing groups](groups.md). The
constants of purification were chosen on these five cohorts.

## Do profiles follow the donors?

r is a gene's correlation across donors, averaged over the type's {N_VARIABLE} most variable genes above
{LEAST_CPM} CPM. The baseline is the bulk itself, which already follows whatever a donor's types have in common.
Three of Linsley's donors have sepsis, which changes their cells and their mix of cells together. So there the bulk also
gains from the composition that purification takes out.

{table(gains)}

"Its SD" is that of the gain when the donors are drawn again at random.

{table(following.reset_index(), index=False)}

## How far are they from the truth?

The root mean square error is over the type's genes above {LEAST_CPM} CPM. The baseline is the prior: the reference's
profile, the same for every donor.

Purified profiles are in the bulk's unit, and the donors' cells may be in another. Hoek's bulk is TPM and its sorted
cells are counts. Linsley's bulk is whole blood, which is prepared differently from sorted cells. So the plain error
holds a factor for each gene that is the same in all types and donors. There it favours the prior, which also comes from
sorted cells. In the mixtures it counts against the prior, which comes from another platform. The unit-free error leaves
that factor out for both.

{table(distance.reset_index(), index=False, digits=2)}
"""


if __name__ == "__main__":
    write_page("Purified profiles", page())
