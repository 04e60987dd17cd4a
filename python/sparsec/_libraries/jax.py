"""JAX's arrays, and its `BCOO` and `BCSR`."""

import math
from typing import Any

import numpy as np

from .. import _native
from . import numpy
from .layout import Layout
from .numpy import Array, by_batch, plain, take_signed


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


def layout_of(array: Any) -> Layout | None:
    if not hasattr(array, "nse") or not array.n_sparse:
        return None
    return Layout("csr" if hasattr(array, "indptr") else "coo", array.n_batch, array.n_dense)


def is_weak(array: Any) -> bool:
    return getattr(array.data if hasattr(array, "nse") else array, "weak_type", False)


def settings() -> Any:
    import jax

    return jax.config.jax_enable_x64


def sample(dense: Array, layout: Layout | None) -> Any:
    if layout is None:
        return _to_jax(dense)
    return write_sparse(numpy.read(np.ones_like(dense)), layout)


def weak_sample(dense: Array, layout: Layout | None) -> Any:
    import jax

    def weakened(own: Any) -> Any:
        return jax.numpy.broadcast_to(dense.flat[0].item(), own.shape)

    array = sample(dense, layout)
    if layout is None:
        return weakened(array)
    array.data = weakened(array.data)
    return array


def _to_jax(array: Array) -> Any:
    import jax

    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow != array.dtype and narrow.kind in "iu" and (array.astype(narrow) != array).any():
        raise OverflowError(f"the result does not fit {narrow}, so it needs JAX's `jax_enable_x64`")
    return jax.device_put(array)


def write_dense(tensor: _native.Tensor) -> Any:
    return _to_jax(numpy.to_array(tensor))


def write_sparse(tensor: _native.Tensor, layout: Layout | None = None) -> Any:
    from jax.experimental.sparse import BCOO, BCSR

    shape, rank = tensor.shape, len(tensor.shape)
    layout = layout or Layout("csr" if tensor.format == "csr" and rank == 2 else "coo")
    is_by_rows = layout.name == "csr"
    format = (layout if is_by_rows else layout._replace(name="coo")).format(rank)
    (positions, *coordinates), values = take_signed(tensor if format == tensor.format else tensor.to_format(format))
    batch, dense = shape[: layout.batch], shape[rank - layout.dense :]
    indices = coordinates[0] if is_by_rows else np.stack(coordinates, axis=1)
    values = values.reshape(len(indices), *dense)
    if batch:
        rows, end = shape[layout.batch] if is_by_rows else 1, rank - layout.dense
        positions = by_batch(positions, math.prod(batch), rows)
        counts, positions = positions[:, -1].reshape(batch), positions.reshape(*batch, rows + 1)
        out_of_range = shape[end - 1] if is_by_rows else shape[layout.batch : end]
        values, indices = _padded(values, counts, 0), _padded(indices, counts, out_of_range)
    arrays = (values, indices, positions) if is_by_rows else (values, indices)
    return (BCSR if is_by_rows else BCOO)(
        tuple(map(_to_jax, arrays)), shape=shape, indices_sorted=True, unique_indices=True
    )


def _padded(entries: Array, counts: Array, padding: Any) -> Array:
    """The `entries` of batches that have these `counts`, with as many slots for each as the fullest needs."""
    is_entry = np.arange(counts.max(initial=0)) < counts[..., None]
    slots = np.full((*is_entry.shape, *entries.shape[1:]), padding, entries.dtype)
    slots[is_entry] = entries
    return slots
