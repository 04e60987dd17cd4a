"""PyTorch's tensors. They are real CPU tensors that claim to be on the GPU, and DLPack copies them there and back."""

from typing import Any

import driver
import mock_cupy as cupy
import numpy as np
import pytest
import torch

import sparsec
from sparsec._libraries import torch_gpu
from sparsec._libraries.torch import numpy_dtype

STREAM = driver.create_stream()


class Mirror:
    """A copy of a tensor's storage on the GPU, which is written back if a kernel has changed it."""

    def __init__(self, tensor: Any) -> None:
        self._bytes = torch.tensor([], dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
        self._before = self._bytes.tobytes()
        self.memory = driver.Allocation(self._before, STREAM)

    def __del__(self) -> None:
        if (after := driver.read(self.memory.address, len(self._before), STREAM)) != self._before:
            self._bytes[:] = np.frombuffer(after, np.uint8)


def to_dlpack(tensor: Any) -> Any:
    mirror, size = Mirror(tensor), tensor.itemsize
    address, strides = mirror.memory.address + size * tensor.storage_offset(), [size * step for step in tensor.stride()]
    return driver.capsule(mirror, address, numpy_dtype(tensor.dtype), tensor.shape, strides)


def cuda(tensor: Any) -> Any:
    tensor.claims_gpu = True
    return tensor


torch.Tensor.is_cuda = property(lambda tensor: hasattr(tensor, "claims_gpu"))
torch.Tensor.get_device = lambda _: 0
torch.utils.dlpack.to_dlpack = to_dlpack
torch.from_dlpack = lambda producer: torch.from_numpy(driver.Consumed(producer, STREAM).to_numpy(STREAM))
torch._C._cuda_getCurrentRawStream = lambda _: STREAM
torch_gpu.DEVICE = "cpu"

torch.manual_seed(0)
A, X = torch.rand(8, 6) * (torch.rand(8, 6) < 0.4), cuda(torch.rand(6, 4))
product = sparsec.jit(lambda a, x: a @ x)


def sparse(layout: str, index_type: Any = torch.int64) -> Any:
    a = A.to_sparse(layout=getattr(torch, f"sparse_{layout}"), blocksize=(2, 2) if layout[0] == "b" else None)
    if layout == "coo":
        return cuda(a)
    indices = (a.crow_indices(), a.col_indices()) if layout[-1] == "r" else (a.ccol_indices(), a.row_indices())
    indices = (array.to(index_type) for array in indices)
    return cuda(torch.sparse_compressed_tensor(*indices, a.values(), a.shape, layout=a.layout, check_invariants=True))


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "bsc", "coo"])
def test_each_layout_goes_in_and_out(layout: str, index_type: Any) -> None:
    a, double = sparse(layout, index_type), sparsec.jit(lambda a: a * 2)
    checked = sparsec.asarray(a)
    assert checked.device == double(checked).device == "cuda"
    for operand in (a, checked):
        torch.testing.assert_close(product(operand, X), A @ X)
    for result in (double(a), double(checked).to_torch()):
        assert result.layout == a.layout
        torch.testing.assert_close(result.to_dense(), 2 * A)


@pytest.mark.parametrize("target", [None, "cusparse"])
def test_a_dense_result_is_written_straight_into_a_tensor(target: str | None) -> None:
    kernel = sparsec.compile("kernel k(a: f32[M, K] csr, x: f32[K, N]) -> (y: f32[M, N]) { y = a @ x }", target=target)
    a, results = sparsec.asarray(sparse("csr")), []
    names = ["cuMemcpyDtoDAsync", "cuStreamSynchronize", "cuMemAllocFromPoolAsync"]
    # The mock allocates for `X` and for the result. Only cuSPARSE needs more, for its scratch memory.
    expected = [0, 0, 2 if target is None else 3]
    assert driver.calls_in(lambda: results.append(kernel(a, X)), *names) == expected
    torch.testing.assert_close(results[0], A @ X)


def test_results_that_the_host_computes_or_that_start_as_an_argument() -> None:
    torch.testing.assert_close(sparsec.jit(lambda x: (np.sin(x), x.sum(), x))(X), (X.sin(), X.sum(), X))
    torch.testing.assert_close(sparsec.compile("kernel k(inout w: f32[M, N]) { w += 1 }")(X), X + 1)
    column = cuda(torch.rand(5, 1))
    torch.testing.assert_close(sparsec.compile("kernel k(x: f32[N]) -> (y: f32[N]) { y = -x }")(column), -column[:, 0])


def test_lazy_strided_and_expanded_tensors() -> None:
    z = torch.rand(4, 4, dtype=torch.complex64)
    for x in (z.conj(), z.conj().imag, z.T, z[1:, ::2], z[0].expand(3, 4), X.bfloat16()):
        torch.testing.assert_close(sparsec.jit(lambda x: x + x)(cuda(x)), x + x)


def test_unsorted_entries_are_mended_and_bad_ones_refused() -> None:
    positions, columns, values = torch.tensor([0, 3, 3, 4]), torch.tensor([2, 0, 2, 1]), torch.tensor([1.0, 2, 3, 4])
    expected = torch.tensor([[2.0, 0, 4], [0, 0, 0], [0, 4, 0]])
    options = {"size": (3, 3), "check_invariants": False}
    coo = torch.sparse_coo_tensor(
        torch.stack([torch.tensor([0, 0, 0, 2]), columns]), values, is_coalesced=True, **options
    )
    csr, csc = (
        make(positions, columns, values, **options) for make in (torch.sparse_csr_tensor, torch.sparse_csc_tensor)
    )
    bsr = torch.sparse_bsr_tensor(positions, columns, values.reshape(4, 1, 1), **options)
    for a, dense in ((coo, expected), (csr, expected), (csc, expected.T), (bsr, expected)):
        # A borrowed tensor shows that PyTorch has done the work, and not the host.
        assert sparsec._tensor.read(cuda(a)).is_borrowed
        np.testing.assert_array_equal(sparsec.asarray(a).toarray(), dense)
    columns[1] = 3
    with pytest.raises(ValueError, match="out of range"):
        sparsec.asarray(csr)


def test_batched_and_hybrid_tensors() -> None:
    for a in (torch.stack([A, 2 * A]).to_sparse_csr(), torch.rand(3, 2, 4).to_sparse(2)):
        result = sparsec.jit(lambda a: a * 2)(cuda(a))
        assert (result.layout, result.dense_dim()) == (a.layout, a.dense_dim())
        torch.testing.assert_close(result.to_dense(), 2 * a.to_dense())


def test_a_function_sees_where_its_arrays_are() -> None:
    function = sparsec.jit(lambda x: x + (1 if x.is_cuda and (2 * x).is_cuda and not (2 * x).is_cpu else 2))
    torch.testing.assert_close([function(X), function(X.clone())], [X + 1, X + 2])


def test_an_indexed_update() -> None:
    add = sparsec.jit(lambda table, ids, rows: table.index_add_(0, ids, 2 * rows), inout="table")
    table, ids = cuda(torch.zeros(3, 4)), cuda(torch.tensor([0, 2, 0, 0, 2, 2]))
    add(table, ids, X)
    torch.testing.assert_close(table, torch.zeros(3, 4).index_add_(0, ids, 2 * X))


def test_an_array_of_a_library_on_another_stream() -> None:
    """The stand-in fails the read, or CuPy's later write, unless each is ordered after what comes before it."""
    with cupy.Stream():
        other = cupy.asarray(np.ones((6, 4), np.float32))
        result = sparsec.jit(lambda x, other: x + other)(X, other)
        other[...] = 0
    torch.testing.assert_close(result, X + 1)


def test_a_call_is_refused_while_a_graph_is_captured() -> None:
    driver.call("fakeCudaCapture", STREAM)
    try:
        with pytest.raises(RuntimeError, match="cannot be captured in a CUDA graph"):
            product(A.numpy(), X)
    finally:
        driver.call("fakeCudaCapture", 0)
