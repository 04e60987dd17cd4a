"""Reproducible operands: random ones, and the patterns of real files with random values."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from model import Array, Coo3, Csr


def zeros(*shape: int, dtype: Any = np.float32) -> Array:
    """A zeroed array, aligned to a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def with_values(pattern: Csr, values: Array) -> Csr:
    """The matrix with the entries of `pattern` and these values."""
    return Csr((values, pattern.indices, pattern.indptr), shape=pattern.shape)


def entry_rows(a: Csr) -> Array:
    """The row of each stored entry."""
    return np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))


def bf16_bits(x: Array) -> Array:
    """The upper half of each f32, which is the bf16 next to it towards zero."""
    out = zeros(*x.shape, dtype=np.uint16)
    out[...] = x.view(np.uint32) >> 16
    return out


def aligned(x: Array, dtype: Any) -> Array:
    """A copy in this type, aligned to a cache line."""
    out = zeros(*x.shape, dtype=dtype)
    out[...] = x
    return out


def smtx_header(path: Path) -> tuple[int, int, int]:
    """The rows, columns and entry count of a .smtx file."""
    with path.open() as file:
        rows, columns, count = map(int, file.readline().split(","))
    return rows, columns, count


class Inputs:
    """Generates the operands of one case. They depend only on the case's name and on --vary."""

    def __init__(self, name: str, vary: int, folder: Path) -> None:
        self.rng = np.random.default_rng([vary, zlib.crc32(name.encode())])
        self.vary = vary
        self.folder = folder  # For files that last as long as the case.

    def size(self, nominal: int, multiple: int = 1) -> int:
        """Return `nominal`, or with --vary another multiple of `multiple` within 25% of it, but no power of two."""
        if not self.vary:
            return nominal
        low, high = math.ceil(0.75 * nominal / multiple), math.floor(1.25 * nominal / multiple)
        while True:
            size = multiple * int(self.rng.integers(low, high + 1))
            if size != nominal and size & (size - 1):
                return size

    def dense(self, *shape: int, dtype: Any = np.float32) -> Array:
        """Random values of magnitude 0.5 to 1, so that a missing term gives an error above the tolerance."""
        out = zeros(*shape, dtype=dtype)
        for part in np.array_split(out.reshape(-1), out.size // 65536 + 1):
            self.rng.random(dtype=dtype, out=part)
            part -= 0.5
            part += np.copysign(0.5, part)
        return out

    def low(self, *shape: int, element: str) -> Array:
        """Non-zero values of type "i8", or of type "bf16" held in f32, since NumPy has no such type."""
        out = self.dense(*shape)
        if element == "i8":
            return aligned(np.copysign(self.rng.integers(1, 128, shape, np.int8), out), np.int8)
        out.view(np.uint32)[...] &= 0xFFFF0000
        return out

    def from_pairs(self, shape: tuple[int, int], rows: Array, columns: Array, dtype: Any) -> Csr:
        """A sorted matrix with 32-bit indices and one random value at each distinct (row, column)."""
        pattern = Csr((np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)
        pattern.sum_duplicates()
        return with_values(pattern, self.dense(pattern.nnz, dtype=dtype))

    def uniform(self, m: int, n: int, density: float) -> Csr:
        """An f32 matrix with uniformly placed entries."""
        flat = self.rng.choice(m * n, round(density * m * n), replace=False)
        return self.from_pairs((m, n), flat // n, flat % n, np.float32)

    def per_row(self, n: int, count: int) -> Csr:
        """A square f64 matrix with `count` uniformly drawn columns in each row."""
        return self.from_pairs((n, n), np.repeat(np.arange(n), count), self.rng.integers(0, n, n * count), np.float64)

    def blocked(self, m: int, n: int, block: int, density: float) -> sp.bsr_array:
        """An f32 matrix of uniformly placed dense square blocks."""
        pattern = self.uniform(m // block, n // block, density)
        return sp.bsr_array((self.dense(pattern.nnz, block, block), pattern.indices, pattern.indptr), shape=(m, n))

    def two_of_four(self, m: int, n: int) -> Csr:
        """An f32 matrix with two entries in every group of four along a row."""
        keep = self.rng.random((m, n // 4, 4)).argsort(axis=2) < 2
        rows, columns = np.nonzero(keep.reshape(m, n))
        return self.from_pairs((m, n), rows, columns, np.float32)

    def laplacian(self) -> Csr:
        """An f64 matrix with the pattern of the 5-point Laplacian of a 1000 x 1000 grid."""
        lines = [sp.diags([1.0, 1.0, 1.0], [-1, 0, 1], shape=(n, n)) for n in (self.size(1000), self.size(1000))]
        grid = sp.kronsum(*lines, format="coo")
        return self.from_pairs(grid.shape, grid.row, grid.col, np.float64)

    def fem(self, unknowns: int) -> Csr:
        """An f64 matrix for a mesh of 40 x 40 x 40 nodes, each coupled to the 27 around it by a dense block."""
        x, y, z = (sp.diags([1.0, 1.0, 1.0], [-1, 0, 1], shape=(n, n)) for n in map(self.size, (40, 40, 40)))
        nodes = sp.kron(sp.kron(x, y, format="csr"), z, format="csr")
        blocks = self.dense(nodes.nnz, unknowns, unknowns, dtype=np.float64)
        return sp.bsr_array((blocks, nodes.indices, nodes.indptr)).tocsr()

    def rmat(self, dtype: Any = np.float64) -> Csr:
        """An R-MAT graph (0.57, 0.19, 0.19, 0.05): 2^18 shuffled vertices, 16 edges drawn for each."""
        n, scale = self.size(2**18), 18
        rows, columns = np.zeros((2, n * self.size(16)), np.int32)
        for _ in range(scale):
            u = self.rng.random(len(rows), np.float32)
            rows = 2 * rows + (u >= 0.76)
            columns = 2 * columns + (((u >= 0.57) & (u < 0.76)) | (u >= 0.95))
        label = self.rng.permutation(max(n, 2**scale)) % n
        return self.from_pairs((n, n), label[rows], label[columns], dtype)

    def overlapping(self, n: int, count: int) -> tuple[Csr, Csr]:
        """Two square f64 matrices with about `count` entries in a row, half of which they share."""
        pool = self.per_row(n, 3 * count // 2)
        rows, owner = entry_rows(pool), self.rng.integers(0, 3, pool.nnz)
        a, b = (self.from_pairs((n, n), rows[keep], pool.indices[keep], np.float64) for keep in (owner > 0, owner < 2))
        return a, b

    def zipf(self, n: int, count: int) -> Array:
        """`count` i32 below n, whose frequencies are inverse to their ranks. The frequent ones are scattered."""
        weights = 1 / np.arange(1, n + 1)
        return self.rng.choice(self.rng.permutation(n), count, p=weights / weights.sum()).astype(np.int32)

    def coo3(self, shape: tuple[int, int, int], count: int) -> Coo3:
        """An f32 tensor with `count` uniformly placed entries."""
        flat = np.sort(self.rng.choice(math.prod(shape), count, replace=False))
        i, j, k = np.unravel_index(flat, shape)
        return Coo3(shape, (i, j, k), self.dense(count))

    def mtx(self, path: Path, dtype: Any) -> Csr:
        """The pattern of a Matrix Market file, with random values."""
        a = sp.coo_array(scipy.io.mmread(path))
        return self.from_pairs(a.shape, a.row, a.col, dtype)

    def smtx(self, path: Path) -> Csr:
        """The pattern of a .smtx file, with random f32 values."""
        m, n, _ = smtx_header(path)
        offsets, columns = (np.array(line.split(), int) for line in path.read_text().splitlines()[1:3])
        return self.from_pairs((m, n), np.repeat(np.arange(m), np.diff(offsets)), columns, np.float32)
