"""A schedule, whether given or found by tuning, changes the loops and no value."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec._kernel import runner_for

# Small whole numbers, so that every order of summation gives exactly the same result.
A = sp.csr_array(np.maximum(np.arange(24.0 * 20).reshape(24, 20) % 7 - 4, 0))
X = np.arange(20.0 * 19).reshape(20, 19) % 11 - 5

SPMM = "kernel k(a: f64[M, K] csr, x: f64[K, N]) -> (y: f64[M, N]) { y = a @ x }"
# Loops that the planner would not choose, since they need `a` transposed.
BY_COLUMNS = "y: k, m, n\n"
IS_TUNED = "with the schedule that tuning found"
SECONDS = 0.1


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache. Equal kernels are shared within the process, so those of earlier tests are dropped too."""
    monkeypatch.setenv("SPARSEC_CACHE", str(tmp_path))
    runner_for.cache_clear()
    return tmp_path


def product(a, x):
    return a @ x


def accumulate(y, a, x):
    y += a @ x


@pytest.mark.parametrize("schedule", [BY_COLUMNS, "without prefetch\ny: blocks of 8 of n, m, k by 2, n by 1 vector\n"])
def test_a_compiled_kernel_follows_a_schedule(schedule):
    kernel = sparsec.compile(SPMM, schedule=schedule)
    assert kernel.schedule(A, X) == schedule != sparsec.compile(SPMM).schedule(A, X)
    np.testing.assert_array_equal(kernel(A, X), A @ X)


def test_the_schedule_of_a_function_can_be_edited_and_given_back():
    planned = sparsec.jit(product).schedule(A, x=X)
    assert sparsec.jit(product, schedule=planned).schedule(A, X) == planned

    result, loops = planned.split(": ")
    indices = [loop.split()[0] for loop in loops.split(",") if "blocks" not in loop]
    edited = f"{result}: {', '.join(reversed(indices))}\n"
    function = pickle.loads(pickle.dumps(sparsec.jit(product, schedule=edited)))
    assert function.schedule(A, X) == edited != planned
    np.testing.assert_array_equal(function(A, X), A @ X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "y: m, n by 0, k"}, "line 1 of the schedule: `0` is not a number"),
        ({"schedule": "z: m, n, k"}, "the schedule names `z`"),
        ({"schedule": "y: m, n"}, "`k` needs exactly one loop"),
        ({"schedule": BY_COLUMNS, "target": "cuda-interp"}, "schedules and tuning are for the targets"),
        ({"tune": True, "target": "flexagon"}, "schedules and tuning are for the targets"),
    ],
)
def test_a_schedule_that_cannot_be_followed_raises(options, message):
    with pytest.raises(ValueError, match=message):
        sparsec.compile(SPMM, **options)(A, X)


@pytest.mark.parametrize("seconds", [-1, 1e9, float("inf"), float("nan")])
def test_a_wrong_time_for_tuning_is_refused_at_once(seconds):
    with pytest.raises(ValueError, match="`tune` is True, or from 0 to"):
        sparsec.jit(product, tune=seconds)


@pytest.mark.parametrize("tune", [False, 0])
def test_nothing_is_tuned_unless_asked(tune, cache):
    function = sparsec.jit(product, tune=tune)
    function(A, X)
    assert IS_TUNED not in function.explain(A, X)
    assert not (cache / "schedules").exists()


def test_tuning_changes_no_result_and_keeps_its_winner():
    function = sparsec.jit(product, tune=SECONDS)
    assert IS_TUNED not in function.explain(A, X)
    for _ in range(2):
        np.testing.assert_array_equal(function(A, X), A @ X)

    later = sparsec.jit(product)
    assert IS_TUNED in later.explain(A, X)
    assert later.schedule(A, X) == function.schedule(A, X)


def test_tuning_changes_no_sparse_result():
    function, transposed = sparsec.jit(product, tune=SECONDS), A.T.tocsr()
    result, expected = function(A, transposed), A @ transposed
    assert IS_TUNED in function.explain(A, transposed)
    assert result.nnz == expected.nnz
    np.testing.assert_array_equal(result.toarray(), expected.toarray())


@pytest.mark.parametrize("order", ["C", "F"])
def test_tuning_applies_an_update_once(order):
    function, y = sparsec.jit(accumulate, inout="y", tune=SECONDS), np.ones((24, 19), order=order)
    for calls in (1, 2):
        function(y, A, X)
        np.testing.assert_array_equal(y, 1 + calls * (A @ X))
    assert IS_TUNED in function.explain(y, A, X)
