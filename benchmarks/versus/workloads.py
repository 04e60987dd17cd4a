"""The cases: for each a kernel, operands, a reference result, peers and a goal.

A function that builds a case takes every size through `Inputs.size`, so that --vary can change it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

import peers
from inputs import Inputs, entry_rows, smtx_header, with_values
from model import Array, Csr, Kernel, Problem

MATRICES = ("bcsstk16", "ca-CondMat", "pubmed", "rajat01", "p2p-Gnutella31", "lp_maros_r7_Aeq")
PRUNED_LAYERS = "pruned/*.smtx"

SDDMM = """kernel sddmm(s: f32[M, N] csr, a: f32[M, K], bt: f32[N, K]) -> (out: f32[M, N] csr) {
    out = s * (a @ bt.T)
}"""
SDDMM_ROW_MAJOR = """kernel sddmm_row_major(s: f32[M, N] csr, a: f32[M, K], b: f32[K, N]) -> (out: f32[M, N] csr) {
    out = s * (a @ b)
}"""
SPMM = """kernel spmm(%s, b: f32[K, N]) -> (out: f32[M, N]) {
    out = a @ b
}"""
TWO_OF_FOUR = """kernel two_of_four(static a: f32[M, K] nm<2, 4>, b: f32[K, N], c: f32[M, N]) -> (y: f32[M, N]) {
    y = c + a @ b
}"""
GATHER = """kernel gather(table: f32[V, E], ids: i32[N]) -> (out: f32[N, E]) {
    out = take(table, ids)
}"""
SPMV = """kernel spmv(static a: f64[M, N] csr, x: f64[N]) -> (out: f64[M]) {
    out[i] = a[i, j] * x[j]
}"""
SPGEMM = """kernel spgemm(a: f64[M, K] csr, b: f64[K, N] csr) -> (out: f64[M, N] csr) {
    out = a @ b
}"""
ADD = """kernel add(a: f64[M, N] csr, b: f64[M, N] csr) -> (out: f64[M, N] csr) {
    out = a + b
}"""
CHAIN = """kernel chain(s: f32[M, N] csr, a: f32[M, K], bt: f32[N, K], c: f32[N, L]) -> (out: f32[M, L]) {
    out = (s * (a @ bt.T)) @ c
}"""
MTTKRP = """format slices = { map = (i, j, k) -> (i : dense, j : compressed, k : compressed) }

kernel mttkrp(t: f32[I, J, K] slices, b: f32[J, R], c: f32[K, R]) -> (out: f32[I, R]) {
    out[i, r] = t[i, j, k] * b[j, r] * c[k, r]
}"""


@dataclass(frozen=True)
class Case:
    """A named benchmark. `goal` is the lowest acceptable ratio of the best peer's time to sparsec's."""

    name: str
    goal: float
    build: Callable[[Inputs], Problem]


def sddmm_reference(s: Csr, a: Array, bt: Array) -> Csr:
    """The reference for s * (a @ bt.T)."""
    if peers.density(s) < peers.MIN_DENSITY_FOR_DENSE:
        return peers.numpy_sddmm(s, entry_rows(s), a, bt)
    return with_values(s, s.data * (a @ bt.T)[entry_rows(s), s.indices])


def sddmm_problem(inputs: Inputs, s: Csr, k: int, *, with_jax: bool = False) -> Problem:
    """s * (a @ bt.T) with dot products of length k."""
    a, bt = inputs.dense(s.shape[0], k), inputs.dense(s.shape[1], k)
    rivals = peers.sddmm(s, a, bt) | (peers.sddmm_jax(s, a, bt) if with_jax else {})
    return Problem(Kernel(SDDMM, {"s": s, "a": a, "bt": bt}), sddmm_reference(s, a, bt), rivals)


def spmm_problem(inputs: Inputs, a: Csr | sp.bsr_array, n: int, *, static: bool) -> Problem:
    """a times a dense matrix of n columns."""
    b, csr = inputs.dense(a.shape[1], n), a.tocsr()
    layout = "bsr<{}, {}>".format(*a.blocksize) if a.format == "bsr" else "csr"
    text = SPMM % f"{'static ' if static else ''}a: f32[M, K] {layout}"
    return Problem(Kernel(text, {"a": csr, "b": b}), csr @ b, peers.spmm(a, b, static=static))


def spgemm_problem(a: Csr, b: Csr) -> Problem:
    """a @ b, both sparse."""
    return Problem(Kernel(SPGEMM, {"a": a, "b": b}), peers.scipy_spgemm(a, b), peers.spgemm(a, b))


def sddmm(density: float, inputs: Inputs) -> Problem:
    """SDDMM with a 1024 x 1024 mask of this density, and dot products of length 1024."""
    s = inputs.uniform(inputs.size(1024), inputs.size(1024), density)
    return sddmm_problem(inputs, s, inputs.size(1024), with_jax=density <= 0.01)


def sddmm_row_major(density: float, inputs: Inputs) -> Problem:
    """SDDMM at 1024 x 1024 x 1024 with a row-major b, whose columns are not contiguous for the dot products."""
    m, n, k = (inputs.size(1024) for _ in range(3))
    s, a, b = inputs.uniform(m, n, density), inputs.dense(m, k), inputs.dense(k, n)
    kernel = Kernel(SDDMM_ROW_MAJOR, {"s": s, "a": a, "b": b})
    return Problem(kernel, sddmm_reference(s, a, b.T), peers.sddmm_row_major(s, a, b))


def spmm(density: float, inputs: Inputs, *, static: bool) -> Problem:
    """A 4096 x 4096 CSR matrix times a dense 4096 x 512 matrix."""
    return spmm_problem(
        inputs, inputs.uniform(inputs.size(4096), inputs.size(4096), density), inputs.size(512), static=static
    )


def block_spmm(block: int, density: float, inputs: Inputs) -> Problem:
    """A static 4096 x 4096 matrix of `block` x `block` blocks times a dense 4096 x 512 matrix."""
    a = inputs.blocked(inputs.size(4096, block), inputs.size(4096, block), block, density)
    return spmm_problem(inputs, a, inputs.size(512), static=True)


def two_of_four(inputs: Inputs) -> Problem:
    """c + a @ b with a 2:4 sparse `a`, where all matrices are 1024 x 1024."""
    m, k, n = inputs.size(1024), inputs.size(1024, 4), inputs.size(1024)
    a, b, c = inputs.two_of_four(m, k), inputs.dense(k, n), inputs.dense(m, n)
    kernel = Kernel(TWO_OF_FOUR, {"a": a, "b": b, "c": c}, result="y")
    return Problem(kernel, c + a.toarray() @ b, peers.spmm_plus(a, b, c))


def gather(width: int, inputs: Inputs) -> Problem:
    """Gather 2^19 random rows of this width from a table of 2^21 rows."""
    table = inputs.dense(inputs.size(2**21), inputs.size(width))
    ids = inputs.rng.integers(0, len(table), inputs.size(2**19), np.int32)
    return Problem(Kernel(GATHER, {"table": table, "ids": ids}), table[ids], peers.gather(table, ids))


def spmv(matrix: Callable[[Inputs], Csr], inputs: Inputs) -> Problem:
    """A static matrix times a vector."""
    a = matrix(inputs)
    x = inputs.dense(a.shape[1], dtype=np.float64)
    return Problem(Kernel(SPMV, {"a": a, "x": x}), a @ x, peers.spmv(a, x))


def spgemm_laplacian(inputs: Inputs) -> Problem:
    """The square of a 5-point Laplacian. The result is regular, with 13 entries in a row."""
    a = inputs.laplacian()
    return spgemm_problem(a, a)


def spgemm_uniform(inputs: Inputs) -> Problem:
    """The square of a matrix with random columns. Sorting the rows of the result takes most of the time."""
    a = inputs.per_row(inputs.size(20_000), inputs.size(16))
    return spgemm_problem(a, a)


def add(inputs: Inputs) -> Problem:
    """The sum of two matrices with 100000 rows of 20 entries."""
    n = inputs.size(100_000)
    a, b = inputs.per_row(n, inputs.size(20)), inputs.per_row(n, inputs.size(20))
    return Problem(Kernel(ADD, {"a": a, "b": b}), a + b, peers.add(a, b))


def chain(inputs: Inputs) -> Problem:
    """SDDMM into SpMM, as in graph attention: 8192 x 8192 at density 0.005, widths 64."""
    m, n, k = inputs.size(8192), inputs.size(8192), inputs.size(64)
    s, a, bt, c = inputs.uniform(m, n, 0.005), inputs.dense(m, k), inputs.dense(n, k), inputs.dense(n, inputs.size(64))
    return Problem(
        Kernel(CHAIN, {"s": s, "a": a, "bt": bt, "c": c}), sddmm_reference(s, a, bt) @ c, peers.chain(s, a, bt, c)
    )


def mttkrp(inputs: Inputs) -> Problem:
    """MTTKRP at rank 32 on a 2000 x 2000 x 2000 tensor with two million entries."""
    t, rank = (
        inputs.coo3((inputs.size(2000), inputs.size(2000), inputs.size(2000)), inputs.size(2_000_000)),
        inputs.size(32),
    )
    b, c = inputs.dense(t.shape[1], rank), inputs.dense(t.shape[2], rank)
    return Problem(Kernel(MTTKRP, {"t": t, "b": b, "c": c}), peers.scipy_mttkrp(t, b, c)(), peers.mttkrp(t, b, c))


def read_mtx(inputs: Inputs) -> Problem:
    """Read about 100 MB of Matrix Market text, from the page cache."""
    a, path = inputs.per_row(inputs.size(100_000), inputs.size(32)), inputs.folder / "a.mtx"
    scipy.io.mmwrite(path, a, symmetry="general")
    return Problem(path, a, peers.read_mtx(path))


def real_spmm(path: Path, inputs: Inputs) -> Problem:
    """SpMM of a real-world matrix's pattern and a dense matrix of 64 columns."""
    return spmm_problem(inputs, inputs.mtx(path, np.float32), inputs.size(64), static=False)


def real_sddmm(path: Path, inputs: Inputs) -> Problem:
    """SDDMM with dot products of length 64 on a real-world matrix's pattern."""
    return sddmm_problem(inputs, inputs.mtx(path, np.float32), inputs.size(64))


def real_spgemm(path: Path, inputs: Inputs) -> Problem:
    """a @ a.T on a real-world matrix's pattern. The transpose is made beforehand, and is not timed."""
    a = inputs.mtx(path, np.float64)
    return spgemm_problem(a, a.T.tocsr())


def real_pruned(path: Path, inputs: Inputs) -> Problem:
    """A pruned layer's static weights times 256 columns."""
    return spmm_problem(inputs, inputs.smtx(path), inputs.size(256), static=True)


SYNTHETIC = (
    Case("sddmm-0.001", 0.9, partial(sddmm, 0.001)),
    Case("sddmm-0.01", 1.0, partial(sddmm, 0.01)),
    Case("sddmm-0.1", 1.3, partial(sddmm, 0.1)),
    Case("sddmm-0.5", 0.95, partial(sddmm, 0.5)),
    Case("sddmm-0.9", 0.9, partial(sddmm, 0.9)),
    Case("sddmm-rowmajor-0.1", 1.15, partial(sddmm_row_major, 0.1)),
    Case("spmm-1/64", 1.3, partial(spmm, 1 / 64, static=False)),
    Case("spmm-1/8", 1.4, partial(spmm, 1 / 8, static=False)),
    Case("spmm-static-1/64", 1.5, partial(spmm, 1 / 64, static=True)),
    Case("spmm-static-1/8", 2.0, partial(spmm, 1 / 8, static=True)),
    Case("block4-1/64", 1.7, partial(block_spmm, 4, 1 / 64)),
    Case("block4-1/8", 2.0, partial(block_spmm, 4, 1 / 8)),
    Case("block16-1/64", 1.5, partial(block_spmm, 16, 1 / 64)),
    Case("block16-1/8", 1.9, partial(block_spmm, 16, 1 / 8)),
    Case("two-of-four", 1.3, two_of_four),
    Case("gather-4", 1.8, partial(gather, 4)),
    Case("gather-8", 1.8, partial(gather, 8)),
    Case("gather-64", 1.4, partial(gather, 64)),
    Case("gather-128", 1.4, partial(gather, 128)),
    Case("spmv-laplacian", 1.0, partial(spmv, Inputs.laplacian)),
    Case("spmv-rmat", 1.0, partial(spmv, Inputs.rmat)),
    Case("spgemm-laplacian", 1.1, spgemm_laplacian),
    Case("spgemm-uniform", 3.0, spgemm_uniform),
    Case("add", 1.3, add),
    Case("chain", 1.2, chain),
    Case("mttkrp", 1.2, mttkrp),
    Case("read-mtx", 1.0, read_mtx),
)
# The cases that each real-world matrix gets: a name, a goal, and the function that builds the problem.
ON_EACH_MATRIX = (("spmm", 1.0, real_spmm), ("sddmm", 1.0, real_sddmm), ("spgemm", 1.2, real_spgemm))
PRUNED_GOAL = 1.2


def find_data(data: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The matrices under `data`, its pruned layers, and the paths that it lacks."""
    matrices = [data / "matrices" / f"{name}.mtx" for name in MATRICES]
    layers = sorted(data.glob(PRUNED_LAYERS))
    missing = [path for path in matrices if not path.is_file()] + ([] if layers else [data / PRUNED_LAYERS])
    return [path for path in matrices if path.is_file()], layers, missing


def all_cases(matrices: list[Path], layers: list[Path]) -> list[Case]:
    """The synthetic cases, and those on these .mtx and .smtx files."""
    cases = list(SYNTHETIC)
    for kind, goal, build in ON_EACH_MATRIX:
        cases += [Case(f"real-{kind}-{path.stem}", goal, partial(build, path)) for path in matrices]
    for path in layers:
        rows, columns, count = smtx_header(path)
        cases.append(Case(f"real-pruned-{count / (rows * columns):.2g}", PRUNED_GOAL, partial(real_pruned, path)))
    return cases
