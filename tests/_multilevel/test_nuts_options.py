"""What reaches Stan's sampler. The sampler itself is replaced, so this needs no CmdStan."""

from types import SimpleNamespace

import pytest

import scsig


class SamplerReachedError(Exception):
    pass


def test_the_users_options_and_seed_reach_the_sampler(monkeypatch):
    def sample(*data, **settings):
        raise SamplerReachedError(settings)

    monkeypatch.setattr("scsig._multilevel.nuts.compiled_model", lambda: SimpleNamespace(sample=sample))
    samples = scsig.datasets.catalogue(n_samples=9, n_studies=1, n_types=3, n_genes=50)

    def settings(**options):
        with pytest.raises(SamplerReachedError) as stopped:
            scsig.tl.fit_multilevel(samples, method="nuts", genes=samples.var_names[:1], **options)
        return stopped.value.args[0]

    assert settings(nuts_options={"chains": 7})["chains"] == 7
    assert settings(rng=1)["seed"] == settings(rng=1)["seed"] != settings(rng=2)["seed"]
