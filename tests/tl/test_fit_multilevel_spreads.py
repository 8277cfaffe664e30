"""Each gene gets its own spreads, and not the prior's."""

import anndata as ad
import numpy as np
import pandas as pd

import scsig


def test_genes_that_vary_between_studies_are_told_from_those_that_vary_within():
    random, n_studies = np.random.default_rng(0), 12
    study_sd, sample_sd = np.tile([0.2, 1.0], 100), np.repeat([0.15, 0.6], 100)
    obs = pd.MultiIndex.from_product([range(n_studies), ["B", "T"], range(4)], names=["study", "cell_type", "n"])
    obs = obs.to_frame(index=False).rename(index=str).assign(size_factor=1.0)
    logs = random.normal(6, 1, 200) + random.normal(0, study_sd, (2 * n_studies, 200)).repeat(4, axis=0)
    samples = ad.AnnData(random.poisson(np.exp(random.normal(logs, sample_sd))).astype(float), obs=obs)
    scsig.tl.fit_multilevel(samples)

    found = scsig.get.posterior(samples).query("cell_type == 'T'").set_index("gene").loc[samples.var_names]
    between = found["study_sd"].groupby(study_sd).median()
    within = np.sqrt(np.log1p(found["overdispersion"])).groupby(sample_sd).median()
    of_the_mean = found["sd"].groupby(np.sqrt((study_sd**2 + sample_sd**2 / 4) / n_studies)).median()
    for estimate in (between, within, of_the_mean):
        np.testing.assert_allclose(estimate, estimate.index, rtol=0.4)
