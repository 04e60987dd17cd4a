"""AMD's AOCL-Sparse and BLIS, as bundled with its wheel aoclda, through ctypes (32-bit indices)."""

import ctypes
import functools
import importlib.metadata
import re
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from inputs import zeros
from model import Array, Csr, Run
from native import by_address, share_openmp

ZERO_BASED, ROW_ORDER, NO_TRANSPOSE, CBLAS_ROW_MAJOR, CBLAS_TRANSPOSE = 0, 0, 111, 101, 112
EXPECTED_CALLS = 100_000
LOAD_ORDER = ("omp", "aoclutils", "blis-mt", "flame", "aoclsparse")  # Each needs some of those before it.


@functools.cache
def bundle() -> dict[str, ctypes.CDLL]:
    """The libraries, by name. They do not say where their dependencies lie."""
    folder = Path(str(importlib.metadata.distribution("aoclda").locate_file("aoclda.libs")))
    share_openmp()
    paths = {name: min(folder.glob(f"lib{name}-*"), default=folder / f"lib{name}.so") for name in LOAD_ORDER}
    return {name: ctypes.CDLL(str(path)) for name, path in paths.items()}


def version() -> str:
    """The version of AOCL-Sparse."""
    function = bundle()["aoclsparse"].aoclsparse_get_version
    function.restype = ctypes.c_char_p
    return re.findall(r"\d+\.\d+", function().decode())[0]


def call(name: str, *arguments: Any) -> None:
    """Call aoclsparse_<name> and check its status."""
    if status := getattr(bundle()["aoclsparse"], f"aoclsparse_{name}")(*arguments):
        raise RuntimeError(f"aoclsparse_{name} returned {status}")


@functools.cache
def general() -> ctypes.c_void_p:
    """The default description: a general matrix, counted from zero."""
    description = ctypes.c_void_p()
    call("create_mat_descr", ctypes.byref(description))
    return description


class Matrix:
    """An AOCL handle: a view of a CSR matrix, or empty to receive a result."""

    def __init__(self, a: Csr | None = None) -> None:
        self.handle, self.source = ctypes.c_void_p(), a
        weakref.finalize(self, bundle()["aoclsparse"].aoclsparse_destroy, ctypes.byref(self.handle))
        if a is None:
            return
        self.letter = "s" if a.dtype == np.float32 else "d"
        self.real: Any = ctypes.c_float if a.dtype == np.float32 else ctypes.c_double
        arrays = by_address(a.indptr, a.indices, a.data)
        call(f"create_{self.letter}csr", ctypes.byref(self.handle), ZERO_BASED, *a.shape, a.nnz, *arrays)

    def export(self) -> Csr:
        """A copy of an f64 result."""
        base, rows, columns, count = (ctypes.c_int() for _ in range(4))
        offsets, indices = (ctypes.POINTER(ctypes.c_int)() for _ in range(2))
        values = ctypes.POINTER(ctypes.c_double)()
        call("export_dcsr", self.handle, *map(ctypes.byref, (base, rows, columns, count, offsets, indices, values)))
        view = np.ctypeslib.as_array
        arrays = (view(values, (count.value,)), view(indices, (count.value,)), view(offsets, (rows.value + 1,)))
        return Csr(arrays, shape=(rows.value, columns.value), copy=True)


def product(a: Csr, b: Array, *, inspect: bool) -> Run:
    """Sparse a times a dense vector or matrix."""
    matrix, out, n = Matrix(a), zeros(a.shape[0], *b.shape[1:], dtype=b.dtype), b.shape[-1]
    one, zero = matrix.real(1), matrix.real(0)
    if b.ndim == 1:
        name, alpha, rest = "mv", ctypes.byref(one), by_address(b, ctypes.byref(zero), out)
    else:
        name, alpha, rest = "csrmm", one, by_address(ROW_ORDER, b, n, n, zero, out, n)
    if inspect:
        call(f"set_{name[-2:]}_hint", matrix.handle, NO_TRANSPOSE, general(), EXPECTED_CALLS)
        call("optimize", matrix.handle)

    def run() -> Array:
        call(matrix.letter + name, NO_TRANSPOSE, alpha, matrix.handle, general(), *rest)
        return out

    return run


def block_spmv(a: sp.bsr_array, x: Array) -> Run:
    """a @ x in f64, with square blocks. AOCL wants each one column-major."""
    block, out = a.blocksize[0], zeros(a.shape[0], dtype=np.float64)
    one, zero = (ctypes.byref(ctypes.c_double(value)) for value in (1, 0))
    matrix = (a.shape[0] // block, a.shape[1] // block, block, a.data.swapaxes(1, 2).copy(), a.indices, a.indptr)
    arguments = by_address(NO_TRANSPOSE, one, *matrix, general(), x, zero, out)

    def run() -> Array:
        call("dbsrmv", *arguments)
        return out

    return run


def spgemm(a: Csr, b: Csr) -> Run:
    """Sparse a @ b, sorted."""
    left, right = Matrix(a), Matrix(b)

    def run() -> Matrix:
        out = Matrix()
        call("spmm", NO_TRANSPOSE, left.handle, right.handle, ctypes.byref(out.handle))
        call("order_mat", out.handle)
        return out

    return run


def add(a: Csr, b: Csr) -> Run:
    """Sparse a + b in f64, sorted."""
    left, right = Matrix(a), Matrix(b)

    def run() -> Matrix:
        out = Matrix()
        call("dadd", NO_TRANSPOSE, left.handle, left.real(1), right.handle, ctypes.byref(out.handle))
        call("order_mat", out.handle)
        return out

    return run


def transpose(a: Csr) -> Csr:
    """a.T in f64."""
    values, indices, offsets = np.empty_like(a.data), np.empty_like(a.indices), np.empty(a.shape[1] + 1, np.int32)
    arrays = by_address(a.indptr, a.indices, a.data, indices, offsets, values)
    call("dcsr2csc", *a.shape, a.nnz, general(), ZERO_BASED, *arrays)
    return Csr((values, indices, offsets), shape=a.shape[::-1])


def gemm(a: Array, b: Array, out: Array) -> Array:
    """Dense f32 a @ b, where b is row-major or the transpose of a row-major array."""
    (m, k), n, real = a.shape, b.shape[1], ctypes.c_float
    order, stride = (NO_TRANSPOSE, n) if b.flags.c_contiguous else (CBLAS_TRANSPOSE, k)
    operands = by_address(real(1), a, k, b, stride, real(0), out, n)
    bundle()["blis-mt"].cblas_sgemm(CBLAS_ROW_MAJOR, NO_TRANSPOSE, order, m, n, k, *operands)
    return out


def low_gemm(a: Array, b: Array, out: Array) -> Array:
    """Dense a @ b, from bf16 bits to f32 or from i8 to i32."""
    types, scalar = ("s8s8s32os32", ctypes.c_int32) if a.dtype == np.int8 else ("bf16bf16f32of32", ctypes.c_float)
    m, k, n = map(ctypes.c_int64, (*a.shape, b.shape[1]))
    rows, plain = ord("r"), ord("n")  # Row-major; neither transposed nor packed.
    operands = by_address(scalar(1), a, k, plain, b, n, plain, scalar(0), out, n, None)
    getattr(bundle()["blis-mt"], f"aocl_gemm_{types}")(rows, plain, plain, m, n, k, *operands)
    return out
