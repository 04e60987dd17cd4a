"""Runs an operator, a method or a subscript of a `Tensor` as a jitted function of one operation."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._jit import jit
from ._libraries import library_of
from ._tensor import Tensor, kind_of
from ._tracing import is_traced
from ._tracing.attributes import library_has
from ._tracing.spellings.lifting import variables_of
from ._tracing.traced import make_proxy

# A number scales a sparse array whatever its value, so these need no new kernel for each number.
_SCALINGS = ("__mul__", "__truediv__")


class _Operand:
    """Marks the place of an array in a description of arguments."""


def _describe(arg: Any, operands: list[Any], are_numbers_operands: bool) -> Any:
    """A hashable description of `arg`. Its arrays are moved to `operands`."""
    cls: Any = type(arg)
    if cls in (tuple, slice):
        parts = arg if cls is tuple else (arg.start, arg.stop, arg.step)
        return cls, *(_describe(part, operands, False) for part in parts)
    is_a_number = issubclass(cls, int | float | complex | np.generic)
    if is_traced(arg) or cls is Tensor or library_of(cls) and (are_numbers_operands or not is_a_number):
        operands.append(arg)
        return _Operand
    return arg


def _rebuild(described: Any, operands: Any) -> Any:
    if type(described) is not tuple:
        return next(operands) if described is _Operand else described
    parts = [_rebuild(part, operands) for part in described[1:]]
    return tuple(parts) if described[0] is tuple else slice(*parts)


def _operation(name: str, keywords: tuple[str, ...] | None, described: Any, *operand: Any) -> Any:
    args = _rebuild(described, iter(operand))
    if name.startswith("__"):
        return getattr(operator, name)(*args)
    if name == "adjoint":
        return args[0].conj().T @ args[1] if np.iscomplexobj(args[0]) else args[0].T @ args[1]
    found, count = getattr(args[0], name), len(args) - len(keywords or ())
    return found if keywords is None else found(*args[1:count], **dict(zip(keywords, args[count:])))


_jitted = jit(_operation, static=("name", "keywords", "described"))


def run(name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
    """Applies the operator or the method `name`, or if `kwargs` is `None`, reads the property."""
    operands: list[Any] = []
    described = (tuple, *(_describe(arg, operands, name in _SCALINGS) for arg in (*args, *(kwargs or {}).values())))
    if any(map(is_traced, operands)):
        operands = list(map(make_proxy, variables_of(*operands)))
    return _jitted(name, None if kwargs is None else tuple(kwargs), described, *operands)


def attribute(tensor: Tensor, name: str) -> Any:
    """The method or the property `name` that a traced value would have for `tensor`."""
    match library_has(kind_of(tensor, tensor._native), tensor.dtype, tensor.shape, name):
        case "method":
            return lambda *args, **kwargs: run(name, (tensor, *args), kwargs)
        case "property":
            return run(name, [tensor], None)
    raise AttributeError(f"'Tensor' object has no attribute {name!r}")
