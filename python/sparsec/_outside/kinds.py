"""Which values a trace looks into. Those of the user's own code it does, and those of libraries and of C code it does not."""

import argparse
import array
import collections
import contextvars
import dataclasses
import enum
import functools
import sys
import threading
import types
import weakref
from typing import Any, Generic

import numpy as np

from .._kernel import Compiled
from .._libraries import library_of
from .._tensor import Tensor

_LIBRARIES = sys.stdlib_module_names | {"jax", "jaxlib", "ml_dtypes", "numpy", "scipy", "sparse", "sparsec", "torch"}

NUMBERS = (int, float, complex)
_SCALARS = (*NUMBERS, bool, str, bytes, type(None), range, np.dtype, np.generic)

# Subclasses come before their bases.
CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, tuple, set, collections.deque)

# The classes written in C of whose instances a whole copy can be made.
_BUILT_IN_BASES = (*CONTAINERS, types.SimpleNamespace, Generic, object)

# The classes of libraries that exist to hold the user's state.
_HOLDERS = (
    *CONTAINERS,
    types.SimpleNamespace,
    argparse.Namespace,
    collections.ChainMap,
    collections.UserDict,
    collections.UserList,
    Compiled,
)

# These do too, but cannot be copied.
_SEALED = (
    *(bytearray, array.array, threading.local, contextvars.ContextVar, functools.singledispatchmethod),
    *(
        weakref.ref,
        weakref.ProxyType,
        weakref.CallableProxyType,
        weakref.WeakKeyDictionary,
        weakref.WeakValueDictionary,
    ),
)

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or issubclass(type(value), np.generic | np.dtype)


def is_number(value: Any) -> bool:
    return type(value) in NUMBERS or issubclass(type(value), np.number)


def is_array(value: Any) -> bool:
    kind: Any = type(value)
    return kind is Tensor or not issubclass(kind, (*_SCALARS, list)) and library_of(kind) is not None


def is_same(left: Any, right: Any) -> bool:
    """Whether the two are one object, or scalars that act alike. 1 and 1.0 do not, nor do 0.0 and -0.0."""
    if left is right or type(left) is not type(right) or not is_scalar(left):
        return left is right
    if isinstance(left, np.generic):
        return bool(left.dtype == right.dtype and left.tobytes() == right.tobytes())
    return repr(left) == repr(right) if type(left) in (float, complex) else bool(left == right)


def is_users(module: Any) -> bool:
    """Whether the module of this name is no library that is taken not to change."""
    return not isinstance(module, str) or module.partition(".")[0] not in _LIBRARIES


def _is_written_in_python(cls: type) -> bool:
    is_mutable = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return is_mutable and not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)


def has_watched_instances(cls: type) -> bool:
    if issubclass(cls, enum.Enum) or not all(
        own in _BUILT_IN_BASES or _is_written_in_python(own) for own in cls.__mro__
    ):
        return False
    is_a_module = "torch" in sys.modules and issubclass(cls, sys.modules["torch"].nn.Module)
    return is_users(cls.__module__) or issubclass(cls, _HOLDERS) or dataclasses.is_dataclass(cls) or is_a_module


def is_watched_class(cls: type) -> bool:
    return is_users(cls.__module__) and has_watched_instances(cls)


def is_opaque(value: Any) -> bool:
    """Whether a traced function is given this very object, as against a copy that notes what is read."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return all(map(is_opaque, value))
    if kind is types.FunctionType:
        return not is_users(value.__globals__.get("__name__")) and not hasattr(value, "__wrapped__")
    if kind is types.BuiltinMethodType:
        return isinstance(value.__self__, types.ModuleType | type) or is_opaque(value.__self__)
    if issubclass(kind, type):
        return not is_watched_class(value)
    if issubclass(kind, types.ModuleType):
        return not is_users(value.__name__)
    return is_scalar(value) or not (
        kind in PARTS or is_array(value) or issubclass(kind, _SEALED) or has_watched_instances(kind)
    )


def is_sealed(value: Any) -> bool:
    """Whether a function could reach the user's state through `value`, of which no copy can be made."""
    cls = value if issubclass(type(value), type) else type(value)
    if not issubclass(cls, enum.Enum):
        return cls is not value and issubclass(cls, _SEALED)
    members = [own for base in cls.__mro__ if is_users(base.__module__) for own in vars(base).values()]
    parts = [getattr(own, "fget", None) or getattr(own, "__func__", own) for own in members]
    methods = [own for own in parts if type(own) is types.FunctionType and not is_opaque(own)]
    used = [own.__globals__[name] for own in methods for name in own.__code__.co_names if name in own.__globals__]
    return any(is_scalar(own) or not is_opaque(own) for own in used)


# Immutable holders of other objects, and the attributes from which each is made.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    types.MappingProxyType: (),
}
