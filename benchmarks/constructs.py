"""Times each construct of whole programs beside the best of SciPy, NumPy, GraphBLAS and MKL, on two sizes.

MKL's triangular solve is called through PyTorch. Each figure is the peer's fastest call over ours, and the calls
alternate. Our sparse operands are held as tensors, as the peers' are held in their own types.
"""

import argparse
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import graphblas as gb
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spl
import torch
from scipy.sparse import csgraph

import sparsec

PROGRAMS = Path(__file__).parents[1] / "examples/programs"
RANDOM = np.random.default_rng(0)
MATRIX, VECTOR = "f64[N, N] csr", "f64[N]"


@dataclass
class Case:
    """A kernel whose last one is timed, and the peers that give its first result."""

    name: str
    source: str
    arguments: tuple[Any, ...]
    peers: list[Callable[[], Any]]
    dims: dict[str, int] | None = None


def line(name: str, result: str, value: str, peer: Callable[[], Any], **operands: tuple[str, Any]) -> Case:
    """The kernel `y = value`. An operand whose name starts with `s` is static."""
    params = ", ".join(f"{'static ' * key.startswith('s')}{key}: {ty}" for key, (ty, _) in operands.items())
    arguments = tuple(argument for _, argument in operands.values())
    return Case(name, f"kernel k({params}) -> (y: {result}) {{\n{value}\n}}", arguments, [peer])


def example(name: str) -> str:
    """The source of one of the example programs."""
    return (PROGRAMS / f"{name}.sparse").read_text()


def tidy(a: Any) -> Any:
    """As CSR, sorted, with 32-bit indices."""
    a = sp.csr_array(a)
    a.sum_duplicates()
    return sp.csr_array((a.data, a.indices.astype(np.int32), a.indptr.astype(np.int32)), a.shape)


def uniform(rows: int, columns: int, per_row: int) -> Any:
    """Uniformly placed entries."""
    return tidy(sp.random_array((rows, columns), density=per_row / columns, rng=RANDOM))


def poisson(side: int) -> Any:
    """The seven-point Laplacian of a cube."""
    step = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return tidy(sp.kronsum(sp.kronsum(step, step), step))


def graph(scale: int) -> Any:
    """An undirected R-MAT graph with no loops."""
    quadrants = RANDOM.choice(4, (scale, 8 << scale), p=[0.57, 0.19, 0.19, 0.05])
    ends = tuple((1 << np.arange(scale)) @ bits for bits in (quadrants // 2, quadrants % 2))
    edges = sp.coo_array((np.ones(8 << scale), ends), (1 << scale,) * 2)
    upper = sp.triu(edges + edges.T, 1)
    return tidy((upper + upper.T) != 0)


def shapes(n: int) -> Iterator[Case]:
    """Slices, stacks and patterns."""
    a, b, x = uniform(n, n, 20), uniform(n, n, 20), RANDOM.random(n)
    long, mask, small = RANDOM.random(20 * n), x > 0.5, uniform(n // 100, n // 100, 2)
    one, two, some = {"a": (MATRIX, a)}, {"a": (MATRIX, a), "b": (MATRIX, b)}, "f64[R, C] csr"
    yield line("slice rows", "f64[R, N] csr", "y = a[N / 4:N / 2]", lambda: a[n // 4 : n // 2], **one)
    yield line("slice columns", "f64[N, C] csr", "y = a[:, N / 4:N / 2]", lambda: a[:, n // 4 : n // 2], **one)
    yield line("slice with steps", some, "y = a[::2, ::3]", lambda: a[::2, ::3], **one)
    yield line(
        "stencil",
        "f64[R]",
        "y = x[2:] - 2 * x[1:-1] + x[:-2]",
        lambda: long[2:] - 2 * long[1:-1] + long[:-2],
        x=(VECTOR, long),
    )
    yield line("reshape", some, "y = reshape(a, N / 2, -1)", lambda: a.reshape(n // 2, -1).tocsr(), **one)
    yield line("concat rows", "f64[R, N] csr", "y = concat(a, b)", lambda: sp.vstack([a, b]), **two)
    yield line("concat columns", "f64[N, C] csr", "y = concat(a, b, axis=1)", lambda: sp.hstack([a, b]), **two)
    yield line("concat dense", "f64[R]", "y = concat(x, x)", lambda: np.concatenate([long, long]), x=(VECTOR, long))
    inner = uniform(100, 100, 10)
    yield line(
        "kron",
        some,
        "y = kron(a, b)",
        lambda: sp.kron(small, inner, "csr"),
        a=(MATRIX, small),
        b=("f64[M, M] csr", inner),
    )
    yield line("tril", MATRIX, "y = tril(a)", lambda: sp.tril(a, format="csr"), **one)
    yield line("diagonal", VECTOR, "y = diag(a)", a.diagonal, **one)
    yield line("diagonal matrix", MATRIX, "y = diag(x)", lambda: sp.diags_array(x, format="csr"), x=(VECTOR, x))
    yield line("mask rows", "f64[R, N] csr", "y = compress(m, a)", lambda: a[mask], m=("bool[N]", mask), **one)
    yield line("mask vector", "f64[R]", "y = compress(x > 0.5, x)", lambda: long[long > 0.5], x=(VECTOR, long))
    held = gb.io.from_scipy_sparse(a)
    yield line("keep", MATRIX, "y = keep(a, a > 0.5)", lambda: held.select(">", 0.5).new(), **one)
    yield line("count", "i64[N]", "y = count(a, axis=0)", lambda: a.count_nonzero(axis=0), **one)
    rows, columns = (RANDOM.integers(0, n, 20 * n, np.int32) for _ in range(2))
    build = line(
        "from coordinates",
        "f64[M, M] csr",
        "y = from_coordinates(x, i, j, M, M)",
        lambda: sp.coo_array((long, (rows, columns)), (n, n)).tocsr(),
        x=(VECTOR, long),
        i=("i32[N]", rows),
        j=("i32[N]", columns),
    )
    build.dims = {"M": n}
    yield build

    def least() -> Any:
        y = x.copy()
        np.minimum.at(y, rows, long)
        return y

    yield line(
        "scatter min",
        "f64[M]",
        "y = z\ny[i[n]] min= x[n]",
        least,
        x=(VECTOR, long),
        i=("i32[N]", rows),
        z=("f64[M]", x),
    )


def rankings(n: int) -> Iterator[Case]:
    """Reductions that choose."""
    a, x = uniform(n, n, 20), RANDOM.random((n // 10, 200))
    dense, top = ("f64[M, N]", x), "let v, i = top_k({}, 10)\ny = v"
    yield line("argmax rows", "i64[M]", "y = argmax(x, axis=1)", lambda: x.argmax(1), x=dense)
    yield line("argmin columns", "i64[N]", "y = argmin(x, axis=0)", lambda: x.argmin(0), x=dense)
    yield line("argmax sparse", "i64[N]", "y = argmax(a, axis=1)", lambda: a.argmax(1), a=(MATRIX, a))
    yield line("top_k", "f64[M, 10]", top.format("x"), lambda: np.sort(np.partition(x, -10)[:, -10:])[:, ::-1], x=dense)

    def softmax() -> Any:
        counts, starts = np.diff(a.indptr), a.indptr[:-1]
        weights = np.exp(a.data - np.repeat(np.maximum.reduceat(a.data, starts), counts))
        return sp.csr_array(
            (weights / np.repeat(np.add.reduceat(weights, starts), counts), a.indices, a.indptr), a.shape
        )

    yield line("softmax", MATRIX, "y = softmax(a)", softmax, a=(MATRIX, a))
    queries, documents = uniform(n // 200, 5000, 40), uniform(n // 5, 5000, 40)
    unit = [tidy(m / spl.norm(m, axis=1)[:, None]) for m in (queries, documents)]
    columns = tidy(unit[1].T)

    def nearest() -> Any:
        return np.sort(np.partition((unit[0] @ columns).toarray(), -10)[:, -10:])[:, ::-1]

    yield Case("neighbours", example("neighbours"), (queries, documents), [nearest], {"K": 10})


def recurrences(n: int) -> Iterator[Case]:
    """Solves and scans."""
    a = poisson(round((2.5 * n) ** (1 / 3)))
    b, many, low = RANDOM.random(a.shape[0]), RANDOM.random((a.shape[0], 16)), tidy(sp.tril(a))
    high, strict, x = tidy(low.T), tidy(sp.triu(a, 1)), RANDOM.random((n // 10, 200))

    def mkl(m: Any, **options: bool) -> Callable[[Any], Any]:
        held = torch.sparse_csr_tensor(*map(torch.from_numpy, (m.indptr, m.indices, m.data)), m.shape)
        return lambda b: (
            torch.triangular_solve(torch.from_numpy(b.reshape(len(b), -1)), held, **options)[0].numpy().reshape(b.shape)
        )

    lower, upper, transposed = mkl(low, upper=False), mkl(high, upper=True), mkl(low, upper=False, transpose=True)
    for key, kind in ("a", ""), ("s", ", static"):
        solve = f"y = solve_triangular({key}"
        yield line(
            f"solve lower{kind}", VECTOR, f"{solve}, b)", lambda: lower(b), **{key: (MATRIX, low), "b": (VECTOR, b)}
        )
        yield line(
            f"solve upper{kind}",
            VECTOR,
            f"{solve}, b, lower=false)",
            lambda: upper(b),
            **{key: (MATRIX, high), "b": (VECTOR, b)},
        )
        yield line(
            f"solve transposed{kind}",
            VECTOR,
            f"{solve}.T, b, lower=false)",
            lambda: transposed(b),
            **{key: (MATRIX, low), "b": (VECTOR, b)},
        )
        yield line(
            f"solve 16{kind}",
            "f64[N, R]",
            f"{solve}, b)",
            lambda: lower(many),
            **{key: (MATRIX, low), "b": ("f64[N, R]", many)},
        )
    sweep = "y = b\nscan i: y[i] = (b[i] - sum[j](keep(a[i, j], j != i) * y[j])) / a[i, i]"
    yield line("Gauss-Seidel", VECTOR, sweep, lambda: lower(b - strict @ b), a=(MATRIX, a), b=(VECTOR, b))
    yield line("cumsum", VECTOR, "y = cumsum(b)", b.cumsum, b=(VECTOR, b))
    yield line("cumsum columns", "f64[M, N]", "y = cumsum(x, axis=0)", lambda: x.cumsum(0), x=("f64[M, N]", x))

    diagonal = a.diagonal()
    inverse = spl.LinearOperator(a.shape, lambda r: upper(diagonal * lower(r)), dtype=float)
    yield Case(
        "conjugate gradients",
        example("conjugate_gradients"),
        (a, b, 0.0, 10),
        [lambda: spl.cg(a, b, M=inverse, maxiter=10, rtol=0)[0]],
    )


def graphs(n: int) -> Iterator[Case]:
    """Loops over graphs."""
    a = graph(n.bit_length())
    size, source, held, weighted = a.shape[0], int(np.diff(a.indptr).argmax()), gb.io.from_scipy_sparse(a), a * 1.0
    degree = a.sum(1)
    share, dangling = np.where(degree == 0, 0, 0.85 / np.maximum(degree, 1)), np.flatnonzero(degree == 0)

    def pagerank() -> Any:
        rank, change = np.full(size, 1 / size), np.inf
        while change > 1e-6:
            before, rank = rank, (0.15 + 0.85 * rank[dangling].sum()) / size + weighted @ (rank * share)
            change = abs(rank - before).sum()
        return rank

    def levels() -> Any:
        level, frontier, depth = gb.Vector(int, size), gb.Vector.from_coo([source], True, size=size), 0
        while frontier.nvals:
            level(frontier.S) << depth
            frontier(~level.S, replace=True) << frontier.vxm(held, gb.semiring.any_pair[bool])
            depth += 1
        return level.to_dense(-1)

    def components() -> Any:
        labels = csgraph.connected_components(a, directed=False)[1]
        return np.unique(labels, return_index=True)[1][labels]

    yield Case("PageRank", example("pagerank"), (a, 0.85, 1e-6), [pagerank])
    yield Case("breadth-first", example("breadth_first"), (a, source), [levels])
    yield Case("components", example("components"), (a,), [components])
    lengths = sp.csr_array((RANDOM.random(a.nnz), a.indices, a.indptr), a.shape)
    yield Case(
        "shortest paths",
        example("shortest_paths"),
        (sparsec.asarray(lengths, "{ map = csr, implicitVal = inf }"), source),
        [lambda: csgraph.dijkstra(lengths, indices=source)],
    )
    smaller = graph(n.bit_length() - 4)
    start = gb.io.from_scipy_sparse(smaller)

    def truss() -> Any:
        before, kept = -1, start
        while kept.nvals != before:
            before, kept = kept.nvals, kept.mxm(kept, gb.semiring.plus_pair[int]).new(mask=kept.S).select(">=", 3).new()
        return kept.apply(gb.unary.one).new()

    yield Case("truss", example("truss"), (smaller, 5), [truss])


def others(n: int) -> Iterator[Case]:
    """k-means, and finite elements on a fixed mesh."""
    x = uniform(n // 5, 2000, 100)

    def k_means() -> Any:
        centres = x[:16].toarray()
        for _ in range(5):
            nearest = ((centres * centres).sum(1) - 2 * (x @ centres.T)).argmin(1)
            members = sp.csr_array((np.ones(len(nearest)), (nearest, np.arange(len(nearest)))), (16, len(nearest)))
            counts = members.sum(1)[:, None]
            centres = np.where(counts > 0, (members @ x).toarray() / np.maximum(counts, 1), centres)
        return centres

    yield Case("k-means", example("k_means"), (x, 5), [k_means], {"K": 16})
    side = round((n / 4) ** (1 / 3))
    grid = np.arange((side + 1) ** 3, dtype=np.int32).reshape((side + 1,) * 3)
    nodes = np.stack([grid[i : i + side, j : j + side, k : k + side].ravel() for i, j, k in np.ndindex(2, 2, 2)], 1)
    local, rows, columns = RANDOM.random((len(nodes), 8, 8)), np.repeat(nodes, 8, 1).ravel(), np.tile(nodes, 8).ravel()
    pattern, place = (
        tidy(sp.coo_array((local.ravel(), (rows, columns)))),
        np.unique(rows * np.int64(grid.size) + columns, return_inverse=True)[1],
    )

    def reassemble() -> Any:
        return sp.csr_array((np.bincount(place, local.ravel()), pattern.indices, pattern.indptr), pattern.shape)

    yield Case("assembly", example("assembly"), (nodes, local), [reassemble], {"N": grid.size})


def plain(result: Any) -> Any:
    """A result as NumPy or SciPy holds it."""
    if isinstance(result, gb.Matrix):
        return gb.io.to_scipy_sparse(result)
    if isinstance(result, sparsec.Tensor):
        return result.to_scipy() if result.format != "dense" else result.toarray()
    return result


def hold(argument: Any) -> Any:
    """A sparse matrix or a mesh as a tensor."""
    is_a_mesh = isinstance(argument, np.ndarray) and argument.dtype == np.int32 and argument.ndim > 1
    return sparsec.asarray(argument) if sp.issparse(argument) or is_a_mesh else argument


def compare(case: Case, threads: int, seconds: float) -> tuple[float, float]:
    """The fastest call of ours and of the peers, in seconds. It fails if their results differ."""
    names = re.findall(r"^kernel (\w+)", case.source, re.MULTILINE)
    kernel = sparsec.compile(case.source, kernel=names[-1], threads=threads, dims=case.dims or {})
    held = [hold(argument) for argument in case.arguments]
    first = kernel(*held)
    got, want = plain(first[0] if isinstance(first, tuple) else first), plain(case.peers[0]())
    if sp.issparse(got):
        np.testing.assert_allclose(abs(got * 1.0 - want).max(), 0, atol=1e-9, err_msg=case.name)
    else:
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-9, err_msg=case.name)
    runs, end = [lambda: kernel(*held), *case.peers], time.perf_counter() + seconds
    best = [np.inf] * len(runs)
    while time.perf_counter() < end:
        for position, run in enumerate(runs):
            for _ in range(3):
                start = time.perf_counter()
                run()
                best[position] = min(best[position], time.perf_counter() - start)
    return best[0], min(best[1:])


def main() -> None:
    """Print a line for each case and size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="time only the cases whose family or name matches")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to time each case")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    gb.ss.config["nthreads"] = options.threads
    for family in shapes, rankings, recurrences, graphs, others:
        for cases in zip(family(2000), family(100_000), strict=True):
            if re.search(options.pattern, f"{family.__name__} {cases[0].name}"):
                times = [compare(case, options.threads, options.seconds) for case in cases]
                print(
                    f"{cases[0].name:26}",
                    *(f"{ours * 1e6:9.0f} µs {peer / ours:5.2f}" for ours, peer in times),
                    flush=True,
                )


if __name__ == "__main__":
    main()
