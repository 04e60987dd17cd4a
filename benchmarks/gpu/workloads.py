"""The workloads that are timed on the GPU, each with the library calls that do the same work."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
import torch

from . import cusparse
from .case import Random, from_coordinates, rmat, sparse, stencil, two_of_four, uniform_graph
from .measure import Contestant, fastest

SPMV = "kernel k(s: f32[M, N] csr, x: f32[N]) -> (y: f32[M]) { y = s @ x }"
SPMM = "kernel k(s: f32[M, N] csr, x: f32[N, L]) -> (y: f32[M, L]) { y = s @ x }"
SDDMM = "kernel k(s: f32[M, N] csr, q: f32[M, D], k: f32[N, D]) -> (y: f32[M, N] csr) { y = stored(s) * (q @ k.T) }"
SPGEMM = "kernel k(a: f32[M, K] csr, b: f32[K, N] csr) -> (y: f32[M, N] csr) { y = a @ b }"
_ATTENTION_SIGNATURE = "kernel k(s: f32[M, N] csr, q: f32[M, D], k: f32[N, D], v: f32[N, L]) -> (y: f32[M, L])"
CHAIN = _ATTENTION_SIGNATURE + " { y = (s * (q @ k.T)) @ v }"
ATTENTION = (
    _ATTENTION_SIGNATURE
    + """ {
    let score = where(stored(s), q @ k.T, -inf)
    let top[i] = max[j](score[i, j])
    let weight[i, j] = where(stored(s[i, j]), exp(score[i, j] - top[i]), 0)
    let total[i] = sum[j](weight[i, j])
    y[i, l] = weight[i, j] * v[j, l] / total[i]
}"""
)

# SpGEMM is left out for a matrix whose square takes more multiplications than this.
MAX_PRODUCTS = 3e8


@dataclass(frozen=True)
class Workload:
    family: str
    name: str
    source: str
    # PyTorch's tensors, in the order of the kernel's parameters.
    operands: Sequence[Any]
    # Takes the operands, and yields each way in which a library computes the result.
    rivals: Callable[..., Iterator[Contestant]]
    # The format to which the first operand is converted, ahead of the timed calls.
    format: str = "csr"


def upload(matrix: sp.csr_array) -> Any:
    arrays = (torch.from_numpy(array).cuda() for array in (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*arrays, matrix.shape, check_invariants=False)


def dense(*shape: int, dtype: Any = torch.float32) -> Any:
    return (2 * torch.rand(shape, device="cuda") - 1).to(dtype)


def sample_then_multiply(s: Any, q: Any, k: Any, v: Any) -> tuple[Any, Contestant, Contestant]:
    """The scores, the SDDMM that writes them, and the fastest SpMM that reads them."""
    sample = next(cusparse.sample(s, q, k))
    scores = sample.run()
    return scores.values(), sample, fastest(cusparse.multiply(scores, v))[0]


def chain(s: Any, q: Any, k: Any, v: Any) -> Iterator[Contestant]:
    (scores, sample, multiply), weights = sample_then_multiply(s, q, k, v), s.values()

    def run() -> Any:
        sample.run()
        scores.mul_(weights)
        return multiply.run()

    yield Contestant("cuSPARSE, PyTorch", run)


def attention(s: Any, q: Any, k: Any, v: Any) -> Iterator[Contestant]:
    (scores, sample, multiply), offsets = sample_then_multiply(s, q, k, v), s.crow_indices()
    rows = torch.repeat_interleave(offsets.diff())

    def of_row(reduction: str) -> Any:
        return torch.segment_reduce(scores, reduction, offsets=offsets, unsafe=True).index_select(0, rows)

    def run() -> Any:
        sample.run()
        scores.sub_(of_row("max")).exp_()
        scores.div_(of_row("sum"))
        return multiply.run()

    yield Contestant("cuSPARSE, PyTorch", run)


def cublas(a: Any, b: Any) -> Iterator[Contestant]:
    a = a.to_dense()
    yield Contestant("dense cuBLAS", lambda: a @ b)


def csr_workloads(name: str, matrix: sp.csr_array, widths: Sequence[int]) -> Iterator[Workload]:
    s, (rows, columns) = upload(matrix), matrix.shape
    yield Workload("SpMV", name, SPMV, [s, dense(columns)], cusparse.multiply)
    for width in widths:
        label, q, k, v = f"{name}, width {width}", dense(rows, width), dense(columns, width), dense(columns, width)
        yield Workload("SpMM", label, SPMM, [s, v], cusparse.multiply)
        yield Workload("SDDMM", label, SDDMM, [s, q, k], cusparse.sample)
        yield Workload("Chain", label, CHAIN, [s, q, k, v], chain)
        yield Workload("Attention", label, ATTENTION, [s, q, k, v], attention)
    if rows == columns and np.diff(matrix.indptr)[matrix.indices].sum(dtype=np.int64) <= MAX_PRODUCTS:
        yield Workload("SpGEMM", name, SPGEMM, [s, s], cusparse.multiply_sparse)


def tensor_core_workloads(random: Random, size: int) -> Iterator[Workload]:
    def product(family: str, name: str, format: str, a: Any, columns: int, rivals: Any) -> Workload:
        source = f"kernel k(a: f16[M, K] {format}, b: f16[K, N]) -> (y: f16[M, N]) {{ y = a @ b }}"
        operands = [a, dense(size, columns, dtype=torch.float16)]
        return Workload(family, f"{size}^2{name} by {columns}", source, operands, rivals, format)

    pruned = torch.from_numpy(two_of_four(random, "f16", size, size)).cuda()
    for columns in (size, size // 16):
        yield product("2:4", "", "nm<2, 4>", pruned, columns, cublas)
        yield product("Dense", "", "dense", dense(size, size, dtype=torch.float16), columns, cublas)
    for side in (16, 32, 64):
        pattern = upload(sparse(random, "f32", size // side, size // side, 0.1))
        blocks = dense(len(pattern.values()), side, side, dtype=torch.float16)
        make = partial(torch.sparse_bsr_tensor, size=(size, size), check_invariants=False)
        a = make(pattern.crow_indices(), pattern.col_indices(), blocks)
        yield product("Blocks", f" at 0.1 in blocks of {side}", f"bsr<{side}, {side}>", a, size, cusparse.multiply)


def read_pattern(random: Random, path: Path) -> sp.csr_array:
    """The square matrix in a Matrix Market file, with random values."""
    matrix = sp.coo_array(scipy.io.mmread(path))
    return from_coordinates(random, max(matrix.shape), *matrix.coords)


def workloads(random: Random, files: Sequence[Path]) -> Iterator[Workload]:
    yield from csr_workloads("uniform", uniform_graph(random, 18, 32), [64])
    yield from csr_workloads("R-MAT", rmat(random, 18, 32), [64])
    yield from csr_workloads("stencil", stencil(random, 64), [64])
    yield from csr_workloads("thin uniform", uniform_graph(random, 20, 6), [16])
    yield from csr_workloads("small R-MAT", rmat(random, 15, 12), [256])
    for density in (0.01, 0.1):
        yield from csr_workloads(f"4096^2 at {density}", sparse(random, "f32", 4096, 4096, density), [512])
    for path in files:
        yield from csr_workloads(path.stem, read_pattern(random, path), [128])
    yield from tensor_core_workloads(random, 4096)
