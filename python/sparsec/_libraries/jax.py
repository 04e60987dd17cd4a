"""JAX's arrays, and its `BCOO` and `BCSR`."""

from typing import Any

import numpy as np

from .. import _native
from . import numpy
from .numpy import plain, take_signed


def _dense(array: Any) -> _native.Tensor:
    import jax

    if isinstance(array, jax.core.Tracer):
        raise TypeError("a sparsec kernel cannot run inside `jax.jit`, `jax.grad` or `jax.vmap`; call it outside")
    return _native.Tensor.dense(plain(array))


def read(array: Any, keeps: bool) -> _native.Tensor:
    if not hasattr(array, "nse"):
        return _dense(array)
    if not hasattr(array, "n_batch"):
        raise TypeError(f"sparsec takes JAX's BCOO and BCSR, but not its {type(array).__name__}")
    data, indices = _dense(array.data), _dense(array.indices)
    indptr = _dense(array.indptr) if hasattr(array, "indptr") else None
    # JAX's own operations count a negative index from the end.
    if (numbers := np.asarray(array.indices)).min(initial=0) < 0:
        sizes = array.shape[array.n_batch + bool(indptr) : array.n_batch + array.n_sparse]
        indices = _dense(np.where(numbers < 0, numbers + np.array(sizes), numbers))
    return _native.Tensor.from_jax(array.shape, data, indices, indptr)


def _to_jax(array: numpy.Array) -> Any:
    import jax

    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow != array.dtype and narrow.kind in "iu" and (array.astype(narrow) != array).any():
        raise OverflowError(f"the result does not fit {narrow}, so it needs JAX's `jax_enable_x64`")
    return jax.device_put(array)


def write_dense(tensor: _native.Tensor) -> Any:
    return _to_jax(numpy.to_array(tensor))


def write_sparse(tensor: _native.Tensor) -> Any:
    from jax.experimental.sparse import BCOO, BCSR

    shape, format = tensor.shape, tensor.format
    is_by_rows = format == "csr" and len(shape) == 2
    (positions, *coordinates), values = take_signed(tensor if is_by_rows else tensor.to_format("coo"))
    arrays = (values, coordinates[0], positions) if is_by_rows else (values, np.stack(coordinates, axis=1))
    return (BCSR if is_by_rows else BCOO)(
        tuple(map(_to_jax, arrays)), shape=shape, indices_sorted=True, unique_indices=True
    )
