"""CuPy's arrays, and through them all that does not depend on the library: streams, validation and GPU `Tensor`s."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import driver
import mock_cupy as cupy
import numpy as np
import pytest
import scipy.sparse as sp
from mock_cupy import to_gpu

import sparsec
from sparsec._elements import DTYPES

SPMM = "kernel spmm(a: f32[M, K] csr, x: f32[K, N]) -> (y: f32[M, N]) { y = a @ x }"
COPIES, WAITS = (
    ["cuMemcpyDtoDAsync", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"],
    ["cuStreamSynchronize", "cuCtxSynchronize"],
)

A = sp.random_array((9, 8), density=0.4, format="csr", dtype=np.float32, rng=0)
X = np.random.default_rng(1).random((8, 4), np.float32)
spmm, product = sparsec.compile(SPMM), sparsec.jit(lambda a, x: a @ x)


def dense(array: Any) -> Any:
    return array.toarray() if sp.issparse(array) else np.asarray(array)


def check(result: Any, expected: Any) -> None:
    assert type(result).__module__ == "mock_cupy" and result.dtype == expected.dtype
    assert hasattr(result, "format") == sp.issparse(expected) and result.shape == expected.shape
    np.testing.assert_allclose(dense(result.get()), dense(expected), rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_every_element_type_goes_in_and_out(dtype: Any) -> None:
    x = np.arange(6).reshape(2, 3).astype(dtype)
    result = sparsec.jit(lambda x: x.T)(to_gpu(x)).get()
    assert result.dtype == dtype and (result == x.T).all()


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix])
@pytest.mark.parametrize(
    "function",
    [lambda a, x: a @ x, lambda a, x: a.multiply(a @ x @ x.T), lambda a, x: a.sum(axis=1) + 1, lambda a, x: a > 0.5],
)
def test_a_jitted_function_gives_what_scipy_does(cls: type, function: Any) -> None:
    result, expected = sparsec.jit(function)(to_gpu(cls(A)), to_gpu(X)), function(cls(A), X)
    check(result, expected)
    assert isinstance(result, cupy.sparse.spmatrix) == isinstance(expected, sp.spmatrix)
    assert not sp.issparse(expected) or result.get().nnz == expected.nnz


def test_a_sum_of_a_matrix_is_a_plain_array_and_says_so() -> None:
    def function(a: Any) -> Any:
        total = a.sum(axis=1)
        assert isinstance(total, cupy.ndarray) and total.device == "GPU 0"
        return (total * total).sum(axis=1)

    check(sparsec.jit(function)(to_gpu(sp.csr_matrix(A))), A.sum(axis=1) ** 2)


def test_a_warm_call_on_a_tensor_copies_nothing_makes_no_event_and_never_waits() -> None:
    sddmm = sparsec.jit(lambda a, u, x: a * (u @ x.T))
    with cupy.Stream():
        a, u, x = sparsec.asarray(to_gpu(A)), to_gpu(A @ X), to_gpu(X)
        for call in (lambda: spmm(a, x), lambda: product(a, x), lambda: product(sddmm(a, u, x), x)):
            call()
            assert not any(driver.calls_in(call, *COPIES, *WAITS, "cuEventCreate", "cuCtxSetCurrent"))


def test_a_librarys_sparse_array_is_borrowed_with_one_wait() -> None:
    a, x = to_gpu(A), to_gpu(X)
    gc.collect()
    assert driver.calls_in(lambda: spmm(a, x), *COPIES, *WAITS) == [0, 0, 1, 1, 0]
    assert not driver.lent


@pytest.mark.parametrize(
    "view", [lambda x: x[::2, :4], lambda x: x[7::-1, 1:], lambda x: x.ravel()[1:33].reshape(8, 4), lambda x: x[:8].T.T]
)
def test_strided_and_unaligned_arrays(view: Any) -> None:
    whole = np.random.default_rng(2).random((16, 5), np.float32)
    for function in (spmm, product):
        check(function(to_gpu(A), to_gpu(whole).viewed(view)), A @ view(whole))


def test_arguments_are_converted_on_the_device() -> None:
    a, x = to_gpu(sp.coo_array(A).astype(np.float64)), to_gpu(X.T.astype(np.float16)).viewed(np.transpose)
    check(spmm(a, x), A @ X.astype(np.float16))
    with pytest.raises(ValueError, match="cannot be represented as i8"):
        sparsec.compile("kernel k(x: i8[N]) -> (y: i8[N]) { y = x }")(to_gpu(np.array([1, 300])))


def test_numbers_and_host_arrays_are_uploaded() -> None:
    scaled, x = sparsec.jit(lambda a, x, p: p * (a @ x)), to_gpu(X)
    check(scaled(A, x, 2.5), 2.5 * (A @ X))
    assert driver.calls_in(lambda: scaled(A, x, 2.5), *WAITS) == [0, 0]
    check(sparsec.jit(lambda x: x.sum())(x), X.sum())


def test_empty_arrays() -> None:
    check(spmm(to_gpu(sp.csr_array((9, 8), dtype=np.float32)), to_gpu(X)), np.zeros((9, 4), np.float32))
    check(product(to_gpu(A), to_gpu(X[:, :0])), A @ X[:, :0])
    check(sparsec.jit(lambda a: 2 * a)(to_gpu(empty := sp.coo_array((0, 3)))), empty)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_unsorted_and_repeated_entries_are_mended_in_a_copy(format: str) -> None:
    values, inner = np.float32([1, 2, 3, 4]), np.int32([5, 1, 5, 0])
    arrays = (
        (values, (np.int32([0, 0, 0, 7]), inner)) if format == "coo" else (values, inner, np.int32([0, *[3] * 7, 4]))
    )
    a = to_gpu(host := getattr(sp, f"{format}_array")(arrays, shape=(8, 8)))
    check(product(a, to_gpu(X)), host @ X)
    assert (a.data.get() == values).all()


@pytest.mark.parametrize(
    ("name", "place", "index", "message"),
    [("indices", 3, 8, "out of range"), ("indices", 0, -1, "negative"), ("indptr", 4, 10**9, "decrease")],
)
def test_bad_indices_are_refused_in_every_call(name: str, place: int, index: int, message: str) -> None:
    a, x = to_gpu(A), to_gpu(X)
    checked = sparsec.asarray(a)
    spmm(a, x)
    getattr(a, name)[place] = index
    with pytest.raises(ValueError, match=f"`a`: .*{message}"):
        spmm(a, x)
    check(spmm(checked, x), A @ X)


def test_an_array_on_another_gpu_is_refused() -> None:
    (x := to_gpu(X)).gpu = 1
    # The mock's destructor is Python code, and so cannot run while an exception is being raised.
    capsule = x.__dlpack__(-1)
    x.__dlpack__ = lambda stream: capsule
    with pytest.raises(ValueError, match="`x`: the array is on GPU 1"):
        spmm(A, x)
    # The capsule keeps `x` alive, in a cycle that the garbage collector cannot see.
    del x.__dlpack__


def test_a_result_shares_no_memory_with_an_argument() -> None:
    a, double = to_gpu(A), sparsec.jit(lambda a: 2 * a)
    checked = sparsec.asarray(a)
    for result in (double(a), double(checked).to_cupy(), checked.to_cupy()):
        result.indices[...] = 0
        result.data[...] = 0
    check(a, A)
    second = sparsec.jit(lambda first, a: (2 * first, 2 * a))(checked, a)[1]
    a.indices[...] = 0
    np.testing.assert_array_equal([second.toarray(), 2 * checked.toarray()], [2 * A.toarray()] * 2)


def test_tensors_on_the_gpu() -> None:
    for tensor in (sparsec.asarray(A, "bsr<2, 2>", device="cuda"), sparsec.asarray(to_gpu(A), "coo", np.float64)):
        for same in (tensor, pickle.loads(pickle.dumps(tensor)), sparsec.asarray(tensor)):
            assert same.device == "cuda" and "on cuda" in repr(same)
            np.testing.assert_array_equal(same.to_scipy().toarray(), A.toarray())
        on_host = sparsec.asarray(tensor, device="cpu")
        assert (on_host.device, on_host.format, on_host.nnz) == ("cpu", tensor.format, tensor.nnz)
    np.testing.assert_allclose(spmm(sparsec.asarray(A, device="cuda"), X), A @ X, rtol=1e-5)
    with pytest.raises(ValueError, match="`device` must be"):
        sparsec.asarray(A, device="gpu")


def test_two_of_four() -> None:
    weights, x = np.tile(np.float16([1, 0, 0, 2]), (16, 8)), np.ones((32, 8), np.float16)
    kernel = sparsec.compile("kernel k(a: f16[M, K] nm<2, 4>, x: f16[K, N]) -> (y: f16[M, N]) { y = a @ x }")
    a, on_gpu = sparsec.asarray(weights, "nm<2, 4>", device="cuda"), to_gpu(x)
    assert driver.calls_in(lambda: kernel(a, on_gpu), *WAITS) == [0, 0]
    with cupy.Stream():
        check(kernel(a, to_gpu(x)), weights @ x)


def test_degrees_reach_the_plan_and_pass_to_a_result() -> None:
    """A sum is long if it may have over 4,096 terms, which is so here unless the degrees are known."""
    host = sp.eye_array(5000, dtype=np.float32, format="csr")
    a, x = to_gpu(host), to_gpu(np.ones(5000, np.float32))
    doubled = sparsec.jit(lambda a: 2 * a)(sparsec.asarray(a))
    transposed = sparsec.jit(lambda a, x: a.T @ x)
    assert (
        product.explain(a, x) == product.explain(doubled, x) == product.explain(sparsec.asarray(host, device="cuda"), x)
    )
    assert transposed.explain(doubled, x) == transposed.explain(sparsec.asarray(a), x) != transposed.explain(a, x)


@pytest.mark.parametrize("target", [None, "cusparse"])
def test_a_tensor_moves_between_streams_and_threads(target: str | None) -> None:
    """The stand-in fails any use or free that is not ordered after the uses on other streams, or whose stream is gone."""
    kernel = sparsec.compile(SPMM, target=target)
    with cupy.Stream():
        a = sparsec.jit(lambda a: 2 * a)(sparsec.asarray(to_gpu(A)))
    gc.collect()

    def work(a: Any) -> None:
        with cupy.Stream() as streams[len(streams)]:
            check(kernel(a, to_gpu(X)), 2 * A @ X)

    streams: dict[int, Any] = {}
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(work, [a, a]))
    assert driver.calls_in(lambda: kernel(a, X), "cuStreamWaitEvent") == [3]
    assert driver.calls_in(lambda: kernel(a, X), "cuStreamWaitEvent") == [0]
    # Freeing the tensor makes its own stream wait for the others.
    a = None


def test_inout_updates_the_callers_array() -> None:
    @sparsec.jit(inout="w")
    def step(w: Any, g: Any) -> None:
        w -= 2 * g

    w = to_gpu(X)
    step(w, to_gpu(X))
    check(w, -X)
    with pytest.raises(ValueError, match="shares memory"):
        step(w, w.viewed(lambda w: w[::-1]))
    with pytest.raises(ValueError, match="must be on the GPU"):
        step(X.copy(), w)
    check(sparsec.compile("kernel k(inout w: f32[M, N]) { w += 1 }")(w), 1 - X)
    check(w, -X)


def test_static_operands_are_kept_but_never_stale() -> None:
    layer, x = sparsec.jit(lambda a, x: (a * a) @ x, static="a"), to_gpu(X)
    for a in (A.copy(), to_gpu(A), sparsec.asarray(to_gpu(A))):
        check(layer(a, x), (A * A) @ X)
        assert driver.calls_in(lambda a=a: layer(a, x), "cuMemcpyHtoDAsync") == [0]
        if hasattr(a, "data"):
            a.data[...] = 1
            check(layer(a, x), (A != 0) @ X)


def test_explain_source_and_other_targets() -> None:
    a, x = to_gpu(A), to_gpu(X)
    product(a, x)
    assert "for cuda" in product.explain() and "for cuda" in product.explain(a, x) and "csr" in product.source(a, x)
    product(A, X)
    assert "for cuda" not in product.explain()
    for target in ("cranelift", "cuda-interp"):
        check(sparsec.compile(SPMM, target=target)(a, x), A @ X)


def test_an_outside_array_is_read_in_each_call() -> None:
    w = to_gpu(X)
    scaled = sparsec.jit(lambda x: w * x)
    check(scaled(X), X * X)
    w[...] = 2
    check(scaled(X), 2 * X)


def test_release_spare_memory_trims_the_pool() -> None:
    spmm(A, to_gpu(X))
    assert driver.calls_in(sparsec.release_spare_memory, "cuMemPoolTrimTo") == [1]
