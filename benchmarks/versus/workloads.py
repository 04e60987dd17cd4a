"""What each case computes: a kernel, operands, a reference result and peers.

A builder takes every size through `Inputs.size`, so that --vary reaches it.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

import kernels
import peers
from inputs import Inputs, entry_rows, with_values
from model import Array, Csr, Kernel, Problem


def sampled(s: Csr, a: Array, bt: Array) -> Csr:
    """The reference for s * (a @ bt.T)."""
    if peers.density(s) < peers.MIN_DENSITY_FOR_DENSE:
        return peers.numpy_sddmm(s, entry_rows(s), a, bt)
    return with_values(s, s.data * (a @ bt.T)[entry_rows(s), s.indices])


def sddmm_problem(make: Inputs, s: Csr, k: int, *, with_jax: bool = False) -> Problem:
    """s * (a @ bt.T) with dot products of length k."""
    a, bt = make.dense(s.shape[0], k), make.dense(s.shape[1], k)
    rivals = peers.sddmm(s, a, bt) | (peers.sddmm_jax(s, a, bt) if with_jax else {})
    return Problem(Kernel(kernels.SDDMM, {"s": s, "a": a, "bt": bt}), sampled(s, a, bt), rivals)


def spmm_problem(make: Inputs, a: Csr | sp.bsr_array, n: int, *, static: bool) -> Problem:
    """a times a dense matrix of n columns."""
    b, csr = make.dense(a.shape[1], n), a.tocsr()
    layout = "bsr<{}, {}>".format(*a.blocksize) if a.format == "bsr" else "csr"
    text = kernels.SPMM % f"{'static ' if static else ''}a: f32[M, K] {layout}"
    return Problem(Kernel(text, {"a": csr, "b": b}), csr @ b, peers.spmm(a, b, static=static))


def low_problem(make: Inputs, pattern: Csr | sp.bsr_array, layout: str, element: str) -> Problem:
    """Static weights with this pattern times 256 columns, from "bf16" to f32 or from "i8" to i32."""
    a = pattern.copy()
    a.data = make.low(*a.data.shape, element=element)
    b, csr = make.low(a.shape[1], make.size(256), element=element), a.tocsr()
    wide, dtype = ("i32", np.int32) if element == "i8" else ("f32", np.float32)
    kernel = Kernel(kernels.LOW_SPMM.format(element=element, layout=layout, wide=wide), {"a": csr, "b": b})
    return Problem(kernel, csr.astype(dtype) @ b.astype(dtype), peers.low_spmm(a, b))


def spgemm_problem(a: Csr, b: Csr) -> Problem:
    """a @ b, both sparse."""
    return Problem(Kernel(kernels.SPGEMM, {"a": a, "b": b}), peers.scipy_spgemm(a, b), peers.spgemm(a, b))


def sddmm(density: float, make: Inputs) -> Problem:
    """1024 x 1024 x 1024."""
    s = make.uniform(make.size(1024), make.size(1024), density)
    return sddmm_problem(make, s, make.size(1024), with_jax=density <= 0.01)


def sddmm_row_major(density: float, make: Inputs) -> Problem:
    """The same, with b in the layout that does not suit dot products."""
    m, n, k = (make.size(1024) for _ in range(3))
    s, a, b = make.uniform(m, n, density), make.dense(m, k), make.dense(k, n)
    kernel = Kernel(kernels.SDDMM_ROW_MAJOR, {"s": s, "a": a, "b": b})
    return Problem(kernel, sampled(s, a, b.T), peers.sddmm_row_major(s, a, b))


def spmm(density: float, make: Inputs, *, static: bool) -> Problem:
    """4096 x 4096 times 4096 x 512."""
    return spmm_problem(make, make.uniform(make.size(4096), make.size(4096), density), make.size(512), static=static)


def spmm_narrow(width: int, make: Inputs) -> Problem:
    """A graph times a few columns."""
    return spmm_problem(make, make.rmat(np.float32), make.size(width), static=False)


def block_spmm(block: int, density: float, make: Inputs) -> Problem:
    """4096 x 4096 times 4096 x 512, with the entries in square blocks."""
    a = make.blocked(make.size(4096, block), make.size(4096, block), block, density)
    return spmm_problem(make, a, make.size(512), static=True)


def two_of_four(make: Inputs) -> Problem:
    """1024 x 1024 x 1024."""
    m, k, n = make.size(1024), make.size(1024, 4), make.size(1024)
    a, b, c = make.two_of_four(m, k), make.dense(k, n), make.dense(m, n)
    kernel = Kernel(kernels.TWO_OF_FOUR, {"a": a, "b": b, "c": c}, result="y")
    return Problem(kernel, c + a.toarray() @ b, peers.spmm_plus(a, b, c))


def pruned_low(element: str, density: float, make: Inputs) -> Problem:
    """2048 x 2048 weights of low precision."""
    return low_problem(make, make.uniform(make.size(2048), make.size(2048), density), "csr", element)


def block_low(element: str, block: int, density: float, make: Inputs) -> Problem:
    """The same, with the entries in square blocks."""
    pattern = make.blocked(make.size(2048, block), make.size(2048, block), block, density)
    return low_problem(make, pattern, f"bsr<{block}, {block}>", element)


def two_of_four_low(element: str, make: Inputs) -> Problem:
    """The same, with two entries in every four."""
    return low_problem(make, make.two_of_four(make.size(2048), make.size(2048, 4)), "nm<2, 4>", element)


def gather(width: int, make: Inputs) -> Problem:
    """2^19 random rows of a table of 2^21."""
    table = make.dense(make.size(2**21), make.size(width))
    ids = make.rng.integers(0, len(table), make.size(2**19), np.int32)
    return Problem(Kernel(kernels.GATHER, {"table": table, "ids": ids}), table[ids], peers.gather(table, ids))


def embedding_bag(make: Inputs) -> Problem:
    """8192 sums of about 40 rows of a table of 2^20 x 64, a few of which are asked for again and again."""
    table, sizes = make.dense(make.size(2**20), make.size(64)), make.rng.poisson(make.size(40), make.size(8192))
    bags = np.arange(len(sizes), dtype=np.int32).repeat(sizes)
    ids, offsets = make.zipf(len(table), len(bags)), np.append(0, sizes.cumsum()).astype(np.int32)
    reference = np.zeros((len(sizes), table.shape[1]), np.float32)
    np.add.at(reference, bags, table[ids])
    kernel = Kernel(kernels.EMBEDDING_BAG, {"table": table, "ids": ids, "bags": bags}, dims={"B": len(sizes)})
    return Problem(kernel, reference, peers.embedding_bag(table, ids, offsets))


def spmv(matrix: Callable[[Inputs], Csr], make: Inputs, block: int = 1) -> Problem:
    """A static matrix times a vector. Only the peers are told of its blocks."""
    a = matrix(make)
    x = make.dense(a.shape[1], dtype=np.float64)
    return Problem(Kernel(kernels.SPMV, {"a": a, "x": x}), a @ x, peers.spmv(a, x, block))


def spmv_fem(make: Inputs) -> Problem:
    """A 3-D mesh with three unknowns at a node, as in elasticity."""
    return spmv(lambda make: make.fem(unknowns=3), make, block=3)


def spmv_transposed(make: Inputs) -> Problem:
    """The transpose of a static graph times a vector, as in PageRank."""
    a = make.rmat()
    x = make.dense(a.shape[0], dtype=np.float64)
    return Problem(Kernel(kernels.SPMV_TRANSPOSED, {"a": a, "x": x}), a.T @ x, peers.spmv_transposed(a, x))


def spgemm_laplacian(make: Inputs) -> Problem:
    """A regular square: 13 entries a row."""
    a = make.laplacian()
    return spgemm_problem(a, a)


def spgemm_uniform(make: Inputs) -> Problem:
    """A scattered square, where sorting the rows dominates."""
    a = make.per_row(make.size(20_000), make.size(16))
    return spgemm_problem(a, a)


def add(make: Inputs) -> Problem:
    """Two matrices with 100000 rows of 20 entries."""
    n = make.size(100_000)
    a, b = make.per_row(n, make.size(20)), make.per_row(n, make.size(20))
    return Problem(Kernel(kernels.ADD, {"a": a, "b": b}), a + b, peers.add(a, b))


def multiply(make: Inputs) -> Problem:
    """Two matrices with 100000 rows of 20 entries, half of which they share."""
    a, b = make.overlapping(make.size(100_000), make.size(20))
    return Problem(Kernel(kernels.MULTIPLY, {"a": a, "b": b}), a.multiply(b), peers.multiply(a, b))


def transpose(make: Inputs) -> Problem:
    """A graph from CSR to CSC."""
    a = make.rmat()
    return Problem(Kernel(kernels.TRANSPOSE, {"a": a}), a.T.tocsr(), peers.transpose(a))


def row_softmax(make: Inputs) -> Problem:
    """A softmax over the edges of each vertex of a graph."""
    a = make.rmat(np.float32)
    weights = with_values(a, np.exp(a.data, dtype=np.float64))
    reference = with_values(a, (weights.data / weights.sum(axis=1)[entry_rows(a)]).astype(np.float32))
    return Problem(Kernel(kernels.ROW_SOFTMAX, {"a": a}), reference, peers.row_softmax(a))


def chain(make: Inputs) -> Problem:
    """SDDMM into SpMM, as in graph attention: 8192 x 8192 at density 0.005, widths 64."""
    m, n, k = make.size(8192), make.size(8192), make.size(64)
    s, a, bt, c = make.uniform(m, n, 0.005), make.dense(m, k), make.dense(n, k), make.dense(n, make.size(64))
    kernel = Kernel(kernels.CHAIN, {"s": s, "a": a, "bt": bt, "c": c})
    return Problem(kernel, sampled(s, a, bt) @ c, peers.chain(s, a, bt, c))


def mttkrp(make: Inputs) -> Problem:
    """2000 x 2000 x 2000 with two million entries, at rank 32."""
    t, rank = make.coo3((make.size(2000), make.size(2000), make.size(2000)), make.size(2_000_000)), make.size(32)
    b, c = make.dense(t.shape[1], rank), make.dense(t.shape[2], rank)
    kernel = Kernel(kernels.MTTKRP, {"t": t, "b": b, "c": c})
    return Problem(kernel, peers.scipy_mttkrp(t, b, c)(), peers.mttkrp(t, b, c))


def read_mtx(make: Inputs) -> Problem:
    """About 100 MB of Matrix Market text, from the page cache."""
    a, path = make.per_row(make.size(100_000), make.size(32)), make.folder / "a.mtx"
    scipy.io.mmwrite(path, a, symmetry="general")
    return Problem(path, a, peers.read_mtx(path))


def real_spmv(path: Path, make: Inputs) -> Problem:
    """A real, static pattern times a vector."""
    return spmv(lambda make: make.mtx(path, np.float64), make)


def real_spmm(path: Path, make: Inputs) -> Problem:
    """A real pattern times 64 columns."""
    return spmm_problem(make, make.mtx(path, np.float32), make.size(64), static=False)


def real_sddmm(path: Path, make: Inputs) -> Problem:
    """Dot products of length 64 on a real pattern."""
    return sddmm_problem(make, make.mtx(path, np.float32), make.size(64))


def real_spgemm(path: Path, make: Inputs) -> Problem:
    """a @ a.T, with the transpose given."""
    a = make.mtx(path, np.float64)
    return spgemm_problem(a, a.T.tocsr())


def real_triangles(path: Path, make: Inputs) -> Problem:
    """The triangles of a real pattern, taken as an undirected graph. --vary has nothing to change here."""
    edges = make.mtx(path, np.float32).astype(bool)
    lower = sp.tril(edges + edges.T, -1, format="csr")
    ones = lower.astype(np.int32)
    kernel = Kernel(kernels.TRIANGLES, {"l": lower}, result="total")
    return Problem(kernel, np.asarray(peers.scipy_triangles(ones, ones)), peers.triangles(lower))


def real_pruned(path: Path, make: Inputs) -> Problem:
    """A pruned layer's static weights times 256 columns."""
    return spmm_problem(make, make.smtx(path), make.size(256), static=True)
