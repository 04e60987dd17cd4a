"""Converts JAX's dense arrays, and its sparse `BCOO` and `BCSR`, to native tensors and back.

The sparse classes are recognised by their attributes, so that `jax.experimental.sparse` need not be imported: both have
`nse`, the number of stored entries, and only `BCSR` has `indptr`.
"""

import math
from typing import Any

import numpy as np

from .. import _native
from . import numpy
from .layout import Layout
from .numpy import Array, split_positions, take_arrays, to_row_major


def _read_dense(array: Any) -> _native.Tensor:
    import jax

    if isinstance(array, jax.core.Tracer):
        raise TypeError("a sparsec kernel cannot run inside `jax.jit`, `jax.grad` or `jax.vmap`; call it outside")
    return _native.Tensor.dense(to_row_major(array))


def read(array: Any, copies_indices: bool) -> _native.Tensor:
    if not hasattr(array, "nse"):
        return _read_dense(array)
    if not hasattr(array, "n_batch"):
        raise TypeError(f"sparsec takes JAX's BCOO and BCSR, but not its {type(array).__name__}")
    data, indices = _read_dense(array.data), _read_dense(array.indices)
    indptr = _read_dense(array.indptr) if hasattr(array, "indptr") else None
    # JAX counts a negative index from the end of its dimension, and a native tensor takes none.
    if (raw_indices := np.asarray(array.indices)).min(initial=0) < 0:
        sizes = array.shape[array.n_batch + bool(indptr) : array.n_batch + array.n_sparse]
        indices = _read_dense(np.where(raw_indices < 0, raw_indices + np.array(sizes), raw_indices))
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
    """Like `sample`, but weakly typed, as an array that JAX makes from a Python number is."""
    import jax

    def weaken(values: Any) -> Any:
        return jax.numpy.broadcast_to(dense.flat[0].item(), values.shape)

    array = sample(dense, layout)
    if layout is None:
        return weaken(array)
    array.data = weaken(array.data)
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
    is_bcsr = layout.name == "csr"
    format = (layout if is_bcsr else layout._replace(name="coo")).format(rank)
    (positions, *coordinates), values = take_arrays(tensor if format == tensor.format else tensor.to_format(format))
    batch, dense = shape[: layout.batch], shape[rank - layout.dense :]
    indices = coordinates[0] if is_bcsr else np.stack(coordinates, axis=1)
    values = values.reshape(len(indices), *dense)
    # JAX gives every batch as many slots, and marks an unused slot with an index that is out of range.
    if batch:
        rows, end = shape[layout.batch] if is_bcsr else 1, rank - layout.dense
        positions = split_positions(positions, math.prod(batch), rows)
        counts, positions = positions[:, -1].reshape(batch), positions.reshape(*batch, rows + 1)
        out_of_range = shape[end - 1] if is_bcsr else shape[layout.batch : end]
        values, indices = _pad_batches(values, counts, 0), _pad_batches(indices, counts, out_of_range)
    arrays = (values, indices, positions) if is_bcsr else (values, indices)
    return (BCSR if is_bcsr else BCOO)(
        tuple(map(_to_jax, arrays)), shape=shape, indices_sorted=True, unique_indices=True
    )


def _pad_batches(entries: Array, counts: Array, padding: Any) -> Array:
    """Lays out `entries` as one row for each batch, padded to the longest. `counts` has each batch's length."""
    is_entry = np.arange(counts.max(initial=0)) < counts[..., None]
    slots = np.full((*is_entry.shape, *entries.shape[1:]), padding, entries.dtype)
    slots[is_entry] = entries
    return slots
