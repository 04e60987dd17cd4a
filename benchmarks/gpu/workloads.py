"""The workloads that are timed on the GPU, and the goal for each."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import scipy.sparse as sp

from . import pytorch
from .case import TOLERANCES, Case, Operand, Random, dense, rmat, sparse, stencil, two_of_four, uniform_graph

# Each of the first four kernels is a single call of cuSPARSE, on the layouts that suit the library best.
SDDMM = "kernel k(s: f32[M, N] csr, a: f32[M, K], b: f32[N, K]) -> (out: f32[M, N] csr) { out = stored(s) * (a @ b.T) }"
SPMM = "kernel k(s: f32[M, N] csr, c: f32[N, L]) -> (out: f32[M, L]) { out = s @ c }"
SPMV = "kernel k(s: f32[M, N] csr, c: f32[N]) -> (out: f32[M]) { out = s @ c }"
SPGEMM = "kernel k(s: f32[M, K] csr, c: f32[K, N] csr) -> (out: f32[M, N] csr) { out = s @ c }"
CHAIN = """kernel k(s: f32[M, N] csr, a: f32[M, K], b: f32[N, K], c: f32[N, L]) -> (out: f32[M, L]) {
    out = (s * (a @ b.T)) @ c
}"""
TWO_OF_FOUR = """kernel k(static a: f16[M, K] nm<2, 4>, b: f16[K, N], c: f16[M, N]) -> (out: f16[M, N]) {
    out = c + a @ b
}"""


@dataclass(frozen=True)
class Workload:
    name: str
    case: Case
    # The lowest acceptable ratio of the library's time to sparsec's.
    goal: float
    pytorch_function: pytorch.Function
    # The calls of cuSPARSE that do the same work. If the list is empty, the comparison is with dense cuBLAS.
    cusparse_calls: list[Case] = field(default_factory=list)


def f32_case(source: str, **operands: Operand) -> Case:
    return Case(source, operands, TOLERANCES["f32"], is_sparse=source in (SDDMM, SPGEMM))


def sddmm(random: Random, name: str, s: sp.csr_array, width: int) -> Workload:
    a, b = dense(random, "f32", 2, s.shape[0], width)
    case = f32_case(SDDMM, s=s, a=a, b=b)
    return Workload(f"SDDMM, {name}, width {width}", case, 1.5, pytorch.sddmm, [case])


def spmm(random: Random, name: str, s: sp.csr_array, width: int) -> Workload:
    case = f32_case(SPMM, s=s, c=dense(random, "f32", s.shape[0], width))
    return Workload(f"SpMM, {name}, width {width}", case, 1.5, pytorch.spmm, [case])


def chain(random: Random, name: str, s: sp.csr_array, width: int) -> Workload:
    a, b, c = dense(random, "f32", 3, s.shape[0], width)
    case, calls = f32_case(CHAIN, s=s, a=a, b=b, c=c), [f32_case(SDDMM, s=s, a=a, b=b), f32_case(SPMM, s=s, c=c)]
    return Workload(f"Fused chain, {name}, width {width}", case, 2, pytorch.chain, calls)


def workloads(random: Random, shrink: int) -> Iterator[Workload]:
    """Yields every workload, with the side of each matrix and grid divided by `shrink`."""
    narrow, wide, small, large = (max(size // shrink, 1) for size in (128, 512, 1024, 4096))
    scale = max(20 - 2 * shrink.bit_length(), 1)
    graphs = {
        "uniform graph": uniform_graph(random, scale, 32),
        "R-MAT": rmat(random, scale, 32),
        "stencil": stencil(random, max(64 // shrink, 2)),
    }
    pruned = {f"{large}^2 at {density}": sparse(random, "f32", large, large, density) for density in (0.01, 0.1)}
    for name, s in graphs.items():
        case = f32_case(SPMV, s=s, c=dense(random, "f32", s.shape[0]))
        yield Workload(f"SpMV, {name}", case, 1, pytorch.spmm, [case])
    for kind, width in ((spmm, wide), (sddmm, narrow), (chain, narrow)):
        yield from (kind(random, name, s, 64) for name, s in graphs.items())
        yield from (kind(random, name, s, width) for name, s in pruned.items())
    for density in (0.1, 0.5, 0.9):
        yield sddmm(random, f"{small}^2 at {density}", sparse(random, "f32", small, small, density), small)
    for name, s in {"uniform graph": uniform_graph(random, scale, 8), "stencil": graphs["stencil"]}.items():
        case = f32_case(SPGEMM, s=s, c=s)
        yield Workload(f"SpGEMM, {name}", case, 1, pytorch.spmm, [case])
    a, (b, c) = two_of_four(random, "f16", large, large), dense(random, "f16", 2, large, large)
    case = Case(TWO_OF_FOUR, {"a": a, "b": b, "c": c}, TOLERANCES["f16"])
    yield Workload(f"2:4 in f16, {large}^3", case, 1, pytorch.dense_product)
