"""The array libraries. None is imported until the caller has given or asked for one of its arrays.

`read` makes a native tensor over an array's memory, with its own index arrays if it `keeps` them. `write` empties a native
tensor into an array.
"""

import sys
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from . import jax, numpy, scipy, torch


class Library(NamedTuple):
    name: str
    read: Callable[[Any, bool], _native.Tensor]
    write_dense: Callable[[_native.Tensor], Any]
    write_sparse: Callable[[_native.Tensor], Any]

    def write(self, tensor: _native.Tensor) -> Any:
        return (self.write_dense if tensor.is_dense else self.write_sparse)(tensor)

    def __reduce__(self) -> str:
        return self.name


NUMPY = Library("NUMPY", numpy.read, numpy.write, scipy.write)
SCIPY = Library("SCIPY", scipy.read, numpy.write, scipy.write)
SCIPY_MATRIX = Library("SCIPY_MATRIX", scipy.read, numpy.write, partial(scipy.write, family="matrix"))
TORCH = Library("TORCH", torch.read, torch.write_dense, torch.write_sparse)
JAX = Library("JAX", jax.read, jax.write_dense, jax.write_sparse)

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
        return NUMPY
    for module, name, library in _CLASSES:
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return library
    return None


def library_key(array: Any) -> Hashable:
    """All that a trace depends on in `array`, apart from the `kind` of the tensor that is read from it."""
    return type(array)
