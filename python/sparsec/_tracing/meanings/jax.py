"""Where JAX's arrays, `BCOO` and `BCSR` differ from NumPy's: chiefly, casts saturate and no index is out of range."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..._elements import DType
from .. import elementwise, indexing
from ..value import Value, is_half
from .numpy import FLOAT32, Numpy


class Jax(Numpy):
    METHODS = Numpy.METHODS | {"todense"}
    SAMPLE_ATTRIBUTES = frozenset(["itemsize", "n_batch", "n_dense", "n_sparse", "weak_type"])
    MUTATORS = frozenset()

    todense = Numpy.toarray

    def compared_as(self) -> DType | None:
        return self._promote()

    def ufunc(self, function: np.ufunc, *operands: Any) -> Value:
        self._refuse_zero_divisor(function, operands)
        return super().ufunc(function, *operands)

    def astype(self, a: Value, dtype: Any, *, copy: bool = True) -> Value:
        # JAX saturates a float that is outside the integer type's range, whereas the language would wrap it.
        if self.dtype is not None and self.dtype.kind in "iu" and a.dtype.kind in "fV":
            ends, wide = np.iinfo(self.dtype), np.dtype(np.float64)
            a = self._apply(np.minimum, self._apply(np.maximum, a, ends.min, dtype=wide), ends.max, dtype=wide)
        return super().astype(a, dtype)

    def round(self, a: Value, decimals: int = 0) -> Value:
        return super().round(self._cast(a, FLOAT32) if is_half(a.dtype) else a, decimals)

    def clip(self, a: Value, min: Any = None, max: Any = None) -> Value:
        for bound in (min, max):
            if type(bound) is int and self.dtype is not None:
                self.program.require_range(Value.constant(bound), self.dtype)
        return super().clip(a, min, max)

    def getitem(self, a: Value, *key: Any) -> Value:
        selection = self.select(a, key)
        if not a.is_sparse:
            # For a dense array, JAX clamps an index that is out of range.
            sizes = {axis: self._size(selection.view, axis) for axis in selection.gathers}
            gathers = selection.gathers.items()
            clamped = {axis: self._clamp(self._wrap_negative(ids, sizes[axis]), sizes[axis]) for axis, ids in gathers}
            selection = selection._replace(gathers=clamped)
        return indexing.read(self.program, selection)

    def _wrap_negative(self, indices: Value, size: Value) -> Value:
        """Adds `size` to each negative index."""
        indices = self._widen(indices)
        is_negative, wrapped = self._apply(np.less, indices, 0), self._apply(np.add, indices, size)
        return elementwise.where(self.program, is_negative, wrapped, indices)

    def take(self, a: Value, indices: Value, axis: int | None = None, *, mode: str | None = None) -> Value:
        if mode not in (None, "fill"):
            return super().take(a, indices, axis, mode=str(mode))
        along = normalize_axis_index(0 if axis is None else axis, a.ndim)
        indices = self._wrap_negative(indices, size := self._size(a, along))
        is_inside = self._apply(np.equal, indices, self._clamp(indices, size))
        axes: Sequence[int | None] = [*range(indices.ndim), *[None] * (a.ndim - along - 1)]
        taken = super().take(a, indices, axis, mode="clip")
        return elementwise.where(
            self.program, is_inside.view(axes), taken, Value.constant(out_of_range_value(a.dtype)), a.dtype
        )


def out_of_range_value(dtype: DType) -> Any:
    """The value that JAX's `take` gives for an index that is out of range."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return True if dtype.kind == "b" else math.nan
