"""pydata/sparse follows NumPy, except that its reductions stay sparse, and so have a fill value."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .. import contraction
from ..value import Value
from .numpy import Numpy


class Pydata(Numpy):
    SAMPLE_ATTRIBUTES = frozenset(["device", "format"])
    MUTATORS = frozenset(["resize"])

    def reduce(self, name: str, a: Value, axis: Any, dtype: Any, keepdims: bool) -> Value:
        result = super().reduce(name, a, axis, dtype, keepdims)
        if a.fill_value is None or not result.ndim:
            return result
        fill_value = result.dtype.type(a.fill_value)
        if name in ("sum", "prod") and fill_value != 0:
            self.program.reads_a_shape = True
            count = math.prod(a.shape[dim] for dim in contraction.reduced_axes(a, axis))
            fill_value = result.dtype.type(fill_value * count if name == "sum" else fill_value**count)
        return replace(result, fill_value=fill_value if np.isfinite(fill_value) else None)
