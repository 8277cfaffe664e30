"""`tl.blade(like=...)`: new samples under what an earlier cohort taught."""

import numpy as np
import pandas as pd
import pytest

import scsig


@pytest.fixture(scope="module")
def reference():
    reference = scsig.pp.pseudobulk(scsig.datasets.atlas(), "cell_type", sample_key="donor", study_key="study")
    return scsig.tl.fit_multilevel(reference, copy=True)


@pytest.fixture(scope="module")
def samples():
    return scsig.datasets.cohort(n_samples=30)


@pytest.fixture(scope="module")
def earlier(samples, reference):
    return scsig.tl.blade(samples[:20], reference, copy=True)


def results(bulk):
    lower, upper = scsig.get.fraction_intervals(bulk)
    return pd.concat([scsig.get.fractions(bulk, unexplained=True), lower, upper], axis="columns")


@pytest.mark.parametrize("malignant", [None, True, "B"])
def test_the_earlier_samples_get_their_own_results_back(samples, reference, reload, malignant):
    earlier = scsig.tl.blade(samples[:20], reference, malignant=malignant, copy=True)
    again = scsig.tl.blade(samples[15:25, ::-1], reference, like=reload(earlier), copy=True)[:5, ::-1]
    pd.testing.assert_frame_equal(results(again), results(earlier)[15:], atol=1e-4)
    np.testing.assert_allclose(scsig.get.purified(again, "T").X, scsig.get.purified(earlier, "T").X[15:], rtol=1e-3)


def test_a_sample_does_not_depend_on_its_companions_and_follows_the_truth(samples, reference, earlier):
    together = scsig.tl.blade(samples[20:], reference, like=earlier, copy=True)
    alone = scsig.tl.blade(samples[25:26], reference, like=earlier, copy=True)
    pd.testing.assert_frame_equal(results(alone), results(together)[5:6], atol=1e-4)
    np.testing.assert_allclose(scsig.get.purified(alone, "T").X, scsig.get.purified(together, "T").X[5:6], rtol=1e-3)
    truth = together.obsm["true_fractions"]
    assert (scsig.get.fractions(together) - truth).abs().mean(axis=None) < (truth - truth.mean()).abs().mean(
        axis=None
    ) / 2


def test_what_known_fractions_taught_carries_over(samples, reference):
    known = 0.5 * samples.obsm["true_fractions"][["T"]][:8]
    earlier = scsig.tl.blade(samples[:20], reference, known=known, purify=False, copy=True)
    again = scsig.tl.blade(samples[10:20], reference, like=earlier, copy=True)
    pd.testing.assert_frame_equal(scsig.get.fractions(again), scsig.get.fractions(earlier)[10:], atol=1e-3)
    assert np.isfinite(scsig.get.purified(again, "T").X).all()


def test_a_cohort_that_cannot_serve_is_named(samples, reference, earlier):
    new, other = samples[20:].copy(), scsig.tl.fit_multilevel(reference[:40], copy=True)
    for spoilt, against, options, message in [
        (new, other, {}, "another reference"),
        (new, reference, {"malignant": "B"}, "malignant types are none"),
        (new, reference, {"method": "variational"}, "Leave them out"),
        (new[:, :150].copy(), reference, {}, "only .* of the .* genes"),
    ]:
        with pytest.raises(ValueError, match=message):
            scsig.tl.blade(spoilt, against, like=earlier, **options)
    with pytest.raises(KeyError, match="no scsig result"):
        scsig.tl.blade(new, reference, like=samples)
    assert "blade" not in new.uns
