"""One interface, `Library`, to the arrays of NumPy, SciPy, PyTorch, JAX, CuPy and pydata/sparse, with a module each.

The last four are optional and slow to import, so no library but NumPy is imported until the caller has passed or
asked for one of its arrays.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._elements import DType
from . import cupy, jax, numpy, pydata, scipy, torch
from .gpu import GpuView, Native
from .layout import Layout
from .numpy import Array

NUMBERS = (bool, int, float, complex)


class Library(NamedTuple):
    """The functions that read, write and imitate one library's arrays."""

    # The name of the global in this module that holds the library, by which it is pickled.
    name: str
    # Makes a native tensor over an array's memory. The flag says whether to copy the index arrays on the host.
    read: Callable[[Any, bool], Native]
    # These two move a native tensor's storage into an array, and leave the tensor empty. If the layout is `None`,
    # `write_sparse` picks the one nearest to the tensor's format.
    write_dense: Callable[[Native], Any]
    write_sparse: Callable[[Native, Layout | None], Any]
    # Gives an array's layout, or `None` if the array is dense.
    layout_of: Callable[[Any], Layout | None]
    # Makes an array of this library with the shape and dtype of a small NumPy array, for `_tracing.probe`.
    sample: Callable[[Array, Layout | None], Any]
    # Gives views of the memory that an array's owner can write to: the values, then any index arrays.
    memory: Callable[[Any], Sequence[Array | GpuView]]

    def write(self, tensor: Native, layout: Layout | None = None) -> Any:
        return self.write_dense(tensor) if tensor.is_dense else self.write_sparse(tensor, layout)

    def __reduce__(self) -> str:
        return self.name


NUMPY = Library("NUMPY", numpy.read, numpy.write, scipy.write, lambda _: None, lambda dense, _: dense, numpy.memory)
NUMPY_MATRIX = NUMPY._replace(
    name="NUMPY_MATRIX", write_dense=numpy.write_matrix, sample=lambda dense, _: dense.view(np.matrix)
)
SCIPY = Library("SCIPY", scipy.read, numpy.write, scipy.write, scipy.layout_of, scipy.sample, scipy.memory)
SCIPY_MATRIX = SCIPY._replace(
    name="SCIPY_MATRIX",
    write_sparse=partial(scipy.write, family="matrix"),
    sample=partial(scipy.sample, family="matrix"),
)
TORCH = Library("TORCH", torch.read, torch.write_dense, torch.write_sparse, torch.layout_of, torch.sample, torch.memory)
JAX = Library("JAX", jax.read, jax.write_dense, jax.write_sparse, jax.layout_of, jax.sample, lambda _: [])
PYDATA = Library(
    "PYDATA", pydata.read, pydata.write_dense, pydata.write_sparse, pydata.layout_of, pydata.sample, pydata.memory
)
# No `ArrayKind` has these two as its library: a traced function treats CuPy's arrays as NumPy's and SciPy's.
CUPY = Library("CUPY", cupy.read, cupy.write_dense, cupy.write_sparse, cupy.layout_of, NUMPY.sample, cupy.memory)
CUPY_MATRIX = CUPY._replace(name="CUPY_MATRIX", write_sparse=partial(cupy.write_sparse, family="matrix"))

# The module and name of each base class of arrays, and its library.
_CLASSES = [
    ("scipy.sparse", "sparray", SCIPY),
    ("scipy.sparse", "spmatrix", SCIPY_MATRIX),
    ("torch", "Tensor", TORCH),
    ("jax", "Array", JAX),
    ("jax.core", "Tracer", JAX),
    ("jax.experimental.sparse", "JAXSparse", JAX),
    ("sparse", "SparseArray", PYDATA),
    ("cupy", "ndarray", CUPY),
    ("cupyx.scipy.sparse", "sparray", CUPY),
    ("cupyx.scipy.sparse", "spmatrix", CUPY_MATRIX),
]


@lru_cache(maxsize=256)
def library_of(cls: type) -> Library | None:
    """The library whose arrays are of type `cls`, or `None`. Numbers and lists count as NumPy's."""
    if issubclass(cls, np.ndarray | np.generic | int | float | complex | list):
        return NUMPY_MATRIX if issubclass(cls, np.matrix) else NUMPY
    for module, name, library in _CLASSES:
        if module in sys.modules and issubclass(cls, getattr(sys.modules[module], name, ())):
            return library
    return None


def is_cupy(library: Library | None) -> bool:
    return library is CUPY or library is CUPY_MATRIX


def in_cupy(library: Library) -> Library:
    """CuPy in place of NumPy or SciPy, for a result of a call that has one of CuPy's arrays."""
    if library is TORCH or library is JAX or is_cupy(library):
        return library
    return CUPY_MATRIX if library is SCIPY_MATRIX else CUPY


def library_key(array: Any) -> Hashable:
    """The part of a trace's cache key that depends on the library of `array`.

    The other part (the element type, the format, and which sizes are 1) is the `kind` of the native tensor.
    """
    array_type: Any = type(array)
    library = library_of(array_type)
    if library is NUMPY or library is SCIPY:
        return array_type
    if library is None:
        # A `Tensor` or a Dask `Partitioned` records the library that it came from.
        library, layout = getattr(array, "_library", NUMPY), getattr(array, "_layout", None)
        return array_type, library.name, layout, _settings(library)
    return array_type, _settings(library), library is JAX and jax.is_weak(array)


def _settings(library: Library) -> Hashable:
    """The library's global settings that affect the dtypes of its results."""
    return torch.settings() if library is TORCH else jax.settings() if library is JAX else None


class ArrayKind(NamedTuple):
    """What decides how operations behave on an array, apart from its dtype and its shape."""

    library: Library
    # `None` for a dense array.
    layout: Layout | None = None
    # Whether it is weakly typed: it adopts the other operand's dtype, as Python's numbers and some JAX arrays do.
    is_weak: bool = False
    # Whether it is a Python or NumPy scalar, as opposed to an array with no dimensions.
    is_scalar: bool = False

    @staticmethod
    def of(array: Any, library: Library) -> "ArrayKind":
        if library is NUMPY:
            is_numpys = isinstance(array, np.generic)
            is_pythons = isinstance(array, NUMBERS) and not is_numpys
            return ArrayKind(NUMPY, None, is_pythons, is_pythons or is_numpys)
        if is_cupy(library):
            return ArrayKind.in_library(library, library.layout_of(array), array.ndim)
        return ArrayKind(library, library.layout_of(array), library is JAX and jax.is_weak(array))

    @staticmethod
    def in_library(library: Library, layout: Layout | None, rank: int) -> "ArrayKind":
        """The kind of an array with this `layout` in `library`.

        NumPy, SciPy and CuPy act as one library here: a dense array is NumPy's, and a sparse one is SciPy's.
        """
        if library is TORCH or library is JAX:
            return ArrayKind(library, layout)
        if library is PYDATA and layout:
            return ArrayKind(library, layout)
        if layout is None:
            return ArrayKind(library if library is NUMPY_MATRIX and rank == 2 else NUMPY)
        is_a_matrix = (library is SCIPY_MATRIX or library is CUPY_MATRIX) and rank == 2
        return ArrayKind(SCIPY_MATRIX if is_a_matrix else SCIPY, layout)

    @property
    def is_number(self) -> bool:
        """Whether it is a Python `bool`, `int`, `float` or `complex`."""
        return self.is_scalar and self.is_weak

    def sample(self, dtype: DType, shape: tuple[int, ...], sample_value: int = 1) -> Any:
        """A small array of this kind. Its sizes are 1 where those of `shape` are, and otherwise 2.

        A dense sample holds `sample_value` throughout. Each library chooses the values of its sparse samples.
        """
        dense = np.full([1 if size == 1 else 2 for size in shape], sample_value, dtype)
        if self.is_scalar:
            return dense.item() if self.is_weak else dense[()]
        return jax.weak_sample(dense, self.layout) if self.is_weak else self.library.sample(dense, self.layout)
