"""Gene blocks on a Dask cluster."""

import pandas as pd
import pytest

import scsig

distributed = pytest.importorskip("distributed")


class EndAWorker(distributed.SchedulerPlugin):
    """Close the worker that finishes the third task, with the results and tasks that it still holds."""

    name = "end-a-worker"

    def start(self, scheduler):
        self.scheduler, self.finished = scheduler, 0

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        self.finished += (start, finish) == ("processing", "memory")
        if self.finished == 3 and not hasattr(self, "lost"):
            self.lost = worker
            self.scheduler.close_worker(worker)


def test_a_cluster_gives_the_result_of_threads_also_when_a_worker_is_lost(start_cluster):
    samples = scsig.datasets.catalogue(n_genes=1600)
    expected = scsig.get.posterior(scsig.tl.fit_multilevel(samples, copy=True))
    with start_cluster() as cluster, distributed.Client(cluster) as client:
        scsig.tl.fit_multilevel(samples, client=client)
        pd.testing.assert_frame_equal(scsig.get.posterior(samples), expected, atol=1e-5)

        client.register_plugin(EndAWorker())
        scsig.tl.fit_multilevel(samples, client=client, key_added="again")
        pd.testing.assert_frame_equal(scsig.get.posterior(samples, key="again"), expected, atol=1e-5)
        plugin = cluster.scheduler.plugins[EndAWorker.name]
        assert plugin.lost not in cluster.scheduler.workers
        assert plugin.finished >= 16
