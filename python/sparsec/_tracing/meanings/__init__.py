"""What each library's spellings mean, as operations on values.

A class here says only which numbers come out. The type, the class and the layout of a result are found by `probe`, so a new
spelling needs one method, and its name in that class's `METHODS` or `PROPERTIES`.
"""

from collections.abc import Sequence

from ..._libraries import JAX, NUMPY_MATRIX, SCIPY, SCIPY_MATRIX, TORCH, Kind
from .jax import Jax
from .numpy import Matrix, Numpy
from .scipy import Scipy, ScipyMatrix
from .torch import Torch

# In the order in which they win where libraries mix.
_BY_LIBRARY = [(TORCH, Torch), (JAX, Jax), (SCIPY_MATRIX, ScipyMatrix), (SCIPY, Scipy), (NUMPY_MATRIX, Matrix)]


def meanings_for(kinds: Sequence[Kind]) -> type[Numpy]:
    return next((own for library, own in _BY_LIBRARY if any(kind.library is library for kind in kinds)), Numpy)
