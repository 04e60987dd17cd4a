"""What PyTorch's methods compute. A function such as `torch.sum(x)` is traced as the method of the same name.

Most methods are a NumPy ufunc or reduction under another name, and are generated from tables at the end of the module.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._elements import DType
from .. import indexing, ordered
from ..errors import TraceError, UnknownArguments, unsupported
from ..value import Value, is_half
from .numpy import COMPARISONS, FLOAT32, REDUCTIONS, Numpy

_UFUNCS: dict[str, np.ufunc] = {
    "mul": np.multiply,
    "multiply": np.multiply,
    "div": np.divide,
    "true_divide": np.divide,
    "pow": np.power,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "matmul": np.matmul,
    "neg": np.negative,
    **COMPARISONS,
    "minimum": np.minimum,
    "maximum": np.maximum,
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "tanh")},
    **{f"bitwise_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
}

_CONVERSIONS = ["bfloat16", "bool", "double", "float", "half", "int", "long"]


def _of_ufunc(function: np.ufunc) -> Callable[..., Value]:
    if function.nin == 1:
        return lambda self, a: self.operator(function, a)
    return lambda self, a, other: self.operator(function, a, other)


class Torch(Numpy):
    METHODS = frozenset(
        {*REDUCTIONS, *_UFUNCS, *_CONVERSIONS, "add", "sub", "amax", "amin", "clamp", "clip", "clone", "conj", "dot"}
        | {"permute", "round", "swapaxes", "t", "take", "to", "to_dense", "transpose", "unsqueeze"}
    )
    SAMPLE_ATTRIBUTES = frozenset(
        {"dense_dim", "device", "dim", "is_complex", "is_cpu", "is_cuda", "is_floating_point", "is_sparse"}
        | {"is_sparse_csr", "itemsize", "layout", "ndimension", "requires_grad", "sparse_dim"}
        | {"is_meta", "is_mkldnn", "is_mps", "is_nested", "is_quantized", "is_xla", "is_xpu"}
    )
    MUTATORS = frozenset()

    clamp, clone, t, to_dense = Numpy.clip, Numpy.copy, Numpy.T, Numpy.toarray

    def compared_as(self) -> DType | None:
        return self._promote()

    def ufunc(self, function: np.ufunc, *operands: Any) -> Value:
        self._refuse_zero_divisor(function, operands)
        return super().ufunc(function, *operands)

    def computed_as(self, function: np.ufunc, values: Sequence[Value]) -> DType | None:
        # PyTorch multiplies or divides half precision by a scalar in `float32`, so the scalar may exceed the largest
        # `float16`.
        scales = function in (np.multiply, np.divide) and not all(value.ndim for value in values)
        return FLOAT32 if scales and self.dtype is not None and is_half(self.dtype) else self.dtype

    def scale(self, other: Any, alpha: Any) -> Any:
        """`other * alpha`, for the `alpha=` of `add`, `sub` and `index_add_`."""
        return other if type(alpha) is int and alpha == 1 else self.ufunc(np.multiply, other, alpha)

    def add(self, a: Value, other: Any, *, alpha: Any = 1) -> Value:
        return self.ufunc(np.add, a, self.scale(other, alpha))

    def sub(self, a: Value, other: Any, *, alpha: Any = 1) -> Value:
        return self.ufunc(np.subtract, a, self.scale(other, alpha))

    def to(self, a: Value, dtype: Any) -> Value:
        if type(dtype).__name__ != "dtype":
            raise unsupported("`to` with anything but a type", UnknownArguments)
        return self.copy(a)

    def round(self, a: Value, decimals: int = 0) -> Value:
        return super().round(self._cast(a, FLOAT32) if is_half(a.dtype) else a, decimals)

    def transpose(self, a: Value, dim0: int, dim1: int) -> Value:  # type: ignore[override]
        return self.swapaxes(a, dim0, dim1) if a.ndim else a

    def permute(self, a: Value, *order: Any, dims: Any = None) -> Value:
        return super().transpose(a, *order, axes=dims)

    def unsqueeze(self, a: Value, dim: int) -> Value:
        return self.expand_dims(a, dim)

    def select(self, a: Value, key: Sequence[Any]) -> indexing.Selection:
        """PyTorch applies integer subscripts first, so they do not affect where the gathered axes go."""
        arrays = [item for item in key if isinstance(item, Value)]
        if any(array.dtype == np.uint8 for array in arrays):
            raise TraceError("PyTorch takes an index of `uint8` for a mask; convert it with `.long()`")
        selection = super().select(a, key)
        axes = [axis for axis, ids in selection.gathers.items() if ids.ndim]
        if not axes:
            return selection
        # An array with no dimensions counts as an integer.
        result_axes = [
            axis - sum(other_axis < axis for other_axis in selection.gathers if other_axis not in axes) for axis in axes
        ]
        return selection._replace(
            gather_axis=result_axes[0] if result_axes[-1] - result_axes[0] < len(result_axes) else 0
        )

    def take(self, a: Value, index: Value) -> Value:  # type: ignore[override]
        return super().take(a, index)

    def _reduce(self, name: str, a: Value, dim: Any, keepdim: bool, axis: Any, keepdims: bool) -> Value:
        """A reduction. PyTorch accepts NumPy's `axis` and `keepdims` as well as `dim` and `keepdim`."""
        dim = axis if dim is None else dim
        # An empty list means every axis, except to `any` and `all`.
        is_all = not a.ndim or isinstance(dim, tuple | list) and not dim and name not in ("any", "all")
        return self.reduce(name, a, None if is_all else dim, None, keepdim or keepdims)

    def _min_or_max(self, name: str, a: Value, dim: Any, keepdim: bool, axis: Any, keepdims: bool) -> Any:
        """`min` or `max`: of two tensors, of all elements, or along `dim`, which gives the pair `(values, indices)`."""
        if isinstance(dim, Value) and not dim.is_weak:
            return self.ufunc(_UFUNCS[f"{name}imum"], a, dim)
        values = self._reduce(name, a, dim, keepdim, axis, keepdims)
        if dim is None and axis is None:
            return values
        import torch

        along = (axis if dim is None else dim) if a.ndim else None
        positions = ordered.position_of(self.program, name, a, along, keepdim or keepdims)
        return getattr(torch.return_types, name)((values, positions))


def _reduction(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def meaning(
        self: Torch,
        a: Value,
        dim: Any = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Any:
        return method(self, name, a, dim, keepdim, axis, keepdims)

    return meaning


_GENERATED = {
    **{name: _of_ufunc(function) for name, function in _UFUNCS.items()},
    # A conversion is only a copy here, since `dispatch` casts the result to the type that `probe` finds.
    **dict.fromkeys(_CONVERSIONS, Numpy.copy),
    **{name: _reduction(name, Torch._min_or_max if name in ("min", "max") else Torch._reduce) for name in REDUCTIONS},
    **{f"a{name}": _reduction(name, Torch._reduce) for name in ("min", "max")},
}
for _name, _meaning in _GENERATED.items():
    setattr(Torch, _name, _meaning)
