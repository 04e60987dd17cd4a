"""Converts NumPy's arrays to native tensors and back.

On the host, the native module exchanges only NumPy arrays, so the other libraries' modules build on the helpers here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .gpu import Native, on_host
from .layout import format_of

Array = NDArray[Any]
# The positions and the coordinates of one level. Each is `None` if the level does not store it.
Level = tuple[Array | None, Array | None]

DENSE: Level = (None, None)


def to_row_major(array: Any) -> Array:
    """`array` in row-major order, aligned, and with this machine's byte order. It is copied only if it has to be."""
    array = np.asarray(array)
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def from_levels(
    shape: Sequence[int], format: str, levels: Sequence[Level], values: Any, copies_indices: bool
) -> _native.Tensor:
    arrays = [
        (None if starts is None else to_row_major(starts), None if ids is None else to_row_major(ids))
        for starts, ids in levels
    ]
    return _native.Tensor.from_levels(shape, format, arrays, to_row_major(values), copies_indices)


def coo_levels(coordinates: Sequence[Any]) -> list[Level]:
    """The levels of a `coo` tensor, given its array of coordinates for each dimension."""
    first, *others = coordinates
    return [(np.array([0, len(first)]), first), *((None, array) for array in others)]


def read(array: Any, copies_indices: bool = False) -> _native.Tensor:
    if type(array) is not np.ndarray and isinstance(array, np.ndarray):
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError("sparsec would lose the mask of a masked array; pass `array.filled(0)`")
        if type(array).__array_ufunc__ is not np.ndarray.__array_ufunc__:
            raise TypeError(f"sparsec would lose the arithmetic of {type(array).__name__}; pass `np.asarray(array)`")
    array = np.asarray(array)
    if not array.flags.c_contiguous:
        # A transposed array needs no copy: it is dense, with its levels in another order.
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        if (stored := array.transpose(order)).flags.c_contiguous:
            format = format_of(array.ndim, (f"d{axis} : dense" for axis in order))
            return from_levels(array.shape, format, [DENSE] * array.ndim, stored, copies_indices)
    return _native.Tensor.dense(to_row_major(array))


def to_array(tensor: Native) -> Array:
    """Moves `tensor` into a dense array."""
    shape, tensor = tensor.shape, on_host(tensor)
    return (tensor if tensor.format == "dense" else tensor.to_format("dense")).take()[1].reshape(shape)


def write(tensor: Native) -> Any:
    array = to_array(tensor)
    return array if array.ndim else array[()]


def write_matrix(tensor: Native) -> Any:
    array = write(tensor)
    return array.view(np.matrix) if array.ndim == 2 else array


def memory(array: Any) -> list[Array]:
    return [array] if isinstance(array, np.ndarray) else []


def split_positions(positions: Array, batches: int, rows: int) -> Array:
    """Splits a level's `positions` into one row for each batch, with each row rebased to start at 0."""
    per_batch = positions[np.arange(batches)[:, None] * rows + np.arange(rows + 1)]
    return per_batch - per_batch[:, :1]


def take_arrays(tensor: _native.Tensor, min_bits: int = 32) -> tuple[list[Array], Array]:
    """Moves the index arrays, in level order, and the values out of `tensor`.

    The libraries want one signed type for all index arrays. It is `int32` or `int64`, and has at least `min_bits` bits.
    """
    extent = sum(tensor.shape)
    levels, values = tensor.take()
    arrays = [array for level in levels for array in level if array is not None]
    is_wide = min_bits == 64 or max(extent, len(values)) >= 2**31 or all(array.itemsize == 8 for array in arrays)
    dtype = np.dtype(np.int64 if is_wide else np.int32)
    return [array.view(dtype) if array.itemsize == dtype.itemsize else array.astype(dtype) for array in arrays], values


def whole_blocks(tensor: Native) -> tuple[int, int] | None:
    """The block shape of a `bsr` matrix. `None` for any other tensor, or if the blocks do not divide the shape."""
    if not tensor.format.startswith("bsr") or len(tensor.shape) != 2:
        return None
    (rows, columns), (height, width) = tensor.shape, tensor.block_shape
    return None if rows % height or columns % width else (height, width)
