"""MLIR's sparsifier as a peer, at its best: static shapes, 32-bit indices, fast math, clang -O3 -march=native."""

import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from inputs import zeros
from mlir_text import Generic, buffers, module
from model import Array, Csr, Peers
from native import share_openmp

VERSION = 22
FREE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


def is_parallel() -> bool:
    """Whether OpenMP may use several threads."""
    return os.environ.get("OMP_NUM_THREADS") != "1"


def execute(*command: str | Path, text: str = "") -> str:
    """Pipe `text` through a command."""
    process = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if process.returncode:
        raise RuntimeError(f"{Path(command[0]).name}: {process.stderr}")
    return process.stdout


@functools.cache
def tool(name: str) -> str:
    """An LLVM program, from llvm-config's folder or else from PATH."""
    config = shutil.which(f"llvm-config-{VERSION}")
    beside = config and shutil.which(name, path=execute(config, "--bindir").strip())
    if path := beside or shutil.which(f"{name}-{VERSION}") or shutil.which(name):
        return path
    raise FileNotFoundError(name)


def load() -> str:
    """Find the tools and, for several threads, an OpenMP runtime; return LLVM's version."""
    for name in ("mlir-opt", "mlir-translate", "clang"):
        tool(name)
    if is_parallel() and not share_openmp():
        raise OSError("no libomp")  # libgomp lacks the entry points that MLIR calls.
    return execute(tool("clang"), "-dumpversion").strip()


@functools.cache
def build(text: str, lanes: int) -> Any:
    """Compile a module with this vector length (0: leave it to LLVM); return its function."""
    passes = []
    if is_parallel():  # The stock pipeline would lower parallel loops to serial ones.
        options = f"vl={lanes} enable-simd-index32 parallelization-strategy=dense-outer-loop"
        passes += [f"--sparsification-and-bufferization={options}", "--canonicalize"]
        passes += ["--convert-scf-to-openmp", "--canonicalize", "--cse"]
    options = "enable-runtime-library=false reassociate-fp-reductions enable-index-optimizations"
    passes.append(f"--sparsifier={options} vl={0 if is_parallel() else lanes}")
    llvm = execute(tool("mlir-translate"), "--mlir-to-llvmir", text=execute(tool("mlir-opt"), *passes, text=text))
    with tempfile.TemporaryDirectory(prefix="versus-") as folder:
        path = Path(folder, "kernel.so")
        execute(tool("clang"), "-w", "-O3", "-march=native", "-fPIC", "-shared", "-x", "ir", "-", "-o", path, text=llvm)
        return ctypes.CDLL(str(path))._mlir_ciface_kernel


def descriptor(x: Array) -> ctypes.Array:
    """The memref that views an array: allocation, data, offset, sizes, strides."""
    fields = (x.ctypes.data, x.ctypes.data, 0, *x.shape, *(stride // x.itemsize for stride in x.strides))
    return (ctypes.c_int64 * len(fields))(*fields)


class SparseResult:
    """Owns the three 1-D memrefs of a CSR result: positions, coordinates and values."""

    def __init__(self, generic: Generic) -> None:
        self.generic, self.memrefs = generic, (ctypes.c_int64 * 5 * 3)()
        weakref.finalize(self, lambda memrefs: [FREE(memref[0]) for memref in memrefs], self.memrefs)

    def export(self) -> Csr:
        """A copy of the result, as a SciPy matrix."""
        dtypes = (np.dtype(np.int32), np.dtype(np.int32), self.generic.dtype)
        positions, coordinates, values = (
            np.frombuffer(ctypes.string_at(data, size * dtype.itemsize), dtype)
            for (_, data, _, size, _), dtype in zip(self.memrefs, dtypes, strict=True)
        )
        return Csr((values, coordinates, positions), shape=self.generic.shape)


class Compiled:
    """A compiled `generic`, bound to its operands. Calling it gives the result."""

    def __init__(self, generic: Generic, lanes: int) -> None:
        self.generic, self.function = generic, build(module(generic), lanes)
        self.arrays = [array for operand in generic.operands for array in buffers(operand)]
        if generic.output != "csr":
            self.arrays.append(zeros(*generic.shape, dtype=generic.dtype))
        self.descriptors = list(map(descriptor, self.arrays))

    def __call__(self) -> Array | SparseResult:
        if self.generic.output != "csr":
            self.function(*self.descriptors)
            return self.arrays[-1]
        out = SparseResult(self.generic)
        self.function(out.memrefs, *self.descriptors)
        return out


def peers(generic: Generic, lanes: tuple[int, ...] = (0, 8, 32)) -> Peers:
    """One peer for each vector length."""
    return {f"mlir/vl={count}": functools.partial(Compiled, generic, count) for count in lanes}
