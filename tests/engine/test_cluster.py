"""A Dask cluster inside this process. tests/cli/test_nightly.py runs one of several processes."""

import random
import threading
import warnings
from random import Random

import distributed
import pytest
from hypothesis import strategies as st

from kfuzz.core.errors import UsageError
from kfuzz.engine.run import cluster
from kfuzz.space.strategy import CHOICE_BYTES, _examples


@pytest.fixture
def local():
    options = {
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=1, **options) as running:
        yield running


def draw_while_another_thread_uses_random():
    def meanwhile(value):
        thread = threading.Thread(target=random.random)
        thread.start()
        thread.join()
        return value

    return _examples(st.integers().map(meanwhile), 1, Random(1).randbytes(CHOICE_BYTES))


def test_a_worker_does_not_blame_strategies_for_what_its_threads_do():
    with pytest.warns(Warning, match="inside strategies"):
        draw_while_another_thread_uses_random()
    with warnings.catch_warnings(action="error"):
        assert cluster._on_worker(draw_while_another_thread_uses_random)


@pytest.mark.slow
def test_a_cluster_that_loses_its_workers_is_an_error(local, monkeypatch):
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 0.1)
    with cluster.connect(local.scheduler_address) as workers:
        assert workers.submit(abs, -1).result() == 1
        with pytest.raises(UsageError, match="ValueError"):
            workers.submit(int, "x").result()
        local.sync(local.workers[0].close)
        with pytest.raises(UsageError, match="lost all its workers"):
            workers.submit(abs, -1).result()


@pytest.mark.slow
def test_a_worker_with_another_version_is_refused(local, monkeypatch):
    monkeypatch.setattr(distributed.Client, "run", lambda *_: {"old": "0.1.0"})
    with (
        pytest.raises(UsageError, match=r"has kfuzz 0\.1\.0"),
        cluster.connect(local.scheduler_address),
    ):
        pass
