"""Converts CuPy's dense arrays, and those of `cupyx.scipy.sparse`, to native tensors and back, without copying them.

The parameter `family` is "array" or "matrix", as in `csr_array` and `csr_matrix`. Only sparse arrays have a `format`.
"""

import sys
from typing import Any

import numpy as np

from .._native import DeviceTensor
from . import scipy
from .gpu import GpuView, Native, Stream, on_gpu, read_sparse
from .layout import Layout

_FORMATS = ("csr", "csc", "coo")


def stream() -> Stream:
    import cupy

    current = cupy.cuda.get_current_stream(0)
    return current.ptr, current


def _capsule(array: Any) -> Any:
    # -1 asks for no ordering of streams. None is needed, since the capsule is passed with CuPy's own stream.
    return array.__dlpack__(stream=-1)


def _parts(array: Any) -> list[Any]:
    """The dense arrays that make up `array`: any index arrays, and then its values."""
    match getattr(array, "format", None):
        case "csr" | "csc":
            return [array.indptr, array.indices, array.data]
        case "coo":
            return [array.row, array.col, array.data]
        case "dia":
            return [array.offsets, array.data]
    return [array]


def _capsules(array: Any) -> list[Any]:
    return [_capsule(part if part.flags.c_contiguous else part.copy(order="C")) for part in _parts(array)]


def _canonical(array: Any) -> Any:
    entries = array.tocoo(copy=True)
    entries.has_canonical_format = False
    entries.sum_duplicates()
    return entries.asformat(array.format)


def read(array: Any, copies_indices: bool) -> DeviceTensor:
    if not hasattr(array, "format"):
        native = DeviceTensor.dense(_capsule(array), stream()) or DeviceTensor.dense(_capsules(array)[0], stream())
        assert native
        return native
    if array.format not in _FORMATS or array.ndim != 2:
        return on_gpu(scipy.read(array.get(), False), stream())
    return read_sparse(
        array.shape,
        array.format,
        stream(),
        capsules=_capsules(array),
        canonical_capsules=lambda: _capsules(_canonical(array)),
        read_on_host=lambda: scipy.read(array.get(), False),
    )


def layout_of(array: Any) -> Layout | None:
    return Layout(array.format) if hasattr(array, "format") else None


def memory(array: Any) -> list[GpuView]:
    return [GpuView(part.data.ptr, part.shape, part.strides, part.itemsize) for part in reversed(_parts(array))]


def class_like(host_class: type) -> type:
    """CuPy's counterpart of one of NumPy's or SciPy's classes, or that class itself if there is none."""
    if issubclass(host_class, np.ndarray | np.generic):
        return sys.modules["cupy"].ndarray
    return getattr(sys.modules.get("cupyx.scipy.sparse"), host_class.__name__, host_class)


def _take(tensor: Native, format: str) -> list[Any]:
    # CuPy's own memory, too, belongs to the stream on which it was allocated.
    return on_gpu(tensor, stream()).take(format, stream(), stays_on_stream=True, needs_wide_indices=False)


def write_dense(tensor: Native) -> Any:
    import cupy

    shape = tensor.shape
    return cupy.from_dlpack(_take(tensor, "dense")[0].reshaped(shape))


def write_sparse(tensor: Native, layout: Layout | None = None, family: str = "array") -> Any:
    """Moves `tensor` into a sparse array. `layout` is ignored, since CuPy has no batched or hybrid arrays."""
    import cupy
    import cupyx.scipy.sparse

    shape = tensor.shape
    format = "coo" if len(shape) != 2 else tensor.format
    if format not in _FORMATS:
        format = "csc" if format == "dcsc" else "csr"
    if tensor.element in ("f16", "bf16"):
        tensor = tensor.to_element("f32")
    *indices, values = map(cupy.from_dlpack, _take(tensor, format))
    # Before version 14, CuPy has only the matrix classes.
    make = getattr(cupyx.scipy.sparse, f"{format}_{family if len(shape) == 2 else 'array'}", None)
    make = make or getattr(cupyx.scipy.sparse, f"{format}_matrix")
    array = make((values, tuple(indices)) if format == "coo" else (values, indices[1], indices[0]), shape=shape)
    # Older versions of CuPy cast every index to `int32`, without a check.
    if any(part.dtype.itemsize < given.dtype.itemsize for part, given in zip(_parts(array), indices)):
        raise OverflowError(f"this CuPy's indices are too narrow for {len(values)} entries in the shape {shape}")
    array.has_canonical_format = True
    return array
