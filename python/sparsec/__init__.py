"""A sparse tensor compiler for SciPy, NumPy, PyTorch, JAX and CuPy arrays.

>>> import numpy as np, scipy.sparse, sparsec
>>> @sparsec.jit
... def sddmm(s, a, b):
...     return s * (a @ b)
>>> sddmm(scipy.sparse.eye_array(2, format="csr"), np.ones((2, 3)), np.ones((3, 2))).toarray()
array([[3., 0.],
       [0., 3.]])

A guide to the modules, for those who work on the package:

    _jit         `jit`: finds or makes the trace for a call's arguments
    _tracing     turns a Python function into `.sparse` text
    _outside     notices when a global, closure variable or attribute that a trace read has changed
    _kernel      `compile`, and the steps that every call shares
    _runner      calls the native kernel, and caches its `static` operands
    _tensor      `Tensor`, and conversion between any array and a native tensor
    _eager       the operators and methods of a `Tensor`
    _operations  loops, `top_k`, `prune` and the other added functions; `_files` and `_nm` have the rest
    _libraries   that conversion for each array library
    _native      the compiler and its runtime, written in Rust
    dask         runs a kernel on a Dask cluster
"""

from ._files import read, spy, write
from ._jit import Jitted, einsum, jit
from ._kernel import Kernel, Simulation, compile
from ._native import SourceError, __version__, release_spare_memory, set_max_memory
from ._nm import nm_pack, nm_spmm
from ._operations import fori_loop, prune, softmax, solve_triangular, top_k, while_loop
from ._profile import Profile
from ._tensor import Tensor, asarray
from ._tracing import TraceError, stored

__all__ = [
    "Jitted",
    "Kernel",
    "Profile",
    "Simulation",
    "SourceError",
    "Tensor",
    "TraceError",
    "__version__",
    "asarray",
    "compile",
    "einsum",
    "fori_loop",
    "jit",
    "nm_pack",
    "nm_spmm",
    "prune",
    "read",
    "release_spare_memory",
    "set_max_memory",
    "softmax",
    "solve_triangular",
    "spy",
    "stored",
    "top_k",
    "while_loop",
    "write",
]
