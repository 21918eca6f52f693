"""Searching and indexing in other processes."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, STRUCTURES
from threadpoolctl import threadpool_info, threadpool_limits

from bio_ctxscore import ProfileHMM, SettingError, index, search
from bio_ctxscore.homology.threads import map_in_order

FILES = EXAMPLES / "query.fa", EXAMPLES / "proteins.fa"
pytestmark = pytest.mark.usefixtures("small_shards")


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture(scope="module")
def client():
    addresses = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster, Client(cluster) as client:
        yield client


def summary(results):
    return [[(hit.target.id, hit.log_pvalue, hit.coordinates.tolist()) for hit in hits] for hits in results]


@pytest.mark.parametrize("targets", [FILES[1], STRUCTURES, [ProfileHMM.from_sequence(p) for p in PROTEINS[:9]]])
def test_an_executor_gives_the_local_results(processes, tmp_path, targets):
    expected = summary(search(GLOBINS, targets, iterations=2))
    assert any(expected)
    assert summary(search(GLOBINS, targets, iterations=2, executor=processes)) == expected
    index(targets, tmp_path / "db", executor=processes)
    assert summary(search(GLOBINS, tmp_path / "db", iterations=2, executor=processes)) == expected


def test_a_scorer_that_cannot_travel_is_refused(processes):
    class Local:
        def predict(self, query):
            return [[0.05] * 20] * len(query)

    with pytest.raises(SettingError, match="define it in a module"):
        list(search(*FILES, scorer=Local(), executor=processes))


def test_the_commands_take_a_scheduler(client, ctxscore, tmp_path):
    option = "--scheduler", client.scheduler.address
    ctxscore("index", FILES[1], "-o", tmp_path / "db", *option)
    assert ctxscore("search", FILES[0], tmp_path / "db", *option) == ctxscore("search", *FILES)


def test_a_worker_killed_midway_loses_nothing(client):
    executor, (address, pid) = client.get_executor(pure=False), next(iter(client.run(os.getpid).items()))
    futures, submit, killed = [], executor.submit, threading.Event()

    def kill(_):
        if not killed.is_set() and not all(future.done() for future in futures):
            killed.set()
            os.kill(pid, signal.SIGKILL)

    def watched(*arguments):
        futures.append(submit(*arguments))
        futures[-1].add_done_callback(kill)
        return futures[-1]

    executor.submit = watched
    assert list(search(PROTEINS, PROTEINS, executor=executor)) == list(search(PROTEINS, PROTEINS))
    assert killed.is_set()
    assert address not in client.nthreads()


def test_blas_has_one_thread_while_ours_work_and_its_own_afterwards():
    def blas_threads(_=None):
        return min(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")

    list(search(QUERY, [QUERY]))  # Numba may load a second BLAS.
    with threadpool_limits(2, "blas"):
        first, second = (map_in_order(blas_threads, range(3), 2) for _ in range(2))
        assert [next(first), next(second), *first, *second] == [1] * 6
        assert blas_threads() == 2
        seen = []
        watcher = SimpleNamespace(predict=lambda query: seen.append(blas_threads()) or [[0.05] * 20] * len(query))
        for _ in search(GLOBINS, [ProfileHMM.from_sequence(GLOBINS[0])], scorer=watcher, threads=1):
            assert blas_threads() == 2
        assert set(seen) == {1}
