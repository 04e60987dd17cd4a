"""Traces calls of NumPy's functions and ufuncs, and of PyTorch's in-place methods.

The proxy receives these through the libraries' override protocols, and has already unwrapped each array to a
`Variable`. This module finds the operation's name in `meanings` and deals with `out=`, so that `dispatch` sees only
operations that change nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import dispatch, elementwise, updates
from .dispatch import Spelling
from .errors import TraceError, UnknownArguments, unsupported
from .meanings.numpy import REDUCTIONS
from .meanings.torch import Torch
from .probe import Outcome, probe
from .variable import Variable, value_of

_UFUNC_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "minimum": "min",
    "maximum": "max",
    "logical_or": "any",
    "logical_and": "all",
}

_SAME_NAMES = "astype clip copy dot einsum expand_dims imag outer real round swapaxes take tensordot transpose where"
_SAME_NAMES += " argmax argmin count_nonzero cumsum"

# For each supported NumPy function, the name of its method in `meanings`.
_FUNCTIONS: dict[Any, str] = {
    **{getattr(np, name): name for name in [*REDUCTIONS, *_SAME_NAMES.split()]},
    np.amin: "min",
    np.amax: "max",
    np.around: "round",
    np.matrix_transpose: "mT",
}

# Functions that change their first argument. If that is not `inout`, the error says so, supported or not.
_MUTATORS = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}


def with_out(title: str, kwargs: Mapping[str, Any], compute: Callable[[Mapping[str, Any]], Any]) -> Any:
    """Calls `compute` with the keywords other than `out`, and stores the result in the `out=` array if there is one."""
    if (target := kwargs.get("out")) is None:
        return compute(kwargs)
    if not isinstance(target, Variable):
        raise unsupported(f"{title} with this `out=`")
    updates.require_permission(target)
    result = compute({name: arg for name, arg in kwargs.items() if name != "out"})
    if not isinstance(result, Variable):
        raise unsupported(f"{title} with `out=`")
    updates.store(target, result, "`out=`")
    return target


def numpy_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    title = f"`{ufunc.__name__}{'' if method == '__call__' else f'.{method}'}`"
    if method == "at":
        return _ufunc_at(ufunc, title, *args)
    if method == "reduce" and ufunc.__name__ in _UFUNC_REDUCTIONS:
        spelling, kwargs = Spelling(title, ufunc.reduce, _UFUNC_REDUCTIONS[ufunc.__name__]), {"axis": 0, **kwargs}
    elif method == "accumulate" and ufunc is np.add:
        spelling, kwargs = Spelling(title, ufunc.accumulate, "cumsum"), {"axis": 0, **kwargs}
    elif method == "__call__":
        spelling = Spelling(title, ufunc, "ufunc", (ufunc,))
    else:
        raise unsupported(title)
    return with_out(title, kwargs, lambda other_kwargs: dispatch.trace_numpy_function(spelling, args, other_kwargs))


def _ufunc_at(ufunc: np.ufunc, title: str, target: Variable, key: Sequence[Any], terms: Any = None) -> None:
    """Traces `at` of `np.add`, `np.subtract`, `np.minimum` or `np.maximum`."""
    updates.require_permission(target)
    if ufunc not in (np.add, np.subtract, np.minimum, np.maximum):
        raise unsupported(f"{title}; it has `at` of `add`, `subtract`, `minimum` and `maximum`")
    value = value_of(terms)
    if ufunc is np.subtract:
        dtype = np.result_type(value.dtype, target.last_value.dtype) if not value.is_weak else value.dtype
        ufunc, value = np.add, elementwise.ufunc(target.program, np.negative, [value], dtype)
    # Refuse a PyTorch tensor. The update would go through its NumPy view, and autograd would not see the write.
    if not isinstance(target.sample(), np.ndarray) and not target.kind.layout and not target.kind.is_scalar:
        raise unsupported(f"{title} on this array; PyTorch has `index_add_` and `scatter_reduce_`")
    updates.combine_at(target, key, ufunc.__name__[:3], value, title, ufunc.at)


def is_listed(function: Any) -> bool:
    return function in _FUNCTIONS or function in _MUTATORS


def numpy_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    title = f"`{function.__module__}.{function.__name__}`"
    if function is np.copyto and len(args) == 2 and not kwargs:
        return updates.set_item(args[0], [...], args[1])
    if function in _MUTATORS and args and isinstance(args[0], Variable):
        updates.require_permission(args[0])
    if function not in _FUNCTIONS:
        raise unsupported(title)
    if function is np.clip:
        kwargs = {name.removeprefix("a_") if name != "a" else name: arg for name, arg in kwargs.items()}

    def clip(a: Any, min: Any = None, max: Any = None, **other_kwargs: Any) -> Any:
        return np.clip(a, min, max, **other_kwargs)

    spelling = Spelling(
        title, clip if function is np.clip else function, _FUNCTIONS[function], (), function is not np.take
    )
    return with_out(title, kwargs, lambda other_kwargs: dispatch.trace_numpy_function(spelling, args, other_kwargs))


def torch_in_place(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Variable:
    """Traces one of PyTorch's in-place methods, whose `name` ends in an underscore."""
    target, title = args[0], f"`.{name}`"

    def plain(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(tensor, name)(*args, **kwargs)

    updates.require_permission(target)
    if name in ("zero_", "fill_", "copy_") and not kwargs and len(args) == 1 + (name != "zero_"):
        updates.set_item(target, [...], 0 if name == "zero_" else args[1])
    elif name == "index_add_":
        _index_add(*args, **kwargs)
    elif name[:-1] in Torch.METHODS and name not in ("t_", "transpose_", "swapaxes_", "unsqueeze_"):
        updates.in_place(plain, lambda: dispatch.trace_attribute(name[:-1], True, args, kwargs), title, args, kwargs)
    else:
        raise unsupported(title, UnknownArguments)
    return target


def _index_add(target: Variable, dim: int, index: Variable, source: Variable, *, alpha: Any = 1) -> None:
    def plain(tensor: Any, index: Any, source: Any) -> Any:
        return tensor.index_add_(dim, index, source)

    if not isinstance(
        outcome := probe(plain, [target, index, source], {}, lambda variable: variable.sample(0)), Outcome
    ):
        raise outcome
    if index.last_value.ndim != 1 or not target.last_value.ndim:
        raise TraceError("`index_add_` needs a vector of indices, and a tensor with dimensions")
    axis = dim % target.last_value.ndim
    terms = Torch(target.program, outcome, lambda: None).scale(
        source.value, alpha.value if isinstance(alpha, Variable) else alpha
    )

    def replay(tensor: Any, key: Sequence[Any], terms: Any) -> None:
        # The kernel counts a negative index from the end, but `index_add_` accepts none, so wrap the indices.
        tensor.index_add_(axis, key[-1] % max(tensor.shape[axis], 1), terms)

    updates.combine_at(target, [*[slice(None)] * axis, index], "add", terms, "`index_add_`", replay)
