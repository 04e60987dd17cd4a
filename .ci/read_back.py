"""Checks that NumPy and SciPy read what the `sparsec` on the path writes, to the last bit."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"
READERS: dict[str, Callable[[Path], Any]] = {
    "npy": np.load,
    "npz": scipy.sparse.load_npz,
    "mtx": scipy.io.mmread,
    "mtx.gz": scipy.io.mmread,
}


def random_matrix(dtype: str) -> np.ndarray:
    """A matrix of random bit patterns. About half the values, and all that are not finite, are replaced by 0."""
    random = np.random.default_rng(0)
    bits = np.frombuffer(random.bytes(48 * np.dtype(dtype).itemsize), dtype).reshape(6, 8)
    return np.where(
        np.isfinite(bits) & (random.random(bits.shape) < 0.5), bits != 0 if dtype == "bool" else bits, False
    )


def check(folder: Path, dtype: str) -> None:
    """Has sparsec write a sample in each format and kind of file, and asserts that each reads back unchanged."""
    matrix, source = random_matrix(dtype), folder / "source.npy"
    np.save(source, matrix)
    for extension, read in READERS.items():
        for layout in ("dense", "coo", "csr", "csc", "bsr<2, 4>"):
            written = folder / f"written.{extension}"
            subprocess.run(["sparsec", "convert", source, written, "--format", layout], check=True)
            read_back = read(written)
            read_back = read_back.toarray() if scipy.sparse.issparse(read_back) else read_back
            np.testing.assert_array_equal(read_back.astype(dtype), matrix, f"{dtype} {layout} {extension}", strict=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in DTYPES.split():
            check(Path(scratch), name)
