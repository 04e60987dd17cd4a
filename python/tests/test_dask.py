"""Kernels on a cluster of two worker processes give the same results as in one process."""

import os
import signal

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from arrays import random_csr, to_numpy

spmm = sparsec.jit(lambda a, x: a @ x)
sddmm = sparsec.jit(lambda s, a, b: s * (a @ b))
pagerank = sparsec.jit(lambda links, ranks, damping: damping * (links @ ranks) + (1 - damping) / ranks.shape[0])

# The first rows are far fuller than the rest.
A = sp.vstack([random_csr(30, 240, 0.9), random_csr(210, 240, 0.02)], format="csr")
X = np.random.default_rng(0).random((240, 8))


@pytest.fixture(scope="module")
def client(need):
    # On a busy machine Dask would move tasks away from a slow worker, and the tests of placement would depend on timing.
    with (
        need("dask").config.set({"distributed.scheduler.work-stealing": False}),
        need("distributed").Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client,
    ):
        yield client


@pytest.fixture
def dask(client, need):
    client.wait_for_workers(2)
    return need("sparsec.dask")


def assert_close(remote, local):
    result = remote.gather()
    assert type(result) is type(local) and getattr(result, "nnz", 0) == getattr(local, "nnz", 0)
    np.testing.assert_allclose(to_numpy(result), to_numpy(local), rtol=1e-12, strict=True)


def kill_the_holder(client, array):
    """Kills the worker that holds the first part of `array`."""
    array.parts[0].result()
    holder = client.who_has(array.parts[:1])[array.parts[0].key][0]
    os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)


@pytest.mark.parametrize("kills", [False, True])
def test_spmm_and_sddmm(client, dask, kills):
    a = dask.partition(A, 4)
    first = dask.run(spmm, a, X)
    if kills:
        kill_the_holder(client, first)
    assert_close(dask.run(sddmm, a, first, X.T), sddmm(A, spmm(A, X), X.T))
    assert_close(first, spmm(A, X))


@pytest.mark.parametrize("kills", [False, True])
def test_ten_steps_of_pagerank(client, dask, kills):
    links = (A / np.maximum(A.sum(axis=0), 1e-9)).tocsr()
    parts, remote, local = dask.partition(links), np.full(240, 1 / 240), np.full(240, 1 / 240)
    for step in range(10):
        remote, local = dask.run(pagerank, parts, remote, 0.85), pagerank(links, local, 0.85)
        if kills and step == 4:
            kill_the_holder(client, remote)
    assert_close(remote, local)


def test_parts_outlive_every_worker(client, dask):
    a = dask.partition(A)
    a.gather()
    for process in client.run(os.getpid).values():
        os.kill(process, signal.SIGKILL)
    result = dask.run(spmm, a, X)
    result.parts[0].result(timeout=120)
    assert_close(result, spmm(A, X))


def test_parts_are_balanced_stay_where_they_are_and_compile_once(client, dask):
    def compilations():
        from sparsec._kernel import runner_for

        return runner_for.cache_info().misses

    # Tasks that earlier tests lost with a worker may still be running, which would shift parts and add compilations.
    client.restart()
    a, function = dask.partition(A), sparsec.jit(lambda a, x: 7 * (a @ x))
    counts = [part.result().nnz for part in a.parts]
    assert a.bounds[1] < 30 and abs(counts[0] - counts[1]) < 480
    holders, before = client.who_has(a.parts), client.run(compilations)
    for _ in range(5):
        dask.run(function, a, X).gather()
    assert (
        client.who_has(a.parts) == holders and len({worker for workers in holders.values() for worker in workers}) == 2
    )
    assert client.run(compilations) == {worker: count + 1 for worker, count in before.items()}


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr<4, 4>"])
@pytest.mark.parametrize("axis", [0, 1])
def test_each_way_to_combine(dask, format, axis):
    def function(a, x):
        return a.T @ x, a.sum(), (a @ x).max(axis=0), a @ a, a + a.T, x.sum()

    local = sparsec.asarray(A, format).to_scipy()
    remote = dask.partition(local, 3, axis)
    for result, expected in zip(
        dask.run(sparsec.jit(function), remote, X), sparsec.jit(function)(local, X), strict=True
    ):
        assert_close(result, expected)
    step = sparsec.jit(lambda a, x: a.T @ x + 1, static="a")
    assert_close(dask.run(step, remote, dask.partition(X, 2)), step(local, X))


def test_zeros_are_dropped_and_faults_found_in_every_part(dask):
    def function(a, x):
        return {"strong": a > 0.5, "scaled": (a > 0.5) * x[:, 0].round()}

    results = dask.run(sparsec.jit(function), dask.partition(A), X)
    assert_close(results["strong"], function(A, X)["strong"])
    assert_close(results["scaled"], function(A, X)["scaled"].tocsr())
    with pytest.raises(ValueError, match="negative integer power"):
        dask.run(sparsec.jit(lambda n: 2**n), dask.partition(np.arange(8, -2, -1)))
    with pytest.raises(TypeError, match="inout"):
        dask.run(sparsec.jit(lambda a, x: x.__isub__(a @ x), inout="x"), dask.partition(A), X.copy())


def test_parts_that_the_workers_load(client, dask, need):
    load = need("dask").delayed(lambda start, end: A[start:end])
    a = dask.from_parts([load(0, 7), client.submit(lambda: A[7:7]), load(7, 240)])
    assert (a.shape, a.bounds) == (A.shape, (0, 7, 7, 240))
    assert_close(dask.run(spmm, a, X), spmm(A, X))
    with pytest.raises(ValueError, match="part 1 is f64"):
        dask.from_parts([load(0, 7), client.submit(lambda: A[:, :5])])


def test_a_scatter_from_text(dask):
    kernel = sparsec.compile("kernel k(ids: i64[N], w: f64[N]) -> (y: f64[3]) { y[ids[n]] += w[n] }")
    ids = np.arange(240) % 3
    assert_close(dask.run(kernel, dask.partition(ids), X[:, 0]), kernel(ids, X[:, 0]))
    with pytest.raises(ValueError, match="out of range"):
        dask.run(kernel, dask.partition(ids + 1), X[:, 0]).gather()


def test_mistakes_are_found_before_any_task(dask):
    a = dask.partition(A)
    dask.run(sddmm, a, X, X.T)
    with pytest.raises(ValueError, match="shape mismatch"):
        dask.run(sddmm, a, np.ones((300, 8)), X.T)
    with pytest.raises(ValueError, match="does not split"):
        dask.run(sparsec.jit(lambda a: np.sqrt(a.sum())), a)
    assert_close(
        dask.run(sparsec.jit(lambda t: np.sqrt(t)), dask.run(sparsec.jit(lambda a: a.sum()), a)), np.sqrt(A.sum())
    )
    with pytest.raises(TypeError, match="sparsec.dask.run"):
        spmm(a, X)
