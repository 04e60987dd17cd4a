"""Copies of the user's classes and of their instances, which record the attributes that a traced function reads.

The copy of a class is a real class. Its user-defined bases are replaced by their copies, and each member is read from
the original when it is first used. So methods, operators, properties and `super()` work as usual, even on instances
that the function creates itself.
"""

import functools
import types
from typing import Any

from .classify import CONTAINERS, is_user_module, is_watched_class
from .containers import Namespace, load_container, read_elements
from .guards import MISSING
from .recorder import Recorder

# The lazily read attributes of each copy of an instance, by the copy's `id`.
Instances = dict[int, Namespace]

# Members that a class's copy omits. It has its own memory layout, and must not run the user's hooks for subclassing and
# finalisation.
_OMITTED_MEMBERS = {"__dict__", "__weakref__", "__slots__", "__del__", "__init_subclass__", "__abstractmethods__"}

# Through these attributes, C code reads an instance's whole dictionary directly, so all of it is loaded first.
_WHOLE_STATE = {"__dict__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__"}


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


# A function here that takes an object and a key is a `Getter`: it runs while tracing, and again in each call's guards.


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
    """The descriptors of the `__slots__` that `cls` and its user-defined bases declare, by name."""
    user_classes = filter(is_watched_class, cls.__mro__)
    return {
        name: member
        for base in user_classes
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    }


def _dictionary(instance: Any) -> Any:
    return object.__getattribute__(instance, "__dict__") if type(instance).__dictoffset__ else {}


def _attribute(instance: Any, name: str) -> Any:
    """The attribute in the instance's `__dict__`, or `MISSING`. The class is not searched."""
    return _dictionary(instance).get(name, MISSING)


def _slot_or_attribute(instance: Any, name: str) -> Any:
    if (slot := _slots(type(instance)).get(name)) is None:  # type: ignore[arg-type]
        return _attribute(instance, name)
    try:
        return slot.__get__(instance)
    except AttributeError:
        return MISSING


def _names(instance: Any, _: None) -> tuple[str, ...]:
    """The names of the attributes and slots that are set on `instance`."""
    slots = _slots(type(instance))  # type: ignore[arg-type]
    return (*_dictionary(instance), *(name for name in slots if _slot_or_attribute(instance, name) is not MISSING))


def link_attributes(recorder: Recorder, owner: int, copy: Any) -> Namespace:
    """Links the `__dict__` of `copy` to the attributes of the instance or function `owner`, to be read lazily."""
    get = _slot_or_attribute if _slots(type(recorder.values[owner])) else _attribute  # type: ignore[arg-type]
    return Namespace(recorder, owner, get, _names, _dictionary(copy))


class _Member:
    """A descriptor in a class's copy. It reads the original's member when used, and then acts as that member."""

    def __init__(self, read: Any) -> None:
        self._read = read

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = self._read()
        return type(value).__get__(value, instance, owner) if hasattr(type(value), "__get__") else value


class _DataMember(_Member):
    """A `_Member` for a data descriptor, such as a property, which takes precedence over the instance's `__dict__`."""

    def __set__(self, instance: Any, value: Any) -> None:
        self._read().__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self._read().__delete__(instance)


class _SkipInitSubclass:
    """Comes first among a copy's ancestors, so that no library's `__init_subclass__` runs for the copy."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        pass


class ClassCopy(type):
    """The metaclass of a class's copy. `isinstance` accepts the original's instances, and writes are recorded."""

    __original__: type
    __ancestors__: tuple[type, ...]
    __writes__: list[Any]

    def mro(cls) -> list[type]:
        return [cls, _SkipInitSubclass, *cls.__dict__["__ancestors__"]]

    def __instancecheck__(cls, instance: Any) -> bool:
        return type.__subclasscheck__(cls, type(instance)) or isinstance(instance, cls.__original__)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(cls, other) or cls.__original__ in other.__mro__

    def __setattr__(cls, name: str, value: Any) -> None:
        if not _is_dunder(name):
            cls.__writes__.append(value)
        type.__setattr__(cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls.__writes__.append(None)
        type.__delattr__(cls, name)


@functools.lru_cache(maxsize=64)
def _metaclass(original: Any) -> type:
    return ClassCopy if original is type else type("ClassCopy", (ClassCopy, original), {})


def copy_class(recorder: Recorder, value_id: int, instances: Instances) -> type:
    """The copy of a class, which is made once for each trace."""
    found = recorder.copies.get(id(recorder.values[value_id]))
    copy: type = found[1] if found else recorder.remember(value_id, _make_class_copy(recorder, value_id, instances))
    return copy


def _make_class_copy(recorder: Recorder, value_id: int, instances: Instances) -> type:
    """Makes the copy of a user's class. For a library's class, it makes a subclass that records attribute reads."""
    cls = recorder.values[value_id]
    meta: Any = type(cls)
    members: dict[str, Any] = {"__module__": cls.__module__}
    ancestors, bases = cls.__mro__, (cls,)
    if is_watched_class(cls):
        recorder.require("__getattribute__" not in vars(cls) and not is_user_module(meta.__module__))
        # Guard the number of members, since one that is added later could hide an inherited one.
        recorder.record(_member_count, value_id, None)
        ancestors = tuple(
            recorder.read(_base, value_id, index) if is_watched_class(base) else base
            for index, base in enumerate(cls.__mro__)
            if index
        )
        bases = tuple(copy for base, copy in zip(cls.__mro__[1:], ancestors) if base in cls.__bases__)
        for name, member in vars(cls).items():
            if name not in _OMITTED_MEMBERS and name not in _slots(cls):
                is_data = hasattr(type(member), "__set__") or hasattr(type(member), "__delete__")
                lazy = (_DataMember if is_data else _Member)(
                    functools.partial(recorder.read, _member, value_id, name, cls)
                )
                members[name] = member if _is_dunder(name) and not hasattr(type(member), "__get__") else lazy

    def get_attribute(self: Any, name: str) -> Any:
        if (namespace := instances.get(id(self))) is not None:
            if name in _WHOLE_STATE:
                namespace.load_all()
            elif not _is_dunder(name):
                namespace.load(name)
        return object.__getattribute__(self, name)

    writes: list[Any] = []
    recorder.write_detectors.append(lambda: writes)
    members |= {
        "__getattribute__": get_attribute,
        "__original__": cls,
        "__ancestors__": ancestors,
        "__writes__": writes,
    }
    return type.__new__(_metaclass(meta), cls.__name__, bases, {**members, "__qualname__": cls.__qualname__})


def copy_instance(recorder: Recorder, value_id: int, instances: Instances) -> Any:
    """Copies an instance. A container's elements are read at once, and attributes when they are used."""
    original = recorder.values[value_id]
    cls: Any = type(original)
    base: Any = next((builtin for builtin in (*CONTAINERS, types.SimpleNamespace) if builtin in cls.__mro__), object)
    if cls not in CONTAINERS:
        cls = copy_class(recorder, recorder.record(_type, value_id, None), instances)
    copy = (
        tuple.__new__(cls, read_elements(recorder, value_id, original, tuple)) if base is tuple else base.__new__(cls)
    )
    recorder.remember(value_id, copy)
    if base in CONTAINERS and base is not tuple:
        load_container(recorder, value_id, original, copy, base)
    if cls not in CONTAINERS:
        instances[id(copy)] = link_attributes(recorder, value_id, copy)
    return copy
