"""Block SpMM in f32 from LIBXSMM 1.x: one batch-reduce GEMM for each block row and panel of columns.

LIBXSMM leaves the loop over its kernels to the caller. One in Python would hold it back, so this one is in C.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from inputs import zeros
from model import Array, Run
from native import by_address, library, share_openmp

PANEL = 64  # Columns: four vectors of AVX-512.
LOOP = """
typedef void kernel(void *a, void *b, void *c, unsigned long long *count, void *a_offsets, void *b_offsets);
struct job { kernel *run; void *a, *b, *c; unsigned long long count; void *a_offsets, *b_offsets; };

void run_jobs(struct job *jobs, int count) {
    #pragma omp parallel for
    for (struct job *j = jobs; j < jobs + count; j++) j->run(j->a, j->b, j->c, &j->count, j->a_offsets, j->b_offsets);
}
"""


@functools.cache
def dispatch() -> Any:
    """The function that generates a kernel."""
    if not (function := getattr(library("xsmm"), "libxsmm_smmdispatch_reducebatch_offs", None)):
        raise OSError("LIBXSMM is not 1.x")
    function.restype = ctypes.c_void_p
    return function


@functools.cache
def run_jobs() -> Any:
    """The compiled loop."""
    share_openmp()
    with tempfile.TemporaryDirectory(prefix="versus-") as folder:
        path = Path(folder, "loop.so")
        command = ["cc", "-O2", "-fopenmp", "-fPIC", "-shared", "-x", "c", "-", "-o", str(path)]
        done = subprocess.run(command, input=LOOP, capture_output=True, text=True, check=False)
        if done.returncode:
            raise OSError(f"cc: {done.stderr}")
        return ctypes.CDLL(str(path)).run_jobs


def version() -> str:
    """Load the library, which cannot be asked for its version, and compile the loop."""
    dispatch()
    run_jobs()
    return "1.x"


def jobs(a: sp.bsr_array, b: Array, out: Array) -> tuple[Array, Array]:
    """The rows of `struct job` for out = a @ b on one panel, and the byte offsets that they point to.

    LIBXSMM is column-major, so b is its left operand. A block row with no blocks is left as it is.
    """
    rows, columns = a.blocksize
    strides = (ctypes.c_int(n) for n in (b.strides[0] // b.itemsize, columns, out.strides[0] // out.itemsize))
    scalars = (ctypes.c_float(1), ctypes.c_float(0))
    kernel = dispatch()(b.shape[1], rows, columns, *map(ctypes.byref, strides), *map(ctypes.byref, scalars), None, None)
    if not kernel:
        raise RuntimeError("LIBXSMM made no kernel")
    offsets = np.stack([a.indices.astype(np.int64) * columns * b.strides[0], np.arange(len(a.data)) * a.data[0].nbytes])
    counts = np.diff(a.indptr)
    busy = np.flatnonzero(counts)
    places = (part.ctypes.data + a.indptr[busy].astype(np.int64) * offsets.itemsize for part in offsets)
    targets = out.ctypes.data + busy * rows * out.strides[0]
    fields = np.broadcast_arrays(kernel, b.ctypes.data, a.data.ctypes.data, targets, counts[busy], *places)
    return np.column_stack(fields), offsets


class Product:
    """a @ b, bound to its operands. With `pack`, each call first copies b into contiguous panels."""

    def __init__(self, a: sp.bsr_array, b: Array, *, pack: bool) -> None:
        (k, n), width = b.shape, PANEL if pack else b.shape[1]
        self.operands, self.out = (a, b), zeros(a.shape[0], n)
        self.copies: list[tuple[Array, Array]] = []
        panels = [b]
        if pack:
            whole = n // PANEL
            body, tail = zeros(whole, k, PANEL), zeros(k, n % PANEL)
            self.copies = [(body, b[:, : whole * PANEL].reshape(k, whole, PANEL).swapaxes(0, 1))]
            self.copies.append((tail, b[:, whole * PANEL :]))
            panels = [*body, tail] if tail.size else list(body)
        parts = [jobs(a, panel, self.out[:, number * width :]) for number, panel in enumerate(panels)]
        tables, self.offsets = zip(*parts, strict=True)
        table = np.concatenate(tables)
        self.run: Run = functools.partial(run_jobs(), *by_address(table, len(table)))

    def __call__(self) -> Array:
        for target, source in self.copies:
            np.copyto(target, source)
        self.run()
        return self.out
