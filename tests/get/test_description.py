import numpy as np
import pytest

import scsig


@pytest.fixture(scope="module")
def fitted():
    samples = scsig.datasets.catalogue(n_samples=24, n_studies=3, n_genes=100, n_types=3, missing=0)
    samples.X[(samples.obs["cell_type"] == "B").to_numpy(), :7] = np.nan
    scsig.tl.fit_multilevel(samples, hierarchy=["lineage", "cell_type"])
    return samples


def test_types_genes_and_samples_are_those_that_were_fitted(fitted, contain):
    data, where = contain(fitted.copy())
    about = scsig.get.describe_reference(data, **where)
    assert about.lineages == {"Lymphoid": ["B", "T"], "Myeloid": ["Monocyte"]}
    assert about.paths["T"] == ["Lymphoid", "T"]
    assert (about.origin, about.n_studies, about.has_samples) == ("counts", 3, True)
    assert list(about.genes.difference(about.genes_of_all_types)) == sorted(fitted.var_names[:7])
    assert list(about.row_types) == list(fitted.obs["cell_type"])
    assert list(about.labels("study")) == list(fitted.obs["study"])
    about.counts()[:] = about.to_adata().X[:] = 0
    np.testing.assert_array_equal(about.counts(), fitted.X)


def test_rivals_are_those_of_a_ranking_of_this_fit(fitted):
    samples = fitted.copy()
    assert scsig.get.describe_reference(samples).rivals is None
    scsig.tl.rank_markers(samples, cell_types=["B", "T"])
    compact = scsig.get.describe_reference(scsig.get.compact_reference(samples))
    assert (compact.rivals, compact.has_samples) == ({"B": ["T"], "T": ["B"]}, False)
    scsig.tl.fit_multilevel(samples, study_correlation=0.1, key_added="other")
    assert scsig.get.describe_reference(samples, key="other").rivals is None
