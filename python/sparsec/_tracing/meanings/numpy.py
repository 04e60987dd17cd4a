"""What NumPy's operations compute. The other libraries inherit these meanings, and override those that differ.

`dispatch` calls a method by name with the user's arguments, so the parameters must keep NumPy's names.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._elements import DType
from .. import contraction, elementwise, indexing, ordered, shapes
from ..errors import TraceError
from ..probe import Outcome
from ..program import Program
from ..value import Value, is_half
from ..variable import value_of

REDUCTIONS = frozenset(["sum", "prod", "min", "max", "any", "all", "mean"])

# Keyed by the names that both Python's `operator` module and PyTorch's methods use.
COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}

FLOAT32 = np.dtype(np.float32)


class Numpy:
    """Traces one operation by NumPy's rules. The methods take a `Value` for each array, and constants as they are."""

    METHODS: ClassVar[frozenset[str]] = REDUCTIONS | frozenset(
        ["astype", "clip", "conj", "conjugate", "copy", "dot", "round", "swapaxes", "take", "transpose"]
        + ["argmax", "argmin", "cumsum"]
    )
    PROPERTIES: ClassVar[frozenset[str]] = frozenset(["T", "mT", "real", "imag"])
    # Attributes that do not depend on the shape or the contents, and so can be read from a sample.
    SAMPLE_ATTRIBUTES: ClassVar[frozenset[str]] = frozenset(["itemsize", "device"])
    # The methods that change an array and cannot be compiled.
    MUTATORS: ClassVar[frozenset[str]] = frozenset(["partition", "put", "resize", "sort"])

    def __init__(self, program: Program, outcome: Outcome | None, promote: Callable[[], DType | None]) -> None:
        """`outcome` is what the probe found. If it is `None`, types follow NumPy's rules.

        `promote` gives the type to which the library promotes the operands, which a comparison's result does not
        reveal.
        """
        self.program, self._promote = program, promote
        self.dtype = outcome.dtype if outcome else None
        # This is the real shape only in a decomposition, since a probe uses small samples.
        self.shape = outcome.shape if outcome else ()
        self.is_sparse = bool(outcome and outcome.kind and outcome.kind.layout)

    # Operators and ufuncs

    def operator(self, function: np.ufunc, *operands: Any) -> Value:
        values = list(map(value_of, operands))
        if function is np.power and self.is_sparse:
            return self._power_of_entries(*values)
        return self.ufunc(function, *values)

    def ufunc(self, function: np.ufunc, *operands: Any) -> Value:
        values = list(map(value_of, operands))
        if function is np.matmul:
            return contraction.matmul(self.program, values[0], values[1], self.dtype)
        if not self.is_sparse:
            values = elementwise.with_ordinary_zeros(self.program, function, values)
        dtype = self.compared_as() if elementwise.is_comparison(function) else self.computed_as(function, values)
        return elementwise.ufunc(self.program, function, values, dtype)

    def computed_as(self, function: np.ufunc, values: Sequence[Value]) -> DType | None:
        """The type in which to compute a ufunc other than a comparison, or `None` for NumPy's choice."""
        return self.dtype

    def compared_as(self) -> DType | None:
        """The type in which to compare the operands, or `None` for NumPy's choice."""
        return None

    def _apply(self, function: np.ufunc, *operands: Any, dtype: DType | None = None) -> Value:
        """Applies a ufunc as an intermediate step, whose type need not be that of the final result."""
        return elementwise.ufunc(self.program, function, list(map(value_of, operands)), dtype)

    def _cast(self, a: Value, dtype: DType) -> Value:
        return elementwise.astype(self.program, a, dtype)

    def _power_of_entries(self, base: Value, exponent: Value) -> Value:
        """Raises only the stored entries to a power, as the libraries do when the result is sparse."""
        if exponent.name is None and exponent.fill_value > 0:
            return self.ufunc(np.power, base, exponent)
        if exponent.name is not None:
            message = "a sparse array to the power 0 is dense; name the exponent in `static=`"
            contraction.raise_if_any(self.program, self._apply(np.equal, exponent, 0), ValueError, message)
        power, is_stored = self.ufunc(np.power, base, exponent), elementwise.stored(self.program, base)
        return elementwise.where(self.program, is_stored, power, Value.constant(0), power.dtype)

    def _refuse_zero_divisor(self, function: np.ufunc, operands: Sequence[Any]) -> None:
        """Makes integer division by zero raise. This is for the libraries that, unlike NumPy, do not give 0."""
        if function in (np.floor_divide, np.remainder) and self.dtype is not None and self.dtype.kind in "biu":
            message = "an integer is divided by zero"
            if (divisor := value_of(operands[1])).name is not None:
                contraction.raise_if_any(self.program, self._apply(np.equal, divisor, 0), ZeroDivisionError, message)
            elif not divisor.fill_value:
                raise ZeroDivisionError(message)

    # Element by element

    def astype(self, a: Value, dtype: Any, *, copy: bool = True) -> Value:
        return self._cast(a, np.dtype(dtype) if self.dtype is None else self.dtype)

    def copy(self, a: Value) -> Value:
        return self._cast(a, a.dtype)

    def real(self, a: Value) -> Value:
        return self._cast(a, np.zeros(0, a.dtype).real.dtype)

    def imag(self, a: Value) -> Value:
        return elementwise.imaginary(self.program, a)

    def conj(self, a: Value) -> Value:
        return self._apply(np.conjugate, a) if a.dtype.kind == "c" else self.copy(a)

    conjugate = conj

    def round(self, a: Value, decimals: int = 0) -> Value:
        if (decimals := operator.index(decimals)) >= 0 and a.dtype.kind in "biu":
            return self.copy(a)
        scale, (scale_up, scale_back) = 10.0 ** abs(decimals), (np.multiply, np.divide)[:: 1 if decimals > 0 else -1]
        if not decimals:
            return self._apply(np.rint, a)
        return self._cast(
            self._apply(scale_back, self._apply(np.rint, self._apply(scale_up, a, scale)), scale), a.dtype
        )

    def clip(self, a: Value, min: Any = None, max: Any = None) -> Value:
        result, least, greatest = self.copy(a), -math.inf, math.inf
        if a.dtype.kind in "iu":
            least, greatest = np.iinfo(a.dtype).min, np.iinfo(a.dtype).max
        # NumPy ignores a bound that is a Python integer outside the range of the dtype.
        if min is not None and not (type(min) is int and min < least):
            result = self._apply(np.maximum, result, min, dtype=self.dtype)
        if max is not None and not (type(max) is int and max > greatest):
            result = self._apply(np.minimum, result, max, dtype=self.dtype)
        return result

    def where(self, condition: Any, *choices: Any) -> Value:
        if len(choices) != 2:
            raise ValueError("`np.where` takes both its choices, or neither")
        then, otherwise = map(value_of, choices)
        return elementwise.where(self.program, value_of(condition), then, otherwise, self.dtype)

    def stored(self, a: Value) -> Value:
        return elementwise.stored(self.program, a)

    def toarray(self, a: Value) -> Value:
        return elementwise.densify(self.program, a)

    # Views and gathers

    def transpose(self, a: Value, *order: Any, axes: Any = None) -> Value:
        requested = axes if not order else order[0] if len(order) == 1 else order
        order = normalize_axis_tuple(range(a.ndim)[::-1] if requested is None else requested, a.ndim)
        if len(order) != a.ndim:
            raise ValueError(f"the axes {order} do not match an array of {a.ndim} dimensions")
        return a.view(order)

    def swapaxes(self, a: Value, axis1: int, axis2: int) -> Value:
        first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
        return a.view([{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])

    def T(self, a: Value) -> Value:
        return a.view(range(a.ndim)[::-1])

    def mT(self, a: Value) -> Value:
        return Numpy.swapaxes(self, a, -2, -1)

    def expand_dims(self, a: Value, axis: Any) -> Value:
        rank = a.ndim + np.size(axis)
        added, old = normalize_axis_tuple(axis, rank), iter(range(a.ndim))
        return a.view([None if new_axis in added else next(old) for new_axis in range(rank)])

    def select(self, a: Value, key: Sequence[Any]) -> indexing.Selection:
        return indexing.select(self.program, a, key)

    def getitem(self, a: Value, *key: Any) -> Value:
        return indexing.read(self.program, self.select(a, key))

    def take(self, a: Value, indices: Value, axis: int | None = None, *, mode: str = "raise") -> Value:
        if axis is None and a.ndim != 1:
            a = shapes.flatten(self.program, a)
        axis = normalize_axis_index(0 if axis is None else axis, a.ndim)
        if mode == "clip":
            indices = self._clamp(indices, self._size(a, axis))
        elif mode == "wrap":
            indices = self._apply(np.remainder, self._widen(indices), self._size(a, axis))
        elif mode != "raise":
            raise ValueError(f"the mode of `take` must be 'raise', 'clip' or 'wrap', not {mode!r}")
        return indexing.read(self.program, indexing.select(self.program, a, [*[slice(None)] * axis, indices]))

    def _size(self, a: Value, axis: int) -> Value:
        return self.program.count([a.sizes[axis]])

    def _widen(self, indices: Value) -> Value:
        return self._cast(indices, np.dtype(np.int64)) if indices.dtype.kind in "iu" else indices

    def _clamp(self, indices: Value, size: Value) -> Value:
        last = self._apply(np.subtract, size, 1)
        return self._apply(np.minimum, self._apply(np.maximum, self._widen(indices), 0), last)

    # Products

    def dot(self, a: Any, b: Any) -> Value:
        left, right = value_of(a), value_of(b)
        return self.tensordot(left, right, ([-1], [max(right.ndim - 2, 0)]) if left.ndim and right.ndim else 0)

    def tensordot(self, a: Any, b: Any, axes: Any = 2) -> Value:
        return contraction.tensordot(self.program, value_of(a), value_of(b), axes, self.dtype)

    def outer(self, a: Any, b: Any) -> Value:
        left, right = (shapes.flatten(self.program, value_of(operand)) for operand in (a, b))
        return self.tensordot(left, right, 0)

    def einsum(self, subscripts: Any, *operands: Any, optimize: Any = False) -> Value:
        if not isinstance(subscripts, str):
            raise TraceError("`np.einsum` needs its subscripts as a string")
        return contraction.einsum(self.program, subscripts, list(map(value_of, operands)), self.dtype)

    # Reductions

    def reduce(self, name: str, a: Value, axis: Any, dtype: Any, keepdims: bool) -> Value:
        dtype = dtype if self.dtype is None else self.dtype
        if name != "mean":
            return contraction.reduce(self.program, name, a, axis, dtype, keepdims)
        dtype = np.dtype(dtype if dtype is not None else np.float64 if a.dtype.kind in "biu" else a.dtype)
        # Sum half precision in `float32`, since the total and the count may exceed the largest `float16`.
        total = contraction.reduce(self.program, "sum", a, axis, FLOAT32 if is_half(dtype) else dtype, keepdims)
        count = self.program.count([a.sizes[reduced_axis] for reduced_axis in contraction.reduced_axes(a, axis)])
        if total.is_sparse:
            # The mean of no elements is NaN everywhere, and so another trace.
            self.program.reads_a_shape = True
            if not math.prod(a.shape[reduced_axis] for reduced_axis in contraction.reduced_axes(a, axis)):
                return self._cast(self._apply(np.add, total, math.nan), dtype)
        return self._cast(self._apply(np.divide, total.with_empty_reductions(), count), dtype)

    def sum(self, a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
        return self.reduce("sum", a, axis, dtype, keepdims)

    def prod(self, a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
        return self.reduce("prod", a, axis, dtype, keepdims)

    def mean(self, a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
        return self.reduce("mean", a, axis, dtype, keepdims)

    def min(self, a: Value, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.reduce("min", a, axis, None, keepdims)

    def max(self, a: Value, axis: Any = None, *, keepdims: bool = False) -> Any:
        return self.reduce("max", a, axis, None, keepdims)

    def any(self, a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
        return self.reduce("any", a, axis, None, keepdims)

    def all(self, a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
        return self.reduce("all", a, axis, None, keepdims)

    def count_nonzero(self, a: Value, axis: Any = None, *, keepdims: bool = False) -> Value:
        is_nonzero = self._apply(np.not_equal, a, False)
        return contraction.reduce(self.program, "sum", is_nonzero, axis, np.int64, keepdims)

    def argmax(self, a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
        return ordered.position_of(self.program, "max", a, axis, keepdims)

    def argmin(self, a: Value, axis: int | None = None, *, keepdims: bool = False) -> Value:
        return ordered.position_of(self.program, "min", a, axis, keepdims)

    def cumsum(self, a: Value, axis: int | None = None, dtype: Any = None) -> Value:
        dtype = dtype if self.dtype is None else self.dtype
        return ordered.cumsum(self.program, a, axis, contraction.total_type(a) if dtype is None else np.dtype(dtype))


class Matrix(Numpy):
    """`np.matrix`. Its results are always two-dimensional, which `probe` discovers without help from this class."""

    PROPERTIES = Numpy.PROPERTIES | {"A"}

    A = Numpy.copy
