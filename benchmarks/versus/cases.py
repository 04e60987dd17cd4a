"""The cases: for each a name, a family, a goal, and its builder in workloads.py.

The goals are for Zen 5. Where a kernel has been written by hand, its goal is a little under what that reaches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import scipy.io

import workloads as w
from inputs import Inputs, smtx_header
from model import Problem

PRUNED_LAYERS = "pruned/*.smtx"
MATRICES = ("bcsstk16", "ca-CondMat", "pubmed", "rajat01", "p2p-Gnutella31", "lp_maros_r7_Aeq")


@dataclass(frozen=True)
class Case:
    """`goal` is the least acceptable ratio of the best peer's time to sparsec's."""

    name: str
    family: str
    goal: float
    build: Callable[[Inputs], Problem]


SYNTHETIC = (
    Case("sddmm-0.001", "sddmm", 1.0, partial(w.sddmm, 0.001)),
    Case("sddmm-0.01", "sddmm", 1.1, partial(w.sddmm, 0.01)),
    Case("sddmm-0.1", "sddmm", 1.4, partial(w.sddmm, 0.1)),
    Case("sddmm-0.5", "sddmm", 1.1, partial(w.sddmm, 0.5)),
    Case("sddmm-0.9", "sddmm", 0.95, partial(w.sddmm, 0.9)),
    Case("sddmm-rowmajor-0.1", "sddmm", 1.4, partial(w.sddmm_row_major, 0.1)),
    Case("spmm-1/64", "spmm", 1.4, partial(w.spmm, 1 / 64, static=False)),
    Case("spmm-1/8", "spmm", 1.7, partial(w.spmm, 1 / 8, static=False)),
    Case("spmm-static-1/64", "spmm", 1.5, partial(w.spmm, 1 / 64, static=True)),
    Case("spmm-static-1/8", "spmm", 2.4, partial(w.spmm, 1 / 8, static=True)),
    Case("spmm-narrow-4", "spmm", 1.2, partial(w.spmm_narrow, 4)),
    Case("spmm-narrow-16", "spmm", 1.4, partial(w.spmm_narrow, 16)),
    Case("block4-1/64", "pruned", 1.8, partial(w.block_spmm, 4, 1 / 64)),
    Case("block4-1/8", "pruned", 2.2, partial(w.block_spmm, 4, 1 / 8)),
    Case("block16-1/64", "pruned", 1.05, partial(w.block_spmm, 16, 1 / 64)),
    Case("block16-1/8", "pruned", 1.25, partial(w.block_spmm, 16, 1 / 8)),
    Case("two-of-four", "pruned", 1.45, w.two_of_four),
    Case("pruned-bf16-0.1", "pruned", 2.2, partial(w.pruned_low, "bf16", 0.1)),
    Case("pruned-int8-0.1", "pruned", 2.5, partial(w.pruned_low, "i8", 0.1)),
    Case("block4-bf16-1/8", "pruned", 3.5, partial(w.block_low, "bf16", 4, 1 / 8)),
    Case("block4-int8-1/8", "pruned", 5.5, partial(w.block_low, "i8", 4, 1 / 8)),
    Case("two-of-four-bf16", "pruned", 1.0, partial(w.two_of_four_low, "bf16")),
    Case("gather-4", "gather", 1.7, partial(w.gather, 4)),
    Case("gather-8", "gather", 1.9, partial(w.gather, 8)),
    Case("gather-64", "gather", 1.6, partial(w.gather, 64)),
    Case("gather-128", "gather", 1.4, partial(w.gather, 128)),
    Case("embedding-bag", "gather", 1.4, w.embedding_bag),
    Case("spmv-laplacian", "spmv", 1.7, partial(w.spmv, Inputs.laplacian)),
    Case("spmv-rmat", "spmv", 1.3, partial(w.spmv, Inputs.rmat)),
    Case("spmv-fem", "spmv", 0.95, w.spmv_fem),
    Case("spmv-transposed", "spmv", 1.05, w.spmv_transposed),
    Case("spgemm-laplacian", "spgemm", 2.0, w.spgemm_laplacian),
    Case("spgemm-uniform", "spgemm", 6.0, w.spgemm_uniform),
    Case("add", "elementwise", 2.0, w.add),
    Case("multiply", "elementwise", 5.0, w.multiply),
    Case("transpose", "elementwise", 1.6, w.transpose),
    Case("row-softmax", "elementwise", 3.5, w.row_softmax),
    Case("chain", "fused", 2.0, w.chain),
    Case("mttkrp", "fused", 1.3, w.mttkrp),
    Case("read-mtx", "files", 1.3, w.read_mtx),
)
ON_EACH_MATRIX = (  # The goals are for MATRICES, in order, and then for any other.
    ("spmv", (1.25, 2.0, 2.4, 1.3, 1.8, 1.15, 1.2), w.real_spmv),
    ("spmm", (1.2, 1.05, 1.15, 1.2, 1.4, 1.05, 1.0), w.real_spmm),
    ("sddmm", (1.5, 2.0, 2.0, 1.8, 2.4, 2.0, 1.2), w.real_sddmm),
    ("spgemm", (2.0, 5.0, 4.5, 2.3, 3.2, 3.8, 1.5), w.real_spgemm),
    ("triangles", (4.0, 8.0, 8.0, 3.0, 5.0, 2.0, 2.0), w.real_triangles),
)
PRUNED_GOALS = {"0.5": 1.6, "0.1": 1.15}


def is_oblong(path: Path) -> bool:
    """Whether a Matrix Market file is known not to be square. One that cannot be read is for its cases to report."""
    try:
        rows, columns, *_ = scipy.io.mminfo(path)
    except (OSError, ValueError):
        return False
    return bool(rows != columns)


def find_data(data: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The matrices under `data`, its pruned layers, and the paths that it lacks."""
    matrices = [data / "matrices" / f"{name}.mtx" for name in MATRICES]
    layers = sorted(data.glob(PRUNED_LAYERS))
    missing = [path for path in matrices if not path.is_file()] + ([] if layers else [data / PRUNED_LAYERS])
    return [path for path in matrices if path.is_file()], layers, missing


def all_cases(matrices: list[Path], layers: list[Path]) -> list[Case]:
    """The synthetic cases, and those on these .mtx and .smtx files."""
    cases = list(SYNTHETIC)
    for family, goals, build in ON_EACH_MATRIX:
        for path in matrices:
            goal = goals[MATRICES.index(path.stem) if path.stem in MATRICES else -1]
            if not (family == "triangles" and is_oblong(path)):
                cases.append(Case(f"real-{family}-{path.stem}", family, goal, partial(build, path)))
    for path in layers:
        rows, columns, count = smtx_header(path)
        density = f"{count / (rows * columns):.2g}"
        goal = PRUNED_GOALS.get(density, 1.0)
        cases.append(Case(f"real-pruned-{density}", "pruned", goal, partial(w.real_pruned, path)))
    return cases
