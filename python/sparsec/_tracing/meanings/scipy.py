"""Where SciPy's sparse arrays and matrices differ from NumPy's: they lack many methods, and add a few."""

from typing import Any

import numpy as np

from ..errors import unsupported
from ..value import Value
from ..variable import value_of
from .numpy import Numpy

# The ufuncs that map 0 to 0, and that are therefore methods too.
_OF_ENTRIES = (
    *("sin", "tan", "arcsin", "arctan", "sinh", "tanh", "arcsinh", "arctanh", "rint", "sign", "expm1", "log1p"),
    *("deg2rad", "rad2deg", "floor", "ceil", "trunc", "sqrt"),
)


class Scipy(Numpy):
    METHODS = frozenset(
        {"astype", "conj", "conjugate", "copy", "dot", "max", "mean", "min", "sum", "transpose"}
        | {"maximum", "minimum", "multiply", "power", "toarray", "todense"}
        | {"argmax", "argmin", "getnnz", *_OF_ENTRIES}
    )
    PROPERTIES = frozenset(["T", "real", "imag"])
    SAMPLE_ATTRIBUTES = frozenset(["format"])
    MUTATORS = frozenset(["prune", "resize"])

    todense = Numpy.toarray

    def multiply(self, a: Value, other: Any) -> Value:
        return self.ufunc(np.multiply, a, other)

    def maximum(self, a: Value, other: Any) -> Value:
        return self.ufunc(np.maximum, a, other)

    def minimum(self, a: Value, other: Any) -> Value:
        return self.ufunc(np.minimum, a, other)

    def power(self, a: Value, n: Any) -> Value:
        return self._power_of_entries(a, value_of(n))

    def getnnz(self, a: Value, axis: int | None = None) -> Value:
        return self.count_nonzero(self.stored(a), axis)

    def reduce(self, name: str, a: Value, axis: Any, dtype: Any, keepdims: bool) -> Value:
        # SciPy casts either the terms or the total, depending on the axis and the format. Refuse the casts for which
        # the two differ.
        if dtype is not None and not np.can_cast(a.dtype, dtype, "same_kind"):
            raise unsupported(f"the `{name}` of {a.dtype} as {np.dtype(dtype)}; call `astype` before or after it")
        if name == "mean" and dtype is not None and np.dtype(dtype).kind in "biu":
            raise unsupported(f"a `mean` as {np.dtype(dtype)}; call `astype` after it")
        return super().reduce(name, a, axis, dtype, keepdims)


for _name, _ufunc in ((name, getattr(np, name)) for name in _OF_ENTRIES):
    setattr(Scipy, _name, lambda self, a, *, _ufunc=_ufunc: self.ufunc(_ufunc, a))


class ScipyMatrix(Scipy):
    """`csr_matrix` and the other matrix classes. `probe` discovers that their results are two-dimensional."""
