"""Time one call, and check one result."""

import gc
import statistics
import time

import numpy as np
import scipy.sparse as sp

from model import Array, Csr, Run, Timing

TOLERANCE = {"float32": 1e-4, "float64": 1e-11, "int32": 0, "int64": 0}  # Relative to the largest expected value.


class WrongResultError(Exception):
    """A result that differs from the reference."""


def measure(run: Run, seconds: float, calls: int) -> Timing:
    """Repeat `run` for at least this long and this many calls."""
    times: list[float] = []
    total = 0.0
    while total < seconds or len(times) < calls:
        gc.collect(1)  # Some peers' results are freed only by the cycle collector.
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return Timing(min(times) * 1e3, statistics.median(times) * 1e3)


def check(got: Array | Csr, want: Array | Csr, rounding: float = 0.0) -> None:
    """Raise unless the shape and values match; if sparse, also the pattern and its sorted order.

    `rounding` is the share of each dense value that `got` may have lost by being stored in a narrower type.
    """
    if got.shape != want.shape:
        raise WrongResultError(f"shape {got.shape}, expected {want.shape}")
    if sp.issparse(want):
        check_sparse(got, want)
    else:
        check_values(got, want, rounding)


def check_sparse(got: Csr, want: Csr) -> None:
    """Raise unless the same entries are stored in the same order, with matching values."""
    if got.nnz != want.nnz:
        raise WrongResultError(f"{got.nnz} stored entries, expected {want.nnz}")
    if not (np.array_equal(got.indptr, want.indptr) and np.array_equal(got.indices, want.indices)):
        raise WrongResultError("entries misplaced or unsorted")
    check_values(got.data, want.data)


def check_values(got: Array, want: Array, rounding: float = 0.0) -> None:
    """Raise unless the values agree within the tolerance of their type."""
    if np.array_equal(got, want):
        return
    error = (np.abs(got - want) - rounding * np.abs(want)).max() / np.abs(want).max()
    if not error < TOLERANCE[want.dtype.name]:  # Written so that NaN fails.
        raise WrongResultError(f"relative error {error:.2g}")
