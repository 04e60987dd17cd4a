"""The peers: the established ways to compute each operation, which sparsec is timed against.

Peers may reuse a dense output and prepare a static operand, as sparsec may. Methods that were measured at over
8 times the best peer's time are left out, except NumPy's and SciPy's, which are always there.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

import amd_aocl
import fbgemm
import intel_mkl
import libxsmm
import mlir
import onednn
from inputs import aligned, bf16_bits, entry_rows, with_values, zeros
from libraries import graphblas, jax, plain, torch, with_graphblas, with_jax, with_torch
from mlir_text import Generic
from model import Array, Coo3, Csr, Peer, Peers, Run

MIN_DENSITY_FOR_DENSE = 0.05  # The density from which a dense product is a contender.
MAX_ELEMENTS = 2**26  # The largest scratch array that a peer may ask for.


def density(a: Csr | sp.bsr_array) -> float:
    """The share of entries that are stored."""
    return a.nnz / (a.shape[0] * a.shape[1])


def numpy_sddmm(s: Csr, rows: Array, a: Array, bt: Array) -> Csr:
    """s * (a @ bt.T), from gathered rows, a cache-sized batch at a time."""
    values, step = np.empty_like(s.data), 2**16 // a.shape[1] + 1
    for start in range(0, s.nnz, step):
        part = slice(start, start + step)
        np.einsum("ek,ek->e", a.take(rows[part], axis=0), bt.take(s.indices[part], axis=0), out=values[part])
    return with_values(s, values * s.data)


def torch_sddmm(s: Any, a: Any, b: Any) -> Any:
    """s * (a @ b) as a CSR tensor."""
    out = torch().sparse.sampled_addmm(s, a, b, beta=0)
    out.values().mul_(s.values())
    return out


def jax_sddmm(s: Any, a: Any, bt: Any) -> Any:
    """The values of s * (a @ bt.T)."""
    sample = jax().experimental.sparse.bcoo_dot_general_sampled
    return s.data * sample(a, bt, s.indices, dimension_numbers=(((1,), (1,)), ((), ())))


def torch_bag(offsets: Any, columns: Any, values: Any, b: Any) -> Any:
    """CSR times b as a weighted embedding bag, often PyTorch's fastest SpMM."""
    bag = torch().nn.functional.embedding_bag
    return bag(columns, b, offsets, mode="sum", per_sample_weights=values, include_last_offset=True)


def masked_gemm(s: Csr, a: Array, b: Array, *, transposed: bool) -> Peers:
    """SDDMM as a dense product that is then sampled; `transposed` says that b is given as b.T."""
    flat, full = entry_rows(s) * s.shape[1] + s.indices, zeros(*s.shape)

    def right(b: Any) -> Any:
        return b.T if transposed else b

    return {
        "numpy/dense+mask": plain(lambda: np.matmul(a, right(b), out=full).take(flat) * s.data),
        "mkl/dense+mask": plain(lambda: intel_mkl.gemm(a, right(b), full).take(flat) * s.data),
        "aocl/dense+mask": plain(lambda: amd_aocl.gemm(a, right(b), full).take(flat) * s.data),
        "torch/dense+mask": with_torch(lambda a, b, i, v: (a @ right(b)).take(i).mul_(v), a, b, flat, s.data),
        "jax/dense+mask": with_jax(lambda a, b, i, v: (a @ right(b)).ravel()[i] * v, a, b, flat, s.data),
    }


def sampled_dots(s: Csr, a: Array, bt: Array) -> Peers:
    """SDDMM as one dot product for each entry."""
    peers = {"torch/sampled_addmm": with_torch(lambda s, a, bt: torch_sddmm(s, a, bt.T), s, a, bt)}
    if density(s) < MIN_DENSITY_FOR_DENSE:
        peers["numpy/take+einsum"] = plain(numpy_sddmm, s, entry_rows(s), a, bt)
    if s.shape[0] * s.shape[1] <= MAX_ELEMENTS:
        return peers | mlir.peers(Generic("ij,ik,jk->ij", (s, a, bt), "uncleared"), lanes=(8, 32))
    return peers | mlir.peers(Generic("ij,ik,jk->ij", (s, a, bt), "csr"), lanes=(8,))


def sddmm(s: Csr, a: Array, bt: Array) -> Peers:
    """s * (a @ bt.T)."""
    dense = masked_gemm(s, a, bt, transposed=True) if density(s) >= MIN_DENSITY_FOR_DENSE else {}
    return sampled_dots(s, a, bt) | dense


def sddmm_jax(s: Csr, a: Array, bt: Array) -> Peers:
    """JAX's sparse SDDMM: a well-known baseline, but it takes seconds on denser patterns."""
    return {"jax/bcoo": with_jax(jax_sddmm, s, a, bt)}


def sddmm_row_major(s: Csr, a: Array, b: Array) -> Peers:
    """s * (a @ b). A peer that needs b.T transposes b inside the timed call."""
    bt = zeros(*b.T.shape)

    def with_transpose(peer: Peer) -> Run:
        run = peer()

        def transpose_and_run() -> Any:
            for start in range(0, len(b), 8):  # In strips, which is three times as fast as one copy.
                bt[:, start : start + 8] = b[start : start + 8].T
            return run()

        return transpose_and_run

    peers = {f"{name}+transpose": partial(with_transpose, peer) for name, peer in sampled_dots(s, a, bt).items()}
    return peers | masked_gemm(s, a, b, transposed=False) | {"torch/sampled_addmm": with_torch(torch_sddmm, s, a, b)}


def gemm(a: Array, b: Array) -> Peers:
    """Dense a @ b."""
    shape = (a.shape[0], b.shape[1])
    return {
        "numpy/dense": plain(np.matmul, a, b, out=zeros(*shape)),
        "mkl/dense": plain(intel_mkl.gemm, a, b, zeros(*shape)),
        "aocl/dense": plain(amd_aocl.gemm, a, b, zeros(*shape)),
        "onednn/dense": partial(onednn.Matmul, a, b),
        "torch/dense": with_torch(lambda a, b, out: torch().mm(a, b, out=out), a, b, zeros(*shape)),
        "jax/dense": with_jax(lambda a, b: a @ b, a, b),
    }


def sparse_times_dense(a: Csr | sp.bsr_array, b: Array, *, static: bool) -> Peers:
    """Each library's built-in sparse a @ b, for a vector or a matrix b."""

    def torch_product(a: Any, b: Any, out: Any) -> Any:
        return (torch().addmv if b.ndim == 1 else torch().addmm)(out, a, b, beta=0, out=out)

    peers: Peers = {
        f"scipy/{a.format}": plain(a.__matmul__, b),
        f"mkl/{a.format}": partial(intel_mkl.product, a, b, inspect=False),
        f"torch/{a.format}": with_torch(torch_product, a, b, zeros(a.shape[0], *b.shape[1:], dtype=b.dtype)),
    }
    if static:
        peers[f"mkl/{a.format}+inspector"] = partial(intel_mkl.product, a, b, inspect=True)
    if a.format == "csr":
        peers["aocl/csr"] = partial(amd_aocl.product, a, b, inspect=False)
    if a.format == "csr" and static:
        peers["aocl/csr+inspector"] = partial(amd_aocl.product, a, b, inspect=True)
    return peers


def spmm(a: Csr | sp.bsr_array, b: Array, *, static: bool) -> Peers:
    """a @ b. A BSR matrix also competes as CSR."""
    csr = a.tocsr()
    peers = sparse_times_dense(a, b, static=static) | sparse_times_dense(csr, b, static=static)
    peers["torch/embedding_bag"] = with_torch(torch_bag, csr.indptr, csr.indices, csr.data, b)
    peers["torch/mm-reduce"] = with_torch(lambda a, b: torch().sparse.mm(a, b, reduce="sum"), csr, b)
    peers["fbgemm/csr"] = partial(fbgemm.product, csr, b)
    peers["onednn/csr"] = partial(onednn.Matmul, csr, b)
    peers["jax/bcsr"] = with_jax(lambda a, b: a @ b, csr, b, layout="BCSR")
    if a.format == "bsr":
        peers["libxsmm/brgemm"] = partial(libxsmm.Product, a, b, pack=False)
        peers["libxsmm/brgemm+pack"] = partial(libxsmm.Product, a, b, pack=True)
    if density(a) >= MIN_DENSITY_FOR_DENSE:
        peers |= gemm(a.toarray(), b)
    return peers | mlir.peers(Generic("ik,kj->ij", (a, b)))


def low_gemm(a: Array, b: Array) -> Peers:
    """Dense a @ b, from bf16 bits to f32 or from i8 to i32. PyTorch has to round a bf16 product to bf16."""

    def torch_bf16(a: Any, b: Any, out: Any) -> Any:
        return torch().mm(a.view(torch().bfloat16), b.view(torch().bfloat16), out=out.view(torch().bfloat16))

    shape = (a.shape[0], b.shape[1])
    wide: type[np.generic]
    if a.dtype == np.int8:
        name, wide = "int8", np.int32
        own = with_torch(lambda a, b, out: torch()._int_mm(a, b, out=out), a, b, zeros(*shape, dtype=wide))
    else:
        name, wide = "bf16", np.float32
        own = with_torch(torch_bf16, a, b, zeros(*shape, dtype=np.uint16))
    return {
        f"torch/dense-{name}": own,
        f"onednn/dense-{name}": partial(onednn.Matmul, a, b),
        f"aocl/dense-{name}": plain(amd_aocl.low_gemm, a, b, zeros(*shape, dtype=wide)),
    }


def low_spmm(a: Csr | sp.bsr_array, b: Array) -> Peers:
    """a @ b with a static, in i8 or else in bf16. The f32 peers get both operands widened for nothing."""
    dense = (aligned(a.toarray(), np.int8), b) if b.dtype == np.int8 else (bf16_bits(a.toarray()), bf16_bits(b))
    return low_gemm(*dense) | spmm(a.astype(np.float32), aligned(b, np.float32), static=True)


def spmm_plus(a: Csr, b: Array, c: Array) -> Peers:
    """c + a @ b, where `a` is static, so that peers may prepare it."""

    def with_addition(peer: Peer) -> Run:
        run, out = peer(), zeros(*c.shape)
        return lambda: np.add(np.asarray(run()), c, out=out)

    peers = {f"{name}+add": partial(with_addition, peer) for name, peer in spmm(a, b, static=True).items()}
    fused = with_torch(lambda c, a, b, out: torch().addmm(c, a, b, out=out), c, a.toarray(), b, zeros(*c.shape))
    return peers | {"torch/dense-addmm": fused}


def spmv(a: Csr, x: Array, block: int = 1) -> Peers:
    """a @ x with a static. If it is made of square blocks, it also competes as BSR."""
    peers = sparse_times_dense(a, x, static=True) | {"graphblas/csr": with_graphblas(lambda a, x: a.mxv(x), a, x)}
    if block > 1:
        bsr = a.tobsr((block, block))
        peers |= sparse_times_dense(bsr, x, static=True) | {"aocl/bsr": partial(amd_aocl.block_spmv, bsr, x)}
    return peers | mlir.peers(Generic("ij,j->i", (a, x)), lanes=(0, 8))


def spmv_transposed(a: Csr, x: Array) -> Peers:
    """a.T @ x with a static, which may therefore be transposed ahead."""
    return spmv(a.T.tocsr(), x) | {"scipy/csc": plain(a.T.__matmul__, x)}


def gather(table: Array, ids: Array) -> Peers:
    """table[ids]."""
    shape, wide = (len(ids), table.shape[1]), ids.astype(np.int64)
    peers = {
        # The default mode, "raise", would copy through a temporary.
        "numpy/take": plain(np.take, table, wide, axis=0, out=zeros(*shape), mode="clip"),
        "torch/index_select": with_torch(
            lambda table, ids, out: torch().index_select(table, 0, ids, out=out), table, wide, zeros(*shape)
        ),
    }
    if table.shape[1] <= 16:  # JAX cannot reuse its output, which rules it out for wide rows.
        peers["jax/take"] = with_jax(lambda table, ids: jax().numpy.take(table, ids, axis=0, mode="clip"), table, ids)
    return peers


def embedding_bag(table: Array, ids: Array, offsets: Array) -> Peers:
    """The sum of table[ids] from each offset to the next. Some see the bags as a CSR matrix of ones, unsorted."""

    def torch_sums(table: Any, ids: Any, offsets: Any) -> Any:
        return torch().nn.functional.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)

    bags = Csr((np.ones(len(ids), np.float32), ids, offsets), shape=(len(offsets) - 1, len(table)))
    return {
        "scipy/csr": plain(bags.__matmul__, table),
        "mkl/csr": partial(intel_mkl.product, bags, table, inspect=False),
        "aocl/csr": partial(amd_aocl.product, bags, table, inspect=False),
        "onednn/csr": partial(onednn.Matmul, bags, table),
        "torch/embedding_bag": with_torch(torch_sums, table, ids, offsets),
        "fbgemm/csr": partial(fbgemm.product, bags, table),
    }


def scipy_spgemm(a: Csr, b: Csr) -> Csr:
    """a @ b, sorted."""
    out = a @ b
    out.sort_indices()
    return out


def spgemm(a: Csr, b: Csr) -> Peers:
    """a @ b with sorted rows, which PyTorch does not offer."""
    peers: Peers = {
        "scipy/sorted": plain(scipy_spgemm, a, b),
        "mkl/sorted": partial(intel_mkl.spgemm, a, b),
        "aocl/sorted": partial(amd_aocl.spgemm, a, b),
        "graphblas/sorted": with_graphblas(lambda a, b: a.mxm(b), a, b),
    }
    return peers | mlir.peers(Generic("ik,kj->ij", (a, b), "csr"), lanes=(0,))


def scipy_triangles(lower: Csr, right: Csr | sp.csc_array) -> np.int64:
    """sum(lower * (lower @ right)), for matrices of ones."""
    return (lower @ right).multiply(lower).sum(dtype=np.int64)


def triangles(lower: Csr) -> Peers:
    """The triangles of a graph, given the edges below its diagonal. Either form counts each one once."""

    def masked(a: Any, right: Any) -> Any:
        return a.mxm(right, graphblas().semiring.plus_pair["INT64"]).new(mask=a.S).reduce_scalar()

    ones = lower.astype(np.int32)
    return {
        "scipy/l@l": plain(scipy_triangles, ones, ones),
        "scipy/l@l.T": plain(scipy_triangles, ones, ones.T),
        "graphblas/masked-l@l": with_graphblas(lambda a: masked(a, a), lower),
        "graphblas/masked-l@l.T": with_graphblas(lambda a: masked(a, a.T), lower),
    }


def add(a: Csr, b: Csr) -> Peers:
    """a + b."""
    peers: Peers = {
        "scipy/csr": plain(a.__add__, b),
        "mkl/csr": partial(intel_mkl.add, a, b),
        "aocl/csr": partial(amd_aocl.add, a, b),
        "torch/csr": with_torch(lambda a, b: a + b, a, b),
        "graphblas/csr": with_graphblas(lambda a, b: a.ewise_add(b, "plus"), a, b),
    }
    return peers | mlir.peers(Generic("ij,ij->ij", (a, b), "csr", "addf"), lanes=(0,))


def multiply(a: Csr, b: Csr) -> Peers:
    """a * b, entry by entry."""
    return {
        "scipy/csr": plain(a.multiply, b),
        "torch/csr": with_torch(lambda a, b: a * b, a, b),
        "graphblas/csr": with_graphblas(lambda a, b: a.ewise_mult(b, "times"), a, b),
    } | mlir.peers(Generic("ij,ij->ij", (a, b), "csr"), lanes=(0,))


def transpose(a: Csr) -> Peers:
    """a.T as CSR, whose arrays are those of a as CSC."""
    return {
        "scipy/tocsc": plain(lambda: a.tocsc().T),
        "mkl/convert": partial(intel_mkl.transpose, a),
        "aocl/csr2csc": plain(amd_aocl.transpose, a),
        "graphblas/csr": with_graphblas(lambda a: a.T, a),
    }


def numpy_softmax(a: Csr) -> Array:
    """The values of the softmax over each row's stored entries."""
    counts = np.diff(a.indptr)
    starts, counts = a.indptr[:-1][counts > 0], counts[counts > 0]  # reduceat has no empty ranges.
    out = np.maximum.reduceat(a.data, starts).repeat(counts)
    np.exp(np.subtract(a.data, out, out=out), out=out)
    return np.divide(out, np.add.reduceat(out, starts).repeat(counts), out=out)


def row_softmax(a: Csr) -> Peers:
    """The softmax over each row's stored entries. PyTorch's is slow, but it is the only one ready-made."""

    def torch_coo() -> Run:
        places = np.stack([entry_rows(a), a.indices])
        return partial(torch().sparse.softmax, torch().sparse_coo_tensor(places, a.data, a.shape).coalesce(), 1)

    return {"numpy/reduceat": plain(numpy_softmax, a), "torch/coo": torch_coo}


def chain(s: Csr, a: Array, bt: Array, c: Array) -> Peers:
    """(s * (a @ bt.T)) @ c."""
    rows = entry_rows(s)

    def torch_chain(s: Any, a: Any, bt: Any, c: Any) -> Any:
        return torch_bag(s.crow_indices(), s.col_indices(), torch_sddmm(s, a, bt.T).values(), c)

    return {
        "scipy/einsum+csr": plain(lambda: numpy_sddmm(s, rows, a, bt) @ c),
        "torch/sampled_addmm+csr": with_torch(lambda s, a, bt, c: torch_sddmm(s, a, bt.T) @ c, s, a, bt, c),
        "torch/sampled_addmm+bag": with_torch(torch_chain, s, a, bt, c),
    }


def scipy_mttkrp(t: Coo3, b: Array, c: Array) -> Run:
    """MTTKRP as two gathers and a sparse product that sums each slice."""
    (i, j, k), count = t.coords, len(t.data)
    slices = Csr((t.data, np.arange(count), np.searchsorted(i, np.arange(t.shape[0] + 1))), shape=(t.shape[0], count))

    def run() -> Array:
        rows = b.take(j, axis=0)
        rows *= c.take(k, axis=0)
        return slices @ rows

    return run


def mttkrp(t: Coo3, b: Array, c: Array) -> Peers:
    """out[i, r] = t[i, j, k] * b[j, r] * c[k, r]."""
    return {"scipy/take+csr": partial(scipy_mttkrp, t, b, c)} | mlir.peers(Generic("ijk,jr,kr->ir", (t, b, c)))


def read_mtx(path: Path) -> Peers:
    """A Matrix Market file as CSR."""
    return {"scipy/mmread+tocsr": plain(lambda: scipy.io.mmread(path).tocsr())}
