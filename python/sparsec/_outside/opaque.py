"""The values that a traced function is given as they are, because they do not change or no result depends on them.

This is an allow-list. A value that is not on it, and of which no copy can be made, has its function traced in each call.
"""

import collections
import enum
import gc
import io
import logging
import operator
import pathlib
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .classify import BUILT_IN_METHODS, PARTS, is_array, is_scalar, is_users, is_watched_class

# Immutable, and made only of what the collector lists.
_COMPOSITES = (tuple, frozenset, slice, operator.attrgetter, operator.itemgetter, operator.methodcaller)

_IMMUTABLE = (
    *(object, types.EllipsisType, types.NotImplementedType, types.GenericAlias, types.UnionType, types.CodeType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, type(vars(collections.namedtuple("Row", "field"))["field"])),
    *(np.finfo, np.iinfo, np.errstate, type(threading.Lock()), type(threading.RLock())),
)

# By name, so that none has to be imported. A module stands for all its classes.
_IMMUTABLE_NAMES = {
    *("_abc", "datetime", "decimal.Decimal", "fractions", "re.Pattern", "typing", "builtins.PyCapsule"),
    *("torch.Size", "torch.device", "torch.finfo", "torch.iinfo"),
}

_INPUT_AND_OUTPUT = (io.IOBase, logging.Logger, logging.LoggerAdapter, pathlib.PurePath)

# What `enum` and the interpreter keep in a class.
_BOOKKEEPING = {"_member_map_", "_member_names_", "_value2member_map_", "_unhashable_values_", "_hashable_values_"}
_BOOKKEEPING |= {"_unhashable_values_map_", "_new_member_", "__annotations__"}


def is_opaque(value: Any) -> bool:
    """Whether a function is given this very object. The `state_of` its `pinned_classes` is then all that needs a guard."""
    return all(map(_is_simple, pinned_classes(value))) and all(map(_is_allowed, _leaves(value)))


def pinned_classes(value: Any) -> set[type]:
    """The user's classes that have no copy, such as enums and exceptions, which `value` is, holds or is a member of."""
    classes = (type(own) if issubclass(type(own), enum.Enum) else own for own in _leaves(value))
    users = (own for own in classes if issubclass(type(own), type) and is_users(own.__module__))
    return {own for own in users if not is_watched_class(own)}


def _holders(cls: Any) -> list[Any]:
    holders = [own for own in (*cls.__mro__, *type(cls).__mro__) if is_users(own.__module__)]
    if issubclass(cls, enum.Enum):
        # A combination of flags is a member that has no name of its own.
        holders += [*cls._member_map_.values(), *cls._value2member_map_.values()]
    return holders


def state_of(cls: type) -> list[Any]:
    """The attributes of a pinned class, and of its members if it is an enum."""
    return [own for holder in _holders(cls) for name, own in vars(holder).items() if name not in _BOOKKEEPING]


def restorer(cls: type) -> Callable[[], None]:
    """What takes back any write to that state, since a pinned class has no copy to take it."""
    saved = [(holder, dict(vars(holder))) for holder in _holders(cls)]

    def restore() -> None:
        for holder, then in saved:
            base: Any = type if isinstance(holder, type) else object
            for name in vars(holder).keys() - then.keys():
                base.__delattr__(holder, name)
            for name, own in then.items():
                if name not in vars(holder) or vars(holder)[name] is not own:
                    base.__setattr__(holder, name, own)

    return restore


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in _COMPOSITES:
        for own in value if type(value) is tuple else gc.get_referents(value):
            yield from _leaves(own)
    elif type(value) in BUILT_IN_METHODS:
        if not isinstance(value.__self__, types.ModuleType):
            yield from _leaves(value.__self__)
    else:
        yield value


def _is_allowed(value: Any) -> bool:
    kind = type(value)
    if is_scalar(value) or kind in _IMMUTABLE or issubclass(kind, enum.Enum):
        return True
    if issubclass(kind, type):
        return not is_watched_class(value)
    if issubclass(kind, types.ModuleType):
        return not is_users(value.__name__)
    if kind is types.FunctionType:
        is_a_librarys = not is_users(value.__globals__.get("__name__"))
        return is_a_librarys and (not value.__closure__ or _is_in_a_library(value))
    if kind is np.ufunc:
        # One from `np.frompyfunc` calls the user's function.
        return not value.__name__.endswith("(vectorized)")
    if is_users(kind.__module__) or kind in PARTS or is_array(value):
        return False
    names = kind.__module__, f"{kind.__module__}.{kind.__name__}"
    return issubclass(kind, _INPUT_AND_OUTPUT) or not _IMMUTABLE_NAMES.isdisjoint(names) or _is_in_a_library(value)


def _is_in_a_library(value: Any) -> bool:
    """Whether it is a global of the library that defines it, as `np.sum`, `jax.nn.relu` and `torch.float32` are."""
    name: Any = getattr(value, "__module__", type(value).__module__)
    # The interpreter keeps the last result of a prompt among the built-ins.
    if is_users(name) or name == "builtins" or name not in sys.modules:
        return False
    return any(own is value for own in list(vars(sys.modules[name]).values()))


def _is_simple(cls: type) -> bool:
    """Whether all that can be reached from a pinned class is in its own state, or does not change."""

    def is_fixed(value: Any) -> bool:
        return pinned_classes(value) <= set(cls.__mro__) and all(map(_is_allowed, _leaves(value)))

    def reads_nothing(code: types.CodeType, scope: dict[str, Any]) -> bool:
        used = [scope[name] for name in code.co_names if name in scope]
        inner = [own for own in code.co_consts if type(own) is types.CodeType]
        is_constant = all(is_fixed(own) and not is_scalar(own) for own in used)
        return is_constant and all(reads_nothing(own, scope) for own in inner)

    def is_simple(value: Any) -> bool:
        if issubclass(type(value), property | types.DynamicClassAttribute):
            return is_simple(value.fget)
        if type(value) in (staticmethod, classmethod):
            return is_simple(value.__func__)
        if type(value) is not types.FunctionType or _is_allowed(value):
            return is_fixed(value)
        has_no_closure = set(value.__code__.co_freevars) <= {"__class__"}
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        return has_no_closure and is_fixed(defaults) and reads_nothing(value.__code__, value.__globals__)

    return all(map(is_simple, state_of(cls)))
