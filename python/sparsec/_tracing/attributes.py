"""The attributes of a traced array: those of its library's arrays, and where they are spelled out, NumPy's too."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from .._elements import DType
from .._libraries import NUMPY, SCIPY, SCIPY_MATRIX, TORCH, Kind
from .._libraries.torch import torch_dtype
from . import contraction, dispatch, elementwise, functions, updates
from .errors import TraceError, no_contents, unsupported
from .meanings import meanings_for
from .meanings.numpy import Numpy
from .probe import quietly
from .variable import Variable

_NUMPYS = Numpy.METHODS | Numpy.PROPERTIES | {"dtype", "ndim", "shape", "size"}


class Method:
    """One that takes and gives variables, and so needs its arguments unwrapped."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call


class Unsupported:
    """An attribute that the library has and that cannot be compiled. `hasattr` finds it, and any use of it raises."""

    def __init__(self, refuse: Callable[[], NoReturn]) -> None:
        self._refuse = refuse

    def _use(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse()

    __call__ = __bool__ = __eq__ = __ne__ = __getattr__ = __getitem__ = __len__ = __array__ = __repr__ = _use


@lru_cache(maxsize=256)
def _model(kind: Kind, dtype: DType, shape: tuple[int, ...]) -> Any:
    return quietly(lambda: kind.sample(dtype, shape))


def model_of(variable: Variable) -> Any:
    """A real array to put questions to. It must not be changed."""
    value, kind = variable.outline, variable.kind
    # SciPy has no half precision, but a `Tensor` that follows it may.
    is_too_narrow = kind.library in (SCIPY, SCIPY_MATRIX) and value.dtype.kind in "fV"
    return _model(
        kind, np.dtype(float) if is_too_narrow else value.dtype, tuple(min(size, 2) or 2 for size in value.shape)
    )


def shape_of(variable: Variable) -> tuple[int, ...]:
    variable.program.reads_a_shape = True
    return variable.outline.shape


def attribute(variable: Variable, name: str, is_spelled_out: Callable[[], bool]) -> Any:
    """`is_spelled_out` says whether the function has `x.name`, and not a question such as `hasattr`."""
    model, meanings = model_of(variable), meanings_for([variable.kind])
    is_own = hasattr(type(model), name) or name in getattr(model, "__dict__", ())
    if not is_own and not name.startswith("_") and name in getattr(variable.source, "__dict__", ()):
        raise TraceError(f"`.{name}` has been set on an array, and sparsec cannot see it; pass it as an argument")
    if not is_own and not (name in _NUMPYS and is_spelled_out()):
        raise AttributeError(f"{type(model).__name__!r} object has no attribute {name!r}")
    meanings = meanings if is_own else Numpy
    if (described := _description(variable, name, model)) is not None:
        return described
    if name in meanings.DESCRIPTIONS:
        return getattr(model, name)
    if name in meanings.PROPERTIES:
        return dispatch.of_attribute(name, is_own, [variable], {})
    if name in meanings.METHODS:
        return Method(partial(_method, name, is_own))
    if name == "eliminate_zeros":
        return Method(updates.eliminate_zeros)
    if name == "fill":
        return Method(lambda target, value: updates.set_item(target, [...], value))
    if variable.kind.library is TORCH and name.endswith("_") and not name.startswith("_"):
        return Method(lambda *args, **kwargs: functions.torch_in_place(name, args, kwargs))

    def refuse() -> NoReturn:
        if name in meanings.MUTATORS:
            updates.require_permission(variable)
        if name in ("item", "tolist"):
            raise TraceError(no_contents("become a Python number"))
        raise unsupported(f"`.{name}` of an array")

    # `is None` cannot be caught.
    if is_spelled_out() or name in ("base", "grad", "grad_fn"):
        refuse()
    return Unsupported(refuse)


def _method(name: str, is_own: bool, /, *args: Any, **kwargs: Any) -> Any:
    return functions.with_out(f"`.{name}`", kwargs, lambda rest: dispatch.of_attribute(name, is_own, args, rest))


def _description(variable: Variable, name: str, model: Any) -> Any:
    """What follows from the type, the shape or the pattern. `None` for any other `name`."""
    library = variable.kind.library
    match name:
        case "ndim":
            return variable.outline.ndim
        case "dtype":
            return torch_dtype(variable.outline.dtype) if library is TORCH else variable.outline.dtype
        case "shape":
            return type(model.shape)(shape_of(variable)) if library is TORCH else shape_of(variable)
        case "nnz" | "size" if library is SCIPY or library is SCIPY_MATRIX:
            return _count(variable)
        case "size" if library is TORCH:
            return lambda dim=None: _description(variable, "shape", model)[slice(None) if dim is None else dim]
        case "size":
            return math.prod(shape_of(variable))
        case "numel":
            return lambda: math.prod(shape_of(variable))
    return None


def _count(variable: Variable) -> Variable:
    """The number of stored entries, as a Python integer."""
    program, value, kind = variable.program, variable.value, Kind(NUMPY, None, True, True)
    if hasattr(variable.source, "nnz") and not variable.updates:
        return Variable(program, program.derive(operator.attrgetter("nnz"), [value]), kind)
    # Blocks and diagonals store more than their entries.
    is_exact = variable.kind.layout and variable.kind.layout.name not in ("bsr", "dia")
    if not is_exact or not (value.is_sparse or value.has_dropped):
        raise unsupported("the count of this array's entries; count its non-zeros with `(x != 0).sum()`")
    count = contraction.reduce(program, "sum", elementwise.stored(program, value), None, np.int64, False)
    return Variable(program, replace(count, is_weak=True), kind)
