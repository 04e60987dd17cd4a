"""Where SciPy's sparse arrays and matrices differ from NumPy's: they lack many methods, and add a few."""

from typing import Any

import numpy as np

from ..errors import unsupported
from ..value import Value
from ..variable import value_of
from .numpy import Numpy


class Scipy(Numpy):
    METHODS = frozenset(
        {"astype", "conj", "conjugate", "copy", "dot", "max", "mean", "min", "sum", "transpose"}
        | {"maximum", "minimum", "multiply", "power", "toarray", "todense"}
    )
    PROPERTIES = frozenset(["T", "real", "imag"])
    SAMPLE_ATTRIBUTES = frozenset(["format"])
    MUTATORS = frozenset(["prune", "resize", "setdiag", "sort_indices", "sum_duplicates"])

    todense = Numpy.toarray

    def multiply(self, a: Value, other: Any) -> Value:
        return self.ufunc(np.multiply, a, other)

    def maximum(self, a: Value, other: Any) -> Value:
        return self.ufunc(np.maximum, a, other)

    def minimum(self, a: Value, other: Any) -> Value:
        return self.ufunc(np.minimum, a, other)

    def power(self, a: Value, n: Any) -> Value:
        return self._power_of_entries(a, value_of(n))

    def reduce(self, name: str, a: Value, axis: Any, dtype: Any, keepdims: bool) -> Value:
        # SciPy casts either the terms or the total, depending on the axis and the format. Refuse the casts for which
        # the two differ.
        if dtype is not None and not np.can_cast(a.dtype, dtype, "same_kind"):
            raise unsupported(f"the `{name}` of {a.dtype} as {np.dtype(dtype)}; call `astype` before or after it")
        if name == "mean" and dtype is not None and np.dtype(dtype).kind in "biu":
            raise unsupported(f"a `mean` as {np.dtype(dtype)}; call `astype` after it")
        return super().reduce(name, a, axis, dtype, keepdims)


class ScipyMatrix(Scipy):
    """`csr_matrix` and the other matrix classes. `probe` discovers that their results are two-dimensional."""
