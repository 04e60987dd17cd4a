"""A sparse tensor compiler for SciPy, NumPy, PyTorch and JAX arrays.

>>> import numpy as np, scipy.sparse, sparsec
>>> @sparsec.jit
... def sddmm(s, a, b):
...     return s * (a @ b)
>>> sddmm(scipy.sparse.eye_array(2, format="csr"), np.ones((2, 3)), np.ones((3, 2))).toarray()
array([[3., 0.],
       [0., 3.]])
"""

from ._jit import Jitted, einsum, jit
from ._kernel import Kernel, Simulation, compile
from ._native import SourceError, __version__, release_spare_memory, set_max_memory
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
    "jit",
    "release_spare_memory",
    "set_max_memory",
    "stored",
]
