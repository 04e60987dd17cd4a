"""Sorts outside values into the categories that decide how they are guarded.

Scalars are compared by value. Arrays and numbers can become hidden arguments. Instances of *watched* classes are
copied, so that the reads from them can be recorded. The code of the standard library and of the array libraries is
assumed not to change; every other module counts as the user's.
"""

import argparse
import collections
import dataclasses
import enum
import functools
import sys
import types
from typing import Any, Generic

import numpy as np

from .._kernel import Compiled
from .._libraries import library_of
from .._tensor import Tensor
from .._tracing.errors import LIBRARIES

# `os` is watched like a user's module, because it holds the environment variables.
_LIBRARIES = LIBRARIES - {"os"}

NUMBERS = (int, float, complex)
_SCALARS = (*NUMBERS, bool, str, bytes, type(None), range, np.dtype, np.generic)

# Subclasses come before their bases.
CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, tuple, set, collections.deque)

# The classes written in C whose instances can be copied completely.
_BUILT_IN_BASES = (*CONTAINERS, types.SimpleNamespace, Generic, object)

# Library classes whose purpose is to hold the user's state, and whose instances are therefore watched.
_STATE_HOLDERS = (
    *CONTAINERS,
    types.SimpleNamespace,
    argparse.Namespace,
    collections.ChainMap,
    collections.UserDict,
    collections.UserList,
    Compiled,
)

BUILT_IN_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)

# CPython's `Py_TPFLAGS_HEAPTYPE` and `Py_TPFLAGS_IMMUTABLETYPE`.
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_scalar(value: Any) -> bool:
    """Whether `value` is immutable and holds no other object, so that it can be compared by value."""
    cls = type(value)
    if cls in _SCALARS:
        return True
    # A NumPy record (`np.void`) is a view of its array, and an instance of a user's subclass can have attributes.
    return (
        issubclass(cls, np.generic | np.dtype) and not issubclass(cls, np.void) and not is_user_module(cls.__module__)
    )


def is_number(value: Any) -> bool:
    return type(value) in NUMBERS or issubclass(type(value), np.number) and is_scalar(value)


def is_array(value: Any) -> bool:
    cls: Any = type(value)
    if issubclass(cls, (*_SCALARS, list)) or is_user_module(cls.__module__):
        return False
    return cls is Tensor or library_of(cls) is not None


def is_same(left: Any, right: Any) -> bool:
    """Whether the two are one object, or scalars that act alike. 1 and 1.0 do not, nor do 0.0 and -0.0."""
    if left is right or type(left) is not type(right) or not is_scalar(left):
        return left is right
    if isinstance(left, np.generic):
        return bool(left.dtype == right.dtype and left.tobytes() == right.tobytes())
    return repr(left) == repr(right) if type(left) in (float, complex) else bool(left == right)


def is_user_module(module: Any) -> bool:
    """Whether the module with this name is the user's, as opposed to a library that is assumed not to change."""
    return not isinstance(module, str) or module.partition(".")[0] not in _LIBRARIES


def _is_written_in_python(cls: type) -> bool:
    is_mutable = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return is_mutable and not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def has_watched_instances(cls: type) -> bool:
    """Whether instances of `cls` may hold the user's state, and can be copied so that reads are recorded."""
    if issubclass(cls, enum.Enum) or library_of(cls) and not issubclass(cls, list):  # type: ignore[arg-type]
        return False
    if not all(base in _BUILT_IN_BASES or _is_written_in_python(base) for base in cls.__mro__):
        return False
    is_torch_module = "torch" in sys.modules and issubclass(cls, sys.modules["torch"].nn.Module)
    return (
        is_user_module(cls.__module__)
        or issubclass(cls, _STATE_HOLDERS)
        or dataclasses.is_dataclass(cls)
        or is_torch_module
    )


def is_watched_class(cls: type) -> bool:
    """Whether the class itself is copied too, so that reads of its members are recorded."""
    return is_user_module(cls.__module__) and has_watched_instances(cls)


# Immutable wrappers of other objects, each with the attributes from which a copy of it is constructed.
WRAPPER_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    types.MappingProxyType: (),
}
