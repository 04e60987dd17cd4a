"""JAX's arrays. They are real CPU arrays that claim to be on the GPU, and DLPack copies them there and back."""

import gc
from typing import Any

import driver
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR

import sparsec

# JAX works on a stream of its own, and frees memory there without regard to any other.
STREAM = driver.create_stream()


def to_dlpack(array: Any, stream: int) -> Any:
    host = np.array(array, order="C")
    memory = driver.Allocation(host.tobytes(), STREAM)
    driver.order_after(stream, STREAM)
    return driver.capsule(memory, memory.address, host.dtype, host.shape, host.strides)


type(jnp.zeros(1)).__dlpack__ = to_dlpack
type(jnp.zeros(1)).__dlpack_device__ = lambda _: (2, 0)
jax.dlpack.from_dlpack = lambda producer: jnp.asarray(driver.Consumed(producer, STREAM).to_numpy(STREAM))

_random = np.random.default_rng(0)
A, X = jnp.asarray(_random.random((8, 6)) * (_random.random((8, 6)) < 0.4)), jnp.asarray(_random.random((6, 4)))
product = sparsec.jit(lambda a, x: a @ x)


@pytest.fixture(autouse=True)
def release() -> Any:
    yield
    gc.collect()
    sparsec.release_spare_memory()
    assert not driver.lent


@pytest.mark.parametrize(
    "a",
    [
        BCOO.fromdense(A),
        BCSR.fromdense(A),
        BCOO.fromdense(A, nse=40),
        BCOO.fromdense(A, n_dense=1),
        BCOO.fromdense(A, n_batch=1),
        BCOO((jnp.float32([1, 2, 3]), jnp.int32([[5, 1], [0, 2], [5, 1]])), shape=A.shape),
        BCOO((jnp.float32([1, 2]), jnp.int32([[0, -1], [3, 2]])), shape=A.shape),
    ],
    ids=["coo", "csr", "padded", "hybrid", "batched", "unsorted", "negative"],
)
def test_each_kind_of_sparse_array_goes_in_and_out(a: Any) -> None:
    result, double = product(a, X), sparsec.jit(lambda a: a * 2)
    assert isinstance(result, jax.Array) and "for cuda" in product.explain()
    np.testing.assert_allclose(result, a.todense() @ X, rtol=1e-5)
    for doubled in (double(a), double(sparsec.asarray(a)).to_jax()):
        assert (type(doubled), doubled.n_batch, doubled.n_dense) == (type(a), a.n_batch, a.n_dense)
        np.testing.assert_allclose(doubled.todense(), 2 * a.todense())


def test_an_argument_is_given_back_when_the_call_returns() -> None:
    # JAX refuses to donate an array that has a live capsule.
    negate = sparsec.jit(lambda x: -x)
    assert driver.calls_in(lambda: negate(jnp.ones(1)), "cuStreamSynchronize") == [1]
    assert not driver.lent


def test_deleted_results_are_kept_until_the_gpu_is_idle_but_do_not_pile_up() -> None:
    negate, x = sparsec.jit(lambda x: -x), jnp.ones(1)
    assert driver.calls_in(lambda: [negate(x) for _ in range(1100)], "cuCtxSynchronize") == [1]


def test_an_integer_that_jax_cannot_hold_is_refused() -> None:
    kernel = sparsec.compile("kernel k(x: i32[N]) -> (y: i64[N]) { y[i] = i64(x[i]) * 4 }")
    assert kernel(jnp.int32([3])).tolist() == [12]
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        kernel(jnp.int32([2**30]))
