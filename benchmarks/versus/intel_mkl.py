"""Intel MKL's sparse inspector-executor interface and sgemm, through ctypes (32-bit indices)."""

import ctypes
import functools
import re
import weakref
from typing import Any

import numpy as np
import scipy.sparse as sp

from inputs import zeros
from model import Array, Csr, Run
from native import by_address, library

ZERO_BASED, NO_TRANSPOSE, TRANSPOSE, ROW_MAJOR, CBLAS_NO_TRANSPOSE, CBLAS_TRANSPOSE = 0, 10, 11, 101, 111, 112
EXPECTED_CALLS = 100_000  # The hint that tells MKL's inspector how much preparation will pay.


class Description(ctypes.Structure):
    """MKL's `struct matrix_descr`."""

    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


# A general matrix: neither symmetric nor triangular.
GENERAL = Description(20, 42, 50)


@functools.cache
def runtime() -> ctypes.CDLL:
    """The MKL of this Python environment, or else the system's."""
    return library("mkl_rt")


def version() -> str:
    """The version of the runtime."""
    text = ctypes.create_string_buffer(256)
    runtime().MKL_Get_Version_String(text, len(text))
    return re.findall(r"\d+\.\d+", text.value.decode())[0]


def call(name: str, *arguments: Any) -> None:
    """Call mkl_sparse_<name> and check its status."""
    if status := getattr(runtime(), f"mkl_sparse_{name}")(*arguments):
        raise RuntimeError(f"mkl_sparse_{name} returned {status}")


class Matrix:
    """An MKL handle: a view of a CSR or BSR matrix, or empty to receive a result."""

    def __init__(self, a: Csr | sp.bsr_array | None = None) -> None:
        self.handle, self.source = ctypes.c_void_p(), a
        weakref.finalize(self, runtime().mkl_sparse_destroy, self.handle)
        if a is None:
            return
        self.type_prefix = "s" if a.dtype == np.float32 else "d"
        self.real = ctypes.c_float if a.dtype == np.float32 else ctypes.c_double
        shape = a.shape
        if a.format == "bsr":
            block = a.blocksize[0]
            shape = (ROW_MAJOR, shape[0] // block, shape[1] // block, block)
        arrays = by_address(a.indptr, a.indptr[1:], a.indices, a.data)
        call(f"{self.type_prefix}_create_{a.format}", ctypes.byref(self.handle), ZERO_BASED, *shape, *arrays)

    def export(self) -> Csr:
        """A copy of an f64 CSR result."""
        base, rows, columns = (ctypes.c_int() for _ in range(3))
        starts, ends, indices = (ctypes.POINTER(ctypes.c_int)() for _ in range(3))
        values = ctypes.POINTER(ctypes.c_double)()
        call("d_export_csr", self.handle, *map(ctypes.byref, (base, rows, columns, starts, ends, indices, values)))
        view, count = np.ctypeslib.as_array, ends[rows.value - 1]
        arrays = (view(values, (count,)), view(indices, (count,)), np.append(view(starts, (rows.value,)), count))
        return Csr(arrays, shape=(rows.value, columns.value), copy=True)


def product(a: Csr | sp.bsr_array, b: Array, *, inspect: bool) -> Run:
    """Sparse a times a dense vector or matrix. With `inspect`, MKL first optimises a, outside the timed call."""
    matrix, out, n = Matrix(a), zeros(a.shape[0], *b.shape[1:], dtype=b.dtype), b.shape[-1]
    hint: tuple[int, ...]
    if b.ndim == 1:
        operation, hint, dense_arguments = "mv", (), by_address(b, matrix.real(0), out)
    else:
        operation, hint, dense_arguments = "mm", (ROW_MAJOR, n), by_address(ROW_MAJOR, b, n, n, matrix.real(0), out, n)
    if inspect:
        call(f"set_{operation}_hint", matrix.handle, NO_TRANSPOSE, GENERAL, *hint, EXPECTED_CALLS)
        call("optimize", matrix.handle)

    def run() -> Array:
        call(
            f"{matrix.type_prefix}_{operation}", NO_TRANSPOSE, matrix.real(1), matrix.handle, GENERAL, *dense_arguments
        )
        return out

    return run


def spgemm(a: Csr, b: Csr) -> Run:
    """Sparse a @ b, with each row of the result sorted."""
    left, right = Matrix(a), Matrix(b)

    def run() -> Matrix:
        out = Matrix()
        call("spmm", NO_TRANSPOSE, left.handle, right.handle, ctypes.byref(out.handle))
        call("order", out.handle)
        return out

    return run


def add(a: Csr, b: Csr) -> Run:
    """Sparse a + b in f64."""
    left, right = Matrix(a), Matrix(b)

    def run() -> Matrix:
        out = Matrix()
        call("d_add", NO_TRANSPOSE, left.handle, left.real(1), right.handle, ctypes.byref(out.handle))
        return out

    return run


def transpose(a: Csr) -> Run:
    """a.T in f64."""
    matrix = Matrix(a)

    def run() -> Matrix:
        out = Matrix()
        call("convert_csr", matrix.handle, TRANSPOSE, ctypes.byref(out.handle))
        return out

    return run


def gemm(a: Array, b: Array, out: Array) -> Array:
    """Dense f32 a @ b, where b is row-major or the transpose of a row-major array."""
    (m, k), n, real = a.shape, b.shape[1], ctypes.c_float
    order, stride = (CBLAS_NO_TRANSPOSE, n) if b.flags.c_contiguous else (CBLAS_TRANSPOSE, k)
    operands = by_address(real(1), a, k, b, stride, real(0), out, n)
    runtime().cblas_sgemm(ROW_MAJOR, CBLAS_NO_TRANSPOSE, order, m, n, k, *operands)
    return out
