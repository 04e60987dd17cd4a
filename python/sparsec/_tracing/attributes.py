"""Looks up an attribute of a traced array.

A proxy has the attributes that its library's arrays have, so that `hasattr(a, "toarray")` answers as it would for the
real argument. It also accepts NumPy's methods that the library lacks, but only when the code is written as `a.name`:
`hasattr` and `getattr` do not see those.
"""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from .._elements import DType
from .._libraries import NUMPY, PYDATA, SCIPY, SCIPY_MATRIX, TORCH, ArrayKind, library_of, torch_gpu
from .._libraries.layout import Layout
from .._libraries.torch import torch_dtype
from . import contraction, dispatch, elementwise, functions, registry, updates
from .errors import TraceError, no_contents, unsupported
from .meanings import meanings_for
from .meanings.numpy import Numpy
from .probe import quietly
from .variable import Variable

_NUMPY_ATTRIBUTES = Numpy.METHODS | Numpy.PROPERTIES | {"dtype", "ndim", "shape", "size"}
_CHANGING = {"setdiag", "sum_duplicates", "sort_indices", "prune"}


class Method:
    """A method that takes and returns `Variable`s. The proxy unwraps its arguments and wraps its result."""

    def __init__(self, call: Callable[..., Any], fallback: Callable[..., Any] | None = None) -> None:
        """`fallback` takes and returns proxies. It is called if `call` does not know the arguments."""
        self.call, self.fallback = call, fallback


class Spelled:
    """A method or a property from `spellings`, which takes and returns proxies."""

    def __init__(self, call: Callable[..., Any], is_property: bool = False) -> None:
        self.call, self.is_property = call, is_property


class Unsupported:
    """An attribute that the library has and that cannot be compiled. `hasattr` finds it, and any use of it raises."""

    def __init__(self, refuse: Callable[[], NoReturn]) -> None:
        self._refuse = refuse

    def _use(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._refuse()

    __call__ = __bool__ = __eq__ = __ne__ = __getattr__ = __getitem__ = __len__ = __array__ = __repr__ = _use


@lru_cache(maxsize=256)
def _model(kind: ArrayKind, dtype: DType, shape: tuple[int, ...]) -> Any:
    return quietly(lambda: kind.sample(dtype, shape))


def model_of(variable: Variable) -> Any:
    """A small real array of the variable's kind, on which to look up attributes. It is cached, so do not change it."""
    return _model_for(variable.kind, variable.last_value.dtype, variable.last_value.shape)


def _model_for(kind: ArrayKind, dtype: DType, shape: tuple[int, ...]) -> Any:
    # SciPy has no half precision, but a `Tensor` that behaves as a SciPy array may. So use `float64` for any float.
    is_too_narrow = kind.library in (SCIPY, SCIPY_MATRIX) and dtype.kind in "fV"
    return _model(kind, np.dtype(float) if is_too_narrow else dtype, tuple(1 if size == 1 else 2 for size in shape))


def library_has(kind: ArrayKind, dtype: DType, shape: tuple[int, ...], name: str) -> str | None:
    """Whether a traced array has `name` as a "method" or a "property" that gives an array and changes nothing."""
    meanings, model = meanings_for([kind]), _model_for(kind, dtype, shape)
    if name.startswith("_") or name.endswith("_") or name in _CHANGING or not hasattr(type(model), name):
        return None
    if name in meanings.PROPERTIES:
        return "property"
    is_listed = name in meanings.METHODS or name in registry.METHODS.get(meanings.__name__, ())
    is_decomposed = meanings.__name__ in registry.DECOMPOSERS and callable(getattr(type(model), name))
    return "method" if is_listed or is_decomposed else None


def shape_of(variable: Variable) -> tuple[int, ...]:
    """The variable's shape. Once the function has seen a shape, the trace holds only for these exact shapes."""
    if not variable.last_value.has_known_shape:
        raise TraceError("the shape of a selection by a mask depends on values; count with `mask.sum()`")
    variable.program.reads_a_shape = True
    return variable.last_value.shape


def attribute(variable: Variable, name: str, is_direct_access: Callable[[], bool]) -> Any:
    """The attribute `name` of a traced array.

    `is_direct_access` says whether the user's code is `x.name`, as opposed to a call of `hasattr` or `getattr`.
    """
    model, meanings = model_of(variable), meanings_for([variable.kind])
    is_in_library = hasattr(type(model), name) or name in getattr(model, "__dict__", ())
    if not is_in_library and not name.startswith("_") and name in getattr(variable.source, "__dict__", ()):
        raise TraceError(f"`.{name}` has been set on an array, and sparsec cannot see it; pass it as an argument")
    is_numpys = name in _NUMPY_ATTRIBUTES or name in registry.METHODS["Numpy"]
    if not is_in_library and not (is_numpys and is_direct_access()):
        raise AttributeError(f"{type(model).__name__!r} object has no attribute {name!r}")
    meanings = meanings if is_in_library else Numpy
    if (metadata := _metadata(variable, name, model)) is not None:
        return metadata
    if name in meanings.SAMPLE_ATTRIBUTES:
        return getattr(model, name)
    if name in meanings.PROPERTIES:
        return dispatch.trace_attribute(name, is_in_library, [variable], {})
    library, title = meanings.__name__, f"`.{name}`"
    if spelled := registry.PROPERTIES.get(library, {}).get(name):
        return Spelled(spelled, is_property=True)
    if spelled := registry.METHODS.get(library, {}).get(name):
        return Spelled(partial(registry.call, title, spelled))
    decomposed = _decomposed(library, model, name)
    if name in meanings.METHODS:
        return Method(partial(_call_method, name, is_in_library), decomposed)
    if name == "eliminate_zeros":
        return Method(updates.eliminate_zeros)
    if name == "fill":
        return Method(lambda target, value: updates.set_item(target, [...], value))
    if variable.kind.library is TORCH and name.endswith("_") and not name.startswith("_"):
        return Method(lambda *args, **kwargs: functions.torch_in_place(name, args, kwargs), decomposed)
    if decomposed and name not in ("item", "tolist"):
        return Spelled(decomposed)

    def refuse() -> NoReturn:
        if name in meanings.MUTATORS:
            updates.require_permission(variable)
        if name in ("item", "tolist"):
            raise TraceError(no_contents("become a Python number"))
        raise unsupported(f"`.{name}` of an array")

    # These attributes are usually tested with `is None`, which `Unsupported` cannot intercept, so refuse them now.
    if is_direct_access() or name in ("base", "grad", "grad_fn"):
        refuse()
    return Unsupported(refuse)


def _decomposed(library: str, model: Any, name: str) -> Callable[..., Any] | None:
    """The method `name` as PyTorch or JAX would decompose it, or `None` if it is no method of theirs."""
    if library not in registry.DECOMPOSERS or not callable(getattr(type(model), name, None)):
        return None

    def method(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    method.__name__ = name
    return lambda *args, **kwargs: registry.DECOMPOSERS[library](f"`.{name}`", method, args, kwargs)


def _call_method(name: str, is_in_library: bool, /, *args: Any, **kwargs: Any) -> Any:
    return functions.with_out(
        f"`.{name}`", kwargs, lambda other_kwargs: dispatch.trace_attribute(name, is_in_library, args, other_kwargs)
    )


def _metadata(variable: Variable, name: str, model: Any) -> Any:
    """The attribute `name` if it follows from the dtype, the shape or the pattern, and otherwise `None`."""
    library = variable.kind.library
    match name:
        case "ndim":
            return variable.last_value.ndim
        case "dtype":
            return torch_dtype(variable.last_value.dtype) if library is TORCH else variable.last_value.dtype
        case "shape":
            return type(model.shape)(shape_of(variable)) if library is TORCH else shape_of(variable)
        case "nnz" | "size" if library is SCIPY or library is SCIPY_MATRIX:
            return _count_entries(variable)
        case "fill_value" if library is PYDATA:
            return variable.value.fill_value
        case "_nnz" if library is TORCH and variable.kind.layout in (Layout("csr"), Layout("coo")):
            return Method(_count_entries)
        case "size" if library is TORCH:
            return lambda dim=None: _metadata(variable, "shape", model)[slice(None) if dim is None else dim]
        case "size":
            return math.prod(shape_of(variable))
        case "device" | "is_cuda" | "is_cpu" if variable.program.is_on_gpu:
            return _placement(variable, name)
        case "numel":
            return lambda: math.prod(shape_of(variable))
    return None


def _placement(variable: Variable, name: str) -> Any:
    """The attribute `name`, which says where an array is, in a call on the GPU. The samples are all on the host."""
    if library_of(type(variable.source)):  # type: ignore[arg-type]
        return getattr(variable.source, name)
    if variable.kind.library is TORCH:
        return sys.modules["torch"].device(torch_gpu.DEVICE) if name == "device" else name == "is_cuda"
    return sys.modules["cupy"].cuda.Device(0) if variable.program.has_cupy else None


def _count_entries(variable: Variable) -> Variable:
    """The number of stored entries, as a variable that acts as a Python integer."""
    program, value, kind = variable.program, variable.value, ArrayKind(NUMPY, None, True, True)
    # For an unchanged argument, Python reads `nnz` before each call and passes it in.
    if hasattr(variable.source, "nnz") and not variable.updates:
        return Variable(program, program.derive(operator.attrgetter("nnz"), [value]), kind)
    # SciPy's `nnz` for BSR and DIA includes padding, which the kernel's count might not match.
    is_exact = variable.kind.layout and variable.kind.layout.name not in ("bsr", "dia")
    if not is_exact or not (value.is_sparse or value.has_dropped):
        raise unsupported("the count of this array's entries; count its non-zeros with `(x != 0).sum()`")
    count = contraction.reduce(program, "sum", elementwise.stored(program, value), None, np.int64, False)
    return Variable(program, replace(count, is_weak=True), kind)
