"""What each library's operators, methods and functions compute, as operations on `Value`s.

The libraries differ: `transpose(0, 1)` swaps two axes in PyTorch, and leaves a matrix as it is in NumPy. So each has a
class here, which derives from `Numpy` and overrides the differences.

A class says only which numbers come out. `probe` finds the dtype, the class and the layout of a result. So a new
operation needs one method, whose parameters have the library's names, and an entry in `METHODS` or `PROPERTIES`.
"""

from collections.abc import Sequence

from ..._libraries import JAX, NUMPY_MATRIX, PYDATA, SCIPY, SCIPY_MATRIX, TORCH, ArrayKind
from .jax import Jax
from .numpy import Matrix, Numpy
from .pydata import Pydata
from .scipy import Scipy, ScipyMatrix
from .torch import Torch

# Where an operation mixes libraries, the first in this list decides its meaning.
_BY_LIBRARY = [
    (TORCH, Torch),
    (JAX, Jax),
    (PYDATA, Pydata),
    (SCIPY_MATRIX, ScipyMatrix),
    (SCIPY, Scipy),
    (NUMPY_MATRIX, Matrix),
]


def meanings_for(kinds: Sequence[ArrayKind]) -> type[Numpy]:
    return next(
        (meanings for library, meanings in _BY_LIBRARY if any(kind.library is library for kind in kinds)), Numpy
    )
