"""FBGEMM's SparseDenseMM, which PyTorch's library exports, through ctypes. It uses one thread."""

import ctypes
import functools
import importlib
from pathlib import Path
from typing import Any

from inputs import zeros
from model import Array, Csr, Run
from native import by_address

# fbgemm::SparseDenseMM(int M, int N, row_ptr, col_idx, values, B, int ldb, C, int ldc, bool accum)
SYMBOL = "_ZN6fbgemm13SparseDenseMMEiiPKiS1_PKfS3_iPfib"


@functools.cache
def sparse_dense_mm() -> Any:
    """The function."""
    path = Path(importlib.import_module("torch").__path__[0]) / "lib" / "libtorch_cpu.so"
    if not (function := getattr(ctypes.CDLL(str(path)), SYMBOL, None)):
        raise OSError("this PyTorch has no FBGEMM")
    return function


def version() -> str:
    """FBGEMM has no version of its own there."""
    sparse_dense_mm()
    return f"of torch {importlib.import_module('torch').__version__}"


def product(a: Csr, b: Array) -> Run:
    """Sparse a times a dense matrix, in f32."""
    function, (m, n) = sparse_dense_mm(), (a.shape[0], b.shape[1])
    out = zeros(m, n)
    arguments = by_address(m, n, a.indptr, a.indices, a.data, b, n, out, n, ctypes.c_bool(False))

    def run() -> Array:
        function(*arguments)
        return out

    return run
