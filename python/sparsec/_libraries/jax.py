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
    indptr = _dense(array.indptr) if hasattr(array, "indptr") else None
    return _native.Tensor.from_jax(array.shape, _dense(array.data), _dense(array.indices), indptr)


def write_dense(tensor: _native.Tensor) -> Any:
    import jax

    return jax.device_put(numpy.to_array(tensor))


def write_sparse(tensor: _native.Tensor) -> Any:
    import jax
    from jax.experimental.sparse import BCOO, BCSR

    shape, format = tensor.shape, tensor.format
    if max(shape) >= 2**31 and jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
        raise OverflowError(f"a result of shape {shape} needs JAX's `jax_enable_x64`")
    is_by_rows = format == "csr" and len(shape) == 2
    (positions, *coordinates), values = take_signed(tensor if is_by_rows else tensor.to_format("coo"))
    arrays = (values, coordinates[0], positions) if is_by_rows else (values, np.stack(coordinates, axis=1))
    return (BCSR if is_by_rows else BCOO)(jax.device_put(arrays), shape=shape, indices_sorted=True, unique_indices=True)
