"""Converts `COO` and `GCXS` of pydata/sparse to native tensors and back. A fill value is an `implicitVal`."""

import importlib
import re
from typing import Any

import numpy as np

from .. import _native
from .gpu import Native, on_host
from .layout import Layout
from .numpy import DENSE, Array, coo_levels, from_levels, take_arrays, to_array


def _module() -> Any:
    return importlib.import_module("sparse")


def with_fill_value(format: str, fill_value: Any) -> str:
    if fill_value is None or fill_value == 0:
        return format
    if np.imag(fill_value) or np.isnan(fill_value):
        raise ValueError(f"sparsec takes no fill value of {fill_value}; pass `array.todense()`")
    number = np.real(fill_value).item()
    return f"{{ map = {format}, implicitVal = {int(number) if type(number) is bool else number} }}"


def read(array: Any, copies_indices: bool) -> _native.Tensor:
    if not array.ndim:
        return _native.Tensor.dense(np.asarray(array.todense()))
    if hasattr(array, "indptr") and array.ndim == 2:
        name, levels = "csc" if array.compressed_axes[0] else "csr", [DENSE, (array.indptr, array.indices)]
    else:
        array = array.asformat("coo")
        name, levels = "coo", coo_levels(list(array.coords))
    return from_levels(array.shape, with_fill_value(name, array.fill_value), levels, array.data, copies_indices)


def layout_of(array: Any) -> Layout:
    """Every `GCXS` counts as "csr"."""
    return Layout("csr" if hasattr(array, "indptr") else "coo")


def sample(dense: Array, layout: Layout | None) -> Any:
    return _as_layout(_coo(np.zeros((dense.ndim, 0), np.intp), dense.ravel()[:0], dense.shape, None), layout)


def memory(array: Any) -> list[Array]:
    parts = (getattr(array, name, None) for name in ("data", "coords", "indices", "indptr"))
    return [part for part in parts if isinstance(part, np.ndarray)]


def _coo(coordinates: Array, values: Array, shape: tuple[int, ...], fill_value: Any) -> Any:
    return _module().COO(coordinates, values, shape, has_duplicates=False, sorted=True, fill_value=fill_value)


def _as_layout(array: Any, layout: Layout | None) -> Any:
    return array.asformat("gcxs") if layout and layout.name == "csr" and array.ndim else array


def write_dense(tensor: Native) -> Any:
    """A reduction of all the elements is a `COO` with no dimensions."""
    array = to_array(tensor)
    return array if array.ndim else _module().COO.from_numpy(array)


def write_sparse(tensor: Native, layout: Layout | None = None) -> Any:
    tensor, shape = on_host(tensor), tensor.shape
    written = re.search(r"implicitVal = ([^ ,}]+)", tensor.format)
    number = written and {"true": "1", "false": "0"}.get(written[1], written[1])
    fill_value = np.asarray(int(number) if number.lstrip("-").isdigit() else float(number))[()] if number else None
    name = "csr" if layout and layout.name == "csr" and len(shape) == 2 else "coo"
    (positions, *coordinates), values = take_arrays(tensor.to_format(with_fill_value(name, fill_value)), 64)
    fill_value = values.dtype.type(fill_value or 0)
    if name == "csr":
        return _module().GCXS((values, coordinates[0], positions), shape, (0,), fill_value=fill_value)
    return _as_layout(_coo(np.stack(coordinates), values, shape, fill_value), layout)
