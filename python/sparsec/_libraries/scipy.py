"""Converts SciPy's sparse arrays and matrices to native tensors and back.

CSR, CSC, BSR, COO and DIA map to native formats, and any other is read through COO. The parameter `family` is "array"
or "matrix", as in `csr_array` and `csr_matrix`.
"""

from typing import Any

import numpy as np

from .. import _native
from .gpu import Native, on_host
from .layout import Layout
from .numpy import DENSE, Array, coo_levels, from_levels, take_arrays, whole_blocks


def read(array: Any, copies_indices: bool) -> _native.Tensor:
    match array.format:
        case "coo":
            return from_levels(array.shape, "coo", coo_levels(array.coords), array.data, copies_indices)
        case "dia":
            return _read_diagonals(array)
        case "csr" | "csc" | "bsr":
            return _read_compressed(array, copies_indices)
    return read(array.tocoo(), copies_indices)


def _read_compressed(array: Any, copies_indices: bool) -> _native.Tensor:
    positions, coordinates, values = array.indptr, array.indices, array.data
    # SciPy may leave room after the last entry.
    if len(positions) and 0 <= (count := int(positions[-1])) < len(coordinates) == len(values):
        coordinates, values = coordinates[:count], values[:count]
    level = (positions, coordinates)
    if array.format == "bsr":
        format = "bsr<{}, {}>".format(*array.blocksize)
        return from_levels(array.shape, format, [DENSE, level, DENSE, DENSE], values, copies_indices)
    if array.ndim == 1:
        return from_levels(array.shape, "csf", [level], values, copies_indices)
    return from_levels(array.shape, array.format, [DENSE, level], values, copies_indices)


def _read_diagonals(array: Any) -> _native.Tensor:
    (rows, columns), offsets, values = array.shape, np.asarray(array.offsets), np.asarray(array.data)
    if offsets.dtype.kind not in "iu" or values.ndim != 2 or offsets.shape != values.shape[:1]:
        found = f"offsets of {offsets.dtype}{list(offsets.shape)} and data of shape {values.shape}"
        raise ValueError(f"a DIA array needs an integer offset for each row of its data, but has {found}")
    if not (is_inside := (offsets > -rows) & (offsets < columns)).all():
        offsets, values = offsets[is_inside], values[is_inside]
    if values.shape[1] != columns:
        values = np.pad(values[:, :columns], ((0, 0), (0, max(columns - values.shape[1], 0))))
    # Coordinates cannot be negative, so a diagonal's coordinate is its offset plus the number of rows.
    return from_levels(array.shape, "dia", [*coo_levels([offsets.astype(np.int64) + rows]), DENSE], values, False)


def layout_of(array: Any) -> Layout:
    return Layout(array.format)


def sample(dense: Array, layout: Layout | None, family: str = "array") -> Any:
    """A sample that stores an explicit zero everywhere, so that a result shows whether its operation drops zeros."""
    import scipy.sparse

    assert layout
    array = getattr(scipy.sparse, f"{layout.name}_{family}")(np.ones_like(dense))
    for values in memory(array)[:1]:
        values[...] = 0
    return array


def memory(array: Any) -> list[Array]:
    match array.format:
        case "coo":
            return [array.data, *array.coords]
        case "dia":
            return [array.data, array.offsets]
        case "csr" | "csc" | "bsr":
            return [array.data, array.indices, array.indptr]
    return []


def write(tensor: Native, layout: Layout | None = None, family: str = "array") -> Any:
    """Moves `tensor` into a SciPy array. `layout` is ignored, since SciPy has no batched or hybrid arrays."""
    import scipy.sparse

    tensor = on_host(tensor)
    shape, blocks = tensor.shape, whole_blocks(tensor)
    format = "coo" if len(shape) != 2 else "bsr" if blocks else tensor.format
    if format not in ("coo", "csr", "csc", "bsr", "dia"):
        format = "csc" if format == "dcsc" else "csr"
    if not blocks and format != tensor.format:
        tensor = tensor.to_format(format)
    if tensor.element in ("f16", "bf16"):
        tensor = tensor.to_element("f32")
    (positions, *coordinates), values = take_arrays(tensor)
    make = getattr(scipy.sparse, f"{format}_{family if len(shape) == 2 else 'array'}")
    if format == "dia":
        return make((values.reshape(len(coordinates[0]), shape[1]), coordinates[0] - shape[0]), shape=shape)
    if format == "coo":
        array = make((values, tuple(coordinates)), shape=shape)
    else:
        array = make((values.reshape(-1, *blocks or ()), coordinates[0], positions), shape=shape)
    array.has_canonical_format = True
    return array
