"""A kernel with its operands, and random operands to give it."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array = NDArray[Any]
Operand: TypeAlias = Array | sp.csr_array
Random = np.random.Generator

# NumPy has no bf16, which sparsec reads and writes as float32.
DTYPES = {
    "f16": "float16",
    "bf16": "float32",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "i32": "int32",
    "c64": "complex64",
    "c128": "complex128",
}

# The error allowed, relative to the largest value in the result. For f16 and bf16 it is one unit in the last place,
# because the final rounding may go either way.
TOLERANCES = {"f16": 2**-10, "bf16": 2**-7, "f32": 1e-4, "c64": 1e-4, "f64": 1e-11, "c128": 1e-11, "i32": 0.0}


@dataclass(frozen=True)
class Case:
    """A kernel's source text and operands. The kernel has one result, `out`, and `is_sparse` describes that result."""

    source: str
    operands: dict[str, Operand]
    tolerance: float
    is_sparse: bool = False

    def __str__(self) -> str:
        return f"{self.source}, on {', '.join(f'{name} {operand.shape}' for name, operand in self.operands.items())}"


def dense(random: Random, element: str, *shape: int) -> Array:
    """A random dense array. Integers, f16 and bf16 get small non-zero whole numbers, whose sums are exact."""
    if element in ("f16", "bf16", "i8", "i32"):
        return np.asarray(random.choice(np.array([-4, -3, -2, -1, 1, 2, 3, 4], DTYPES[element]), shape))
    real, imaginary = random.uniform(-1, 1, (2, *shape))
    return np.asarray(real + 1j * imaginary if element.startswith("c") else real, DTYPES[element])


def sparse(random: Random, element: str, rows: int, columns: int, density: float | Array) -> sp.csr_array:
    """A random CSR matrix. `density` is one number, or a column vector with a density for each row."""
    matrix = sp.csr_array(random.random((rows, columns), np.float32) < density)
    # SciPy has no float16.
    values = dense(random, "bf16" if element == "f16" else element, matrix.nnz)
    return sp.csr_array((values, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape)


def uneven_rows(random: Random, element: str, rows: int, columns: int) -> sp.csr_array:
    """A random CSR matrix whose rows range from empty to nearly full."""
    return sparse(random, element, rows, columns, random.random((rows, 1)) ** random.choice([1, 4, 16]))


def from_coordinates(random: Random, size: int, rows: Array, columns: Array) -> sp.csr_array:
    """A square `f32` matrix with a random value at each distinct (row, column) pair."""
    matrix = sp.csr_array(
        (np.ones(len(rows), np.float32), (rows.astype(np.int32), columns.astype(np.int32))), (size,) * 2
    )
    matrix.data = dense(random, "f32", matrix.nnz)
    return matrix


def uniform_graph(random: Random, scale: int, degree: int) -> sp.csr_array:
    """A graph of 2^scale nodes, with `degree` uniformly drawn edges for each node on average."""
    return from_coordinates(random, 1 << scale, *random.integers(1 << scale, size=(2, degree << scale)))


def rmat(random: Random, scale: int, degree: int) -> sp.csr_array:
    """A graph of 2^scale nodes whose degrees follow a power law, with the Graph500 parameters and shuffled nodes."""
    ends = np.zeros((2, degree << scale), np.int32)
    for _ in range(scale):
        quadrant = np.searchsorted([0.57, 0.76, 0.95], random.random(ends.shape[1], np.float32)).astype(np.int32)
        ends = 2 * ends + np.stack([quadrant >> 1, quadrant & 1])
    return from_coordinates(random, 1 << scale, *random.permutation(1 << scale)[ends])


def stencil(random: Random, side: int) -> sp.csr_array:
    """The matrix of a 27-point stencil on a cubic grid, as in finite element methods."""
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    return from_coordinates(random, side**3, *sp.kron(sp.kron(line, line, "coo"), line, "coo").coords)


def two_of_four(random: Random, element: str, rows: int, columns: int) -> Array:
    """A dense array with two non-zeros in each group of four along a row.

    Each group's pattern is drawn separately. If all were alike, loading the 2:4 metadata into the wrong lane of a warp
    would still give the right result.
    """
    groups = -(-columns // 4)
    is_stored = random.permuted(np.tile([True, True, False, False], (rows, groups, 1)), axis=2).reshape(rows, -1)
    return np.asarray(dense(random, element, rows, columns) * is_stored[:, :columns], DTYPES[element])
