"""Times the Python package: its overhead on a warm call, compared with Rust, and its speed compared with SciPy.

python benchmarks/from_python.py --threads 1 MATRIX.mtx ...
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import sparsec

# A tuned schedule or stored code would change what is timed.
os.environ["SPARSEC_CACHE"] = "none"

Function = Callable[..., Any]

# The columns of the dense operands.
WIDTH = 64
# SpGEMM is left out for a matrix that needs this many multiplications or more.
MAX_PRODUCTS = 2e8


def sddmm(s: Any, a: Any, b: Any) -> Any:
    return s * (a @ b.T)


def product(a: Any, b: Any) -> Any:
    return a @ b


def gathered_sddmm(s: Any, a: Any, b: Any) -> Any:
    """NumPy's fastest SDDMM at these densities. Run without sparsec, `sddmm` would compute the whole dense product."""
    rows = np.repeat(np.arange(s.shape[0]), np.diff(s.indptr))
    return scipy.sparse.csr_array((s.data * np.einsum("ek,ek->e", a[rows], b[s.indices]), s.indices, s.indptr), s.shape)


def fastest_microseconds(calls: Sequence[Callable[[], Any]], seconds: float = 0.5) -> list[float]:
    """The shortest time of each call, in microseconds. The calls take turns, so that noise affects them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(5):
        for call_index, call in enumerate(calls):
            end = time.perf_counter() + seconds / 5
            while (start := time.perf_counter()) < end:
                call()
                best[call_index] = min(best[call_index], 1e6 * (time.perf_counter() - start))
    return best


def rust_microseconds(source: str, operands: dict[str, Any], threads: int) -> float:
    """The shortest time of a call in microseconds, as `sparsec bench` measures it with no Python in between."""
    with tempfile.TemporaryDirectory() as name:
        folder, sources = Path(name), []
        (folder / "kernel.sparse").write_text(source)
        for parameter, array in operands.items():
            is_sparse = scipy.sparse.issparse(array)
            path = folder / f"{parameter}.{'npz' if is_sparse else 'npy'}"
            (scipy.sparse.save_npz if is_sparse else np.save)(path, array)
            sources.append(f"{parameter}={path}")
        command = [sys.executable, "-m", "sparsec", "bench", folder / "kernel.sparse", *sources, "--json"]
        printed = subprocess.run([*map(str, command), f"--threads={threads}"], capture_output=True, check=True).stdout
    return 1e3 * json.loads(printed)["min_ms"]


def print_overheads(threads: int) -> None:
    print("| Warm call | Rust, µs | Python, µs |\n|---|--:|--:|")
    for size in (8, 512):
        s = scipy.sparse.random_array((size, size), density=0.1, format="csr", dtype="f4", rng=0)
        x = np.ones((size, 8), "f4")
        cases: list[tuple[str, Function, dict[str, Any]]] = [
            ("SDDMM", sddmm, {"s": s, "a": x, "b": x}),
            ("SpMM", product, {"a": s, "b": x}),
        ]
        for label, function, operands in cases:
            jitted = sparsec.jit(function, threads=threads)
            tensors = [sparsec.asarray(operand, copy=True) for operand in operands.values()]
            [ours], rust = (
                fastest_microseconds([partial(jitted, *tensors)]),
                rust_microseconds(jitted.source(*tensors), operands, threads),
            )
            print(f"| {label}, {size} x {size} x 8 | {rust:.1f} | {ours:.1f} |")


def ratio(function: Function, peer: Function, threads: int, *operands: Any) -> str:
    """The time of `peer` over that of the compiled `function`, as a table cell. Exits if their results differ."""
    calls = [partial(contestant, *operands) for contestant in (sparsec.jit(function, threads=threads), peer)]
    result, expected = (call() for call in calls)
    if abs(result - expected).max() > 1e-4 * abs(expected).max():
        sys.exit(f"`{function.__name__}` differs from SciPy")
    ours, theirs = fastest_microseconds(calls)
    return f"{theirs / ours:.1f}"


def ratios(path: Path, threads: int) -> list[str]:
    """The cells for SDDMM, SpMM, SpGEMM and SpMV on the matrix in this file."""
    s, random = scipy.sparse.csr_array(scipy.io.mmread(path)), np.random.default_rng(0)
    s = s.astype("c8" if s.dtype.kind == "c" else "f4")
    a, b = (random.random((size, WIDTH), "f4").astype(s.dtype) for size in s.shape)
    fits = (np.bincount(s.indices).astype(float) ** 2).sum() < MAX_PRODUCTS
    return [
        ratio(sddmm, gathered_sddmm, threads, s, a, b),
        ratio(product, product, threads, s, b),
        ratio(product, product, threads, s, s.T.tocsr()) if fits else "too large",
        ratio(product, product, threads, s, b[:, 0].copy()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("matrices", nargs="*", type=Path)
    options = parser.parse_args()
    print_overheads(options.threads)
    print("\n| SciPy's time over ours | SDDMM | SpMM | SpGEMM | SpMV |\n|---|--:|--:|--:|--:|")
    for path in options.matrices:
        print(f"| {path.stem} | {' | '.join(ratios(path, options.threads))} |", flush=True)


if __name__ == "__main__":
    main()
