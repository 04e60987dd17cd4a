"""Recognises *opaque* values, which a traced function is given as they are, with no copy.

A value is opaque if it cannot change (`np.sum`, a compiled regular expression), or if no result depends on it (a
logger, a lock). This is an allow-list, so that an unknown object costs speed and never correctness: a function that
reaches a value that is neither opaque nor copyable is traced again in every call.

Some of the user's classes, such as enums and exceptions, cannot be copied but can still change. These are *pinned*: the
function gets the real class, and a guard compares all of the class's attributes.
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

from .classify import BUILT_IN_METHODS, WRAPPER_PARTS, is_array, is_scalar, is_user_module, is_watched_class

# Immutable containers whose whole contents `gc.get_referents` lists.
_COMPOSITES = (tuple, frozenset, slice, operator.attrgetter, operator.itemgetter, operator.methodcaller)

_IMMUTABLE = (
    *(object, types.EllipsisType, types.NotImplementedType, types.GenericAlias, types.UnionType, types.CodeType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, type(vars(collections.namedtuple("Row", "field"))["field"])),
    *(np.finfo, np.iinfo, np.errstate, type(threading.Lock()), type(threading.RLock())),
)

# More immutable classes, by name so that none has to be imported. A module's name covers all its classes.
_IMMUTABLE_NAMES = {
    *("_abc", "datetime", "decimal.Decimal", "fractions", "re.Pattern", "typing", "builtins.PyCapsule"),
    *("torch.Size", "torch.device", "torch.finfo", "torch.iinfo"),
}

_INPUT_AND_OUTPUT = (io.IOBase, logging.Logger, logging.LoggerAdapter, pathlib.PurePath)

# Attributes that `enum` and the interpreter maintain in a class, and which are not the user's state.
_BOOKKEEPING = {"_member_map_", "_member_names_", "_value2member_map_", "_unhashable_values_", "_hashable_values_"}
_BOOKKEEPING |= {"_unhashable_values_map_", "_new_member_", "__annotations__"}


def is_opaque(value: Any) -> bool:
    """Whether a function can be given `value` itself. Only the state of its `pinned_classes` then needs a guard."""
    return all(map(_is_self_contained, pinned_classes(value))) and all(map(_is_allowed, _leaves(value)))


def pinned_classes(value: Any) -> set[type]:
    """The user's classes that cannot be copied, and which `value` is, contains, or is an enum member of."""
    classes = (type(leaf) if issubclass(type(leaf), enum.Enum) else leaf for leaf in _leaves(value))
    user_classes = (leaf for leaf in classes if issubclass(type(leaf), type) and is_user_module(leaf.__module__))
    return {cls for cls in user_classes if not is_watched_class(cls)}


def _state_holders(cls: Any) -> list[Any]:
    """The objects whose attributes make up the state of `cls`: its user-defined bases, metaclasses and enum members."""
    holders = [base for base in (*cls.__mro__, *type(cls).__mro__) if is_user_module(base.__module__)]
    if issubclass(cls, enum.Enum):
        # A combination of flags has no name, so only `_value2member_map_` lists it.
        holders += [*cls._member_map_.values(), *cls._value2member_map_.values()]
    return holders


def state_of(cls: type) -> list[Any]:
    """The attributes of a pinned class, and of its members if it is an enum."""
    return [value for holder in _state_holders(cls) for name, value in vars(holder).items() if name not in _BOOKKEEPING]


def restorer(cls: type) -> Callable[[], None]:
    """Returns a function that undoes later writes to the state of `cls`, which has no copy to absorb them."""
    saved = [(holder, dict(vars(holder))) for holder in _state_holders(cls)]

    def restore() -> None:
        for holder, attributes in saved:
            base: Any = type if isinstance(holder, type) else object
            for name in vars(holder).keys() - attributes.keys():
                base.__delattr__(holder, name)
            for name, value in attributes.items():
                if name not in vars(holder) or vars(holder)[name] is not value:
                    base.__setattr__(holder, name, value)

    return restore


def _leaves(value: Any) -> Iterator[Any]:
    """The values inside `value`, looking through immutable containers and the receivers of built-in methods."""
    if type(value) in _COMPOSITES:
        for part in value if type(value) is tuple else gc.get_referents(value):
            yield from _leaves(part)
    elif type(value) in BUILT_IN_METHODS:
        if not isinstance(value.__self__, types.ModuleType):
            yield from _leaves(value.__self__)
    else:
        yield value


def _is_allowed(value: Any) -> bool:
    """Whether a leaf is on the allow-list."""
    value_type = type(value)
    if is_scalar(value) or value_type in _IMMUTABLE or issubclass(value_type, enum.Enum):
        return True
    if issubclass(value_type, type):
        return not is_watched_class(value)
    if issubclass(value_type, types.ModuleType):
        return not is_user_module(value.__name__)
    if value_type is types.FunctionType:
        is_library_function = not is_user_module(value.__globals__.get("__name__"))
        return is_library_function and (not value.__closure__ or _is_in_a_library(value))
    if value_type is np.ufunc:
        # A ufunc from `np.frompyfunc` calls the user's function, which may read anything.
        return not value.__name__.endswith("(vectorized)")
    if is_user_module(value_type.__module__) or value_type in WRAPPER_PARTS or is_array(value):
        return False
    names = value_type.__module__, f"{value_type.__module__}.{value_type.__name__}"
    return (
        issubclass(value_type, _INPUT_AND_OUTPUT) or not _IMMUTABLE_NAMES.isdisjoint(names) or _is_in_a_library(value)
    )


def _is_in_a_library(value: Any) -> bool:
    """Whether `value` is a global of the library that defines it, like `np.sum`, `jax.nn.relu` or `torch.float32`."""
    name: Any = getattr(value, "__module__", type(value).__module__)
    # `builtins` does not count, since an interactive prompt stores its last result there as `_`.
    if is_user_module(name) or name == "builtins" or name not in sys.modules:
        return False
    return any(member is value for member in list(vars(sys.modules[name]).values()))


def _is_self_contained(cls: type) -> bool:
    """Whether guarding `state_of(cls)` is enough: nothing else that its attributes and methods reach can change."""

    def is_fixed(value: Any) -> bool:
        return pinned_classes(value) <= set(cls.__mro__) and all(map(_is_allowed, _leaves(value)))

    def reads_nothing(code: types.CodeType, scope: dict[str, Any]) -> bool:
        used = [scope[name] for name in code.co_names if name in scope]
        inner = [constant for constant in code.co_consts if type(constant) is types.CodeType]
        is_constant = all(is_fixed(value) and not is_scalar(value) for value in used)
        return is_constant and all(reads_nothing(inner_code, scope) for inner_code in inner)

    def is_self_contained(value: Any) -> bool:
        if issubclass(type(value), property | types.DynamicClassAttribute):
            return is_self_contained(value.fget)
        if type(value) in (staticmethod, classmethod):
            return is_self_contained(value.__func__)
        if type(value) is not types.FunctionType or _is_allowed(value):
            return is_fixed(value)
        has_no_closure = set(value.__code__.co_freevars) <= {"__class__"}
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        return has_no_closure and is_fixed(defaults) and reads_nothing(value.__code__, value.__globals__)

    return all(map(is_self_contained, state_of(cls)))
