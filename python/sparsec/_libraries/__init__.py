"""The array libraries. None is imported until the caller has given or asked for one of its arrays."""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._elements import DType
from . import jax, numpy, scipy, torch
from .layout import Layout
from .numpy import Array

NUMBERS = (bool, int, float, complex)


class Library(NamedTuple):
    name: str
    # A native tensor over an array's memory, with its own index arrays if the flag is set.
    read: Callable[[Any, bool], _native.Tensor]
    # These empty a native tensor into an array. With no layout, it is the nearest to the tensor's format.
    write_dense: Callable[[_native.Tensor], Any]
    write_sparse: Callable[[_native.Tensor, Layout | None], Any]
    # `None` for a dense array.
    layout_of: Callable[[Any], Layout | None]
    # One of the library's arrays with the shape and the type of a small one of NumPy's.
    sample: Callable[[Array, Layout | None], Any]
    # The memory that an array's owner can change: its values, and then any index arrays.
    memory: Callable[[Any], list[Array]]

    def write(self, tensor: _native.Tensor, layout: Layout | None = None) -> Any:
        return self.write_dense(tensor) if tensor.is_dense else self.write_sparse(tensor, layout)

    def __reduce__(self) -> str:
        return self.name


NUMPY = Library("NUMPY", numpy.read, numpy.write, scipy.write, lambda _: None, lambda own, _: own, numpy.memory)
NUMPY_MATRIX = NUMPY._replace(
    name="NUMPY_MATRIX", write_dense=numpy.write_matrix, sample=lambda own, _: own.view(np.matrix)
)
SCIPY = Library("SCIPY", scipy.read, numpy.write, scipy.write, scipy.layout_of, scipy.sample, scipy.memory)
SCIPY_MATRIX = SCIPY._replace(
    name="SCIPY_MATRIX",
    write_sparse=partial(scipy.write, family="matrix"),
    sample=partial(scipy.sample, family="matrix"),
)
TORCH = Library("TORCH", torch.read, torch.write_dense, torch.write_sparse, torch.layout_of, torch.sample, torch.memory)
JAX = Library("JAX", jax.read, jax.write_dense, jax.write_sparse, jax.layout_of, jax.sample, lambda _: [])

_CLASSES = [
    ("scipy.sparse", "sparray", SCIPY),
    ("scipy.sparse", "spmatrix", SCIPY_MATRIX),
    ("torch", "Tensor", TORCH),
    ("jax", "Array", JAX),
    ("jax.core", "Tracer", JAX),
    ("jax.experimental.sparse", "JAXSparse", JAX),
]


@lru_cache(maxsize=256)
def library_of(kind: type) -> Library | None:
    """The library whose arrays are of this type."""
    if issubclass(kind, np.ndarray | np.generic | int | float | complex | list):
        return NUMPY_MATRIX if issubclass(kind, np.matrix) else NUMPY
    for module, name, library in _CLASSES:
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return library
    return None


def library_key(array: Any) -> Hashable:
    """All that a trace depends on in `array`, apart from the `kind` of the tensor that is read from it."""
    own: Any = type(array)
    library = library_of(own)
    if library is NUMPY or library is SCIPY:
        return own
    if library is None:
        # A `Tensor`, or an array in parts, remembers where it came from.
        library, layout = getattr(array, "_library", NUMPY), getattr(array, "_layout", None)
        return own, library.name, layout, _settings(library)
    return own, _settings(library), library is JAX and jax.is_weak(array)


def _settings(library: Library) -> Hashable:
    """The switches that change the types of a library's results."""
    return torch.settings() if library is TORCH else jax.settings() if library is JAX else None


class Kind(NamedTuple):
    """The class of an array: all that decides what an operation means for it, apart from its type and its shape."""

    library: Library
    # `None` where it is dense.
    layout: Layout | None = None
    # Whether it gives way to the type of an array that it meets, as a Python number and some of JAX's arrays do.
    is_weak: bool = False
    # Whether it is a number, Python's or NumPy's, and not an array with no dimensions.
    is_scalar: bool = False

    @staticmethod
    def of(array: Any, library: Library) -> "Kind":
        if library is NUMPY:
            is_numpys = isinstance(array, np.generic)
            is_pythons = isinstance(array, NUMBERS) and not is_numpys
            return Kind(NUMPY, None, is_pythons, is_pythons or is_numpys)
        return Kind(library, library.layout_of(array), library is JAX and jax.is_weak(array))

    @staticmethod
    def in_library(library: Library, layout: Layout | None, rank: int) -> "Kind":
        """The kind with this `layout` in `library`, or in its companion if only that has one."""
        if library is TORCH or library is JAX:
            return Kind(library, layout)
        if layout is None:
            return Kind(library if library is NUMPY_MATRIX and rank == 2 else NUMPY)
        return Kind(SCIPY_MATRIX if library is SCIPY_MATRIX and rank == 2 else SCIPY, layout)

    @property
    def is_number(self) -> bool:
        """Whether it is one of Python's own."""
        return self.is_scalar and self.is_weak

    def sample(self, dtype: DType, shape: tuple[int, ...], fill: int = 1) -> Any:
        """A small array of this kind, whose sizes are 1 where those of `shape` are, and otherwise 2."""
        dense = np.full([1 if size == 1 else 2 for size in shape], fill, dtype)
        if self.is_scalar:
            return dense.item() if self.is_weak else dense[()]
        return jax.weak_sample(dense, self.layout) if self.is_weak else self.library.sample(dense, self.layout)
