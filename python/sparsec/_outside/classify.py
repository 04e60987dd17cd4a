"""The kinds of outside value, and of which a copy can be made that notes what is read."""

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

_LIBRARIES = sys.stdlib_module_names | {"jax", "jaxlib", "ml_dtypes", "numpy", "scipy", "sparse", "sparsec", "torch"}
# It holds the environment's variables, which are the user's state.
_LIBRARIES -= {"os"}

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

BUILT_IN_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_scalar(value: Any) -> bool:
    kind = type(value)
    if kind in _SCALARS:
        return True
    # A record is a view of its array, and an instance of a user's subclass has attributes.
    return issubclass(kind, np.generic | np.dtype) and not issubclass(kind, np.void) and not is_users(kind.__module__)


def is_number(value: Any) -> bool:
    return type(value) in NUMBERS or issubclass(type(value), np.number) and is_scalar(value)


def is_array(value: Any) -> bool:
    kind: Any = type(value)
    if issubclass(kind, (*_SCALARS, list)) or is_users(kind.__module__):
        return False
    return kind is Tensor or library_of(kind) is not None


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
    if issubclass(cls, enum.Enum) or library_of(cls) and not issubclass(cls, list):  # type: ignore[arg-type]
        return False
    if not all(own in _BUILT_IN_BASES or _is_written_in_python(own) for own in cls.__mro__):
        return False
    is_a_module = "torch" in sys.modules and issubclass(cls, sys.modules["torch"].nn.Module)
    return is_users(cls.__module__) or issubclass(cls, _HOLDERS) or dataclasses.is_dataclass(cls) or is_a_module


def is_watched_class(cls: type) -> bool:
    return is_users(cls.__module__) and has_watched_instances(cls)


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
