"""Copies of the user's classes, and of their instances.

A copy of a class has the user's classes among its bases replaced by their copies, and reads each member when it is first used. So
methods, operators, properties and `super()` work as they always do, also on instances that the function makes itself.
"""

import functools
import types
from typing import TYPE_CHECKING, Any

from .classify import CONTAINERS, is_users, is_watched_class
from .containers import Namespace, elements, fill
from .guards import MISSING

if TYPE_CHECKING:
    from .mirror import Mirror

# A copy has its own layout, and must not run what the user has written for the making and the end of the original.
_LEFT_OUT = {"__dict__", "__weakref__", "__slots__", "__del__", "__init_subclass__", "__abstractmethods__"}

# Through these, C code goes straight to all the attributes.
_WHOLE_STATE = {"__dict__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__"}


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _member(cls: type, name: str) -> Any:
    return vars(cls).get(name, MISSING)


def _member_count(cls: type, _: None) -> int:
    return len(vars(cls))


def _base(cls: type, index: int) -> type:
    return cls.__mro__[index]


def _type(instance: Any, _: None) -> type:
    return type(instance)


@functools.lru_cache(maxsize=256)
def _slots(cls: type) -> dict[str, Any]:
    users = filter(is_watched_class, cls.__mro__)
    return {name: own for base in users for name, own in vars(base).items() if type(own) is types.MemberDescriptorType}


def _dictionary(instance: Any) -> Any:
    return object.__getattribute__(instance, "__dict__") if type(instance).__dictoffset__ else {}


def _attribute(instance: Any, name: str) -> Any:
    """One that the instance itself holds."""
    return _dictionary(instance).get(name, MISSING)


def _slot_or_attribute(instance: Any, name: str) -> Any:
    if (slot := _slots(type(instance)).get(name)) is None:  # type: ignore[arg-type]
        return _attribute(instance, name)
    try:
        return slot.__get__(instance)
    except AttributeError:
        return MISSING


def _names(instance: Any, _: None) -> tuple[str, ...]:
    slots = _slots(type(instance))  # type: ignore[arg-type]
    return (*_dictionary(instance), *(name for name in slots if _slot_or_attribute(instance, name) is not MISSING))


def attributes(mirror: "Mirror", owner: int, copy: Any) -> Namespace:
    """Has `copy` hold the attributes of an instance or a function."""
    get = _slot_or_attribute if _slots(type(mirror.values[owner])) else _attribute  # type: ignore[arg-type]
    return Namespace(mirror, owner, get, _names, _dictionary(copy))


class _Member:
    def __init__(self, read: Any) -> None:
        self._read = read

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = self._read()
        return type(value).__get__(value, instance, owner) if hasattr(type(value), "__get__") else value


class _DataMember(_Member):
    def __set__(self, instance: Any, value: Any) -> None:
        self._read().__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self._read().__delete__(instance)


class _Unannounced:
    """Keeps a library's base class from hearing of a copy."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


class ClassCopy(type):
    __original__: type
    __ancestors__: tuple[type, ...]
    __writes__: list[Any]

    def mro(cls) -> list[type]:
        return [cls, _Unannounced, *cls.__dict__["__ancestors__"]]

    def __instancecheck__(cls, instance: Any) -> bool:
        return type.__subclasscheck__(cls, type(instance)) or isinstance(instance, cls.__original__)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(cls, other) or cls.__original__ in other.__mro__

    def __setattr__(cls, name: str, value: Any) -> None:
        if not _is_special(name):
            cls.__writes__.append(value)
        type.__setattr__(cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls.__writes__.append(None)
        type.__delattr__(cls, name)


@functools.lru_cache(maxsize=64)
def _metaclass(original: Any) -> type:
    return ClassCopy if original is type else type("ClassCopy", (ClassCopy, original), {})


def copy_class(mirror: "Mirror", place: int) -> type:
    """The copy of one of the user's classes, or else a subclass of a library's, whose instances note what is read."""
    cls = mirror.values[place]
    meta: Any = type(cls)
    members: dict[str, Any] = {"__module__": cls.__module__}
    ancestors, bases = cls.__mro__, (cls,)
    if is_watched_class(cls):
        mirror.require("__getattribute__" not in vars(cls) and not is_users(meta.__module__))
        # A new member could hide an inherited one.
        mirror.note(_member_count, place, None)
        ancestors = tuple(
            mirror.read(_base, place, index) if is_watched_class(own) else own
            for index, own in enumerate(cls.__mro__)
            if index
        )
        bases = tuple(copy for own, copy in zip(cls.__mro__[1:], ancestors) if own in cls.__bases__)
        for name, own in vars(cls).items():
            if name not in _LEFT_OUT and name not in _slots(cls):
                is_data = hasattr(type(own), "__set__") or hasattr(type(own), "__delete__")
                lazy = (_DataMember if is_data else _Member)(functools.partial(mirror.read, _member, place, name, cls))
                members[name] = own if _is_special(name) and not hasattr(type(own), "__get__") else lazy

    def get_attribute(self: Any, name: str) -> Any:
        if (namespace := mirror.instances.get(id(self))) is not None:
            if name in _WHOLE_STATE:
                namespace.load_all()
            elif not _is_special(name):
                namespace.load(name)
        return object.__getattribute__(self, name)

    writes: list[Any] = []
    mirror.watchers.append(lambda: writes)
    members |= {
        "__getattribute__": get_attribute,
        "__original__": cls,
        "__ancestors__": ancestors,
        "__writes__": writes,
    }
    return type.__new__(_metaclass(meta), cls.__name__, bases, {**members, "__qualname__": cls.__qualname__})


def copy_instance(mirror: "Mirror", place: int) -> Any:
    real = mirror.values[place]
    kind: Any = type(real)
    base: Any = next((own for own in (*CONTAINERS, types.SimpleNamespace) if own in kind.__mro__), object)
    if kind not in CONTAINERS:
        kind = mirror.copy_of_class(mirror.note(_type, place, None))
    copy = tuple.__new__(kind, elements(mirror, place, real, tuple)) if base is tuple else base.__new__(kind)
    mirror.remember(place, copy)
    if base in CONTAINERS and base is not tuple:
        fill(mirror, place, real, copy, base)
    if kind not in CONTAINERS:
        mirror.instances[id(copy)] = attributes(mirror, place, copy)
    return copy
