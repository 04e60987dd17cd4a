"""Converts JAX's dense arrays, and its sparse `BCOO` and `BCSR`, to native tensors and back.

The sparse classes are recognised by their attributes, so that `jax.experimental.sparse` need not be imported: both have
`nse`, the number of stored entries, and only `BCSR` has `indptr`.

JAX does not show its streams. So on the GPU, DLPack orders each array with the default stream, where the work then goes.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _native
from .._elements import DTYPES
from .._native import DeviceTensor
from . import numpy
from .gpu import Native, on_gpu, on_host, read_sparse
from .layout import Layout
from .numpy import Array, split_positions, take_arrays, to_row_major

# DLPack's numbers for an NVIDIA GPU, and for its default stream.
_CUDA, _DEFAULT_STREAM = 2, 1


def _read_dense(array: Any) -> _native.Tensor:
    import jax

    if isinstance(array, jax.core.Tracer):
        raise TypeError("a sparsec kernel cannot run inside `jax.jit`, `jax.grad` or `jax.vmap`; call it outside")
    return _native.Tensor.dense(to_row_major(array))


def _is_on_one_gpu(array: Any) -> bool:
    import jax

    try:
        return not isinstance(array, jax.core.Tracer) and array.__dlpack_device__()[0] == _CUDA
    except BufferError:
        return False


def _capsule(array: Any) -> Any:
    return array.__dlpack__(stream=_DEFAULT_STREAM)


def _capsules(array: Any) -> list[Any]:
    is_bcsr = hasattr(array, "indptr")
    indices = [array.indptr, array.indices] if is_bcsr else [array.indices[:, axis] for axis in range(array.n_sparse)]
    return list(map(_capsule, [*indices, array.data]))


def read(array: Any, copies_indices: bool) -> Native:
    if not hasattr(array, "nse"):
        if not _is_on_one_gpu(array):
            return _read_dense(array)
        return DeviceTensor.dense(_capsule(array), None) or on_gpu(_read_dense(array), None)
    if not hasattr(array, "n_batch"):
        raise TypeError(f"sparsec takes JAX's BCOO and BCSR, but not its {type(array).__name__}")
    if not _is_on_one_gpu(array.data):
        return _read_on_host(array)
    # A batch has padding and broadcasts, which are dealt with on the host. Reading the values checks which GPU has them.
    if array.n_batch or (layout := layout_of(array)) is None:
        read(array.data, False)
        return on_gpu(_read_on_host(array), None)
    return read_sparse(
        array.shape,
        layout.format(array.ndim),
        None,
        capsules=_capsules(array),
        canonical_capsules=lambda: _capsules(array.sum_duplicates(remove_zeros=False)),
        read_on_host=lambda: _read_on_host(array),
    )


def _read_on_host(array: Any) -> _native.Tensor:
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


def _can_stay_on_gpu(tensor: DeviceTensor) -> bool:
    """Whether JAX can take the tensor's arrays as they are. It may have to narrow them, which the host checks."""
    import jax

    dtype = DTYPES[tensor.element]
    has_narrow_indices = tensor.is_dense or max(*tensor.shape, tensor.bytes) < 2**31
    return jax.dtypes.canonicalize_dtype(dtype) == dtype and (has_narrow_indices or settings())


def _take(tensor: DeviceTensor, format: str, value_shape: Sequence[int] | None, dense: Sequence[int] = ()) -> list[Any]:
    """Moves the tensor's arrays into JAX's. With no `value_shape`, the values have a row of shape `dense` for each entry."""
    import jax

    *indices, values = tensor.take(format, None, stays_on_stream=False, needs_wide_indices=False)
    values = values.reshaped((len(indices[-1]), *dense) if value_shape is None else value_shape)
    return [jax.dlpack.from_dlpack(array) for array in (*indices, values)]


def write_dense(tensor: Native) -> Any:
    if isinstance(tensor, DeviceTensor) and _can_stay_on_gpu(tensor):
        return _take(tensor, "dense", tensor.shape)[0]
    return _to_jax(numpy.to_array(tensor))


def write_sparse(tensor: Native, layout: Layout | None = None) -> Any:
    import jax
    from jax.experimental.sparse import BCOO, BCSR

    shape, rank = tensor.shape, len(tensor.shape)
    layout = layout or Layout("csr" if tensor.format == "csr" and rank == 2 else "coo")
    is_bcsr = layout.name == "csr"
    format = (layout if is_bcsr else layout._replace(name="coo")).format(rank)
    make = partial(BCSR if is_bcsr else BCOO, shape=shape, indices_sorted=True, unique_indices=True)
    if isinstance(tensor, DeviceTensor) and _can_stay_on_gpu(tensor) and not layout.batch:
        *keys, data = _take(tensor, format, None, shape[rank - layout.dense :])
        return make((data, keys[1], keys[0]) if is_bcsr else (data, jax.numpy.stack(keys, axis=1)))
    tensor = on_host(tensor)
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
    return make(tuple(map(_to_jax, arrays)))


def _pad_batches(entries: Array, counts: Array, padding: Any) -> Array:
    """Lays out `entries` as one row for each batch, padded to the longest. `counts` has each batch's length."""
    is_entry = np.arange(counts.max(initial=0)) < counts[..., None]
    slots = np.full((*is_entry.shape, *entries.shape[1:]), padding, entries.dtype)
    slots[is_entry] = entries
    return slots
