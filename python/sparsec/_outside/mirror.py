"""The surroundings of a function, as it sees them while it is traced."""

import builtins
import functools
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from .._tracing import is_traced
from . import classes
from .classify import BUILT_IN_METHODS, PARTS, has_watched_instances, is_array, is_number, is_users, is_watched_class
from .containers import LazyDict, LazyList, Namespace, contents_of, fill_cell, item
from .guards import MISSING, Check, Getter, Guards, Read, same_as, same_items_as, same_type_as
from .opaque import is_opaque, pinned_classes, restorer, state_of

# The globals to which it goes straight, past the methods of a lazy copy.
_READ_BY_THE_INTERPRETER = {"__name__", "__package__", "__spec__", "__loader__", "__file__", "__warningregistry__"}


class Unwatchable(BaseException):
    """The function uses something of which no faithful copy can be made. The user's `except Exception` lets it pass."""


def _global(holder: Any, name: str) -> Any:
    return (holder.__globals__ if type(holder) is types.FunctionType else holder.__dict__).get(name, MISSING)


def _global_names(holder: Any, _: None) -> tuple[str, ...]:
    return tuple(holder.__globals__ if type(holder) is types.FunctionType else holder.__dict__)


def _keys(mapping: Any, _: None) -> tuple[Any, ...]:
    return tuple(mapping)


def _imported(_: Any, name: str) -> Any:
    return sys.modules.get(name)


def _class_state(_: Any, cls: type) -> list[Any]:
    return state_of(cls)


def _same_function_as(then: types.FunctionType) -> Check:
    """A module that is reloaded in a notebook gives its old functions new code."""
    is_it, code = same_as(then), then.__code__
    return lambda now: is_it(now) and now.__code__ is code


def _takes_exactly(code: types.CodeType, count: int) -> bool:
    """Whether a call with this many arguments can use no default."""
    is_variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return not is_variadic and count == code.co_argcount + code.co_kwonlyargcount


class _TypeMetaclass(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:
            return super().__call__(*args, **kwargs)
        if len(args) != 1:
            return type(*args, **kwargs)
        kind = args[0].__class__ if is_traced(args[0]) else type(args[0])
        return {LazyDict: dict, LazyList: list, type: _Type, classes.ClassCopy: _Type}.get(kind, kind)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type) if cls is _Type else super().__instancecheck__(instance)


class _Type(type, metaclass=_TypeMetaclass):
    """The built-in `type`, which for a stand-in or a lazy copy gives the class of the original."""


class Mirror:
    """Copies what a function reaches from its globals, its closure and its arguments, and notes each read.

    `substitute` gives what the function gets for an array or a number, and the check for it, from the value's place.
    """

    def __init__(self, roots: Sequence[Any], substitute: Callable[[int], tuple[Any, Check]]) -> None:
        # A value's place is its index here. Its path says how it was reached, and means the same in any trace.
        self.values = list(roots)
        self.paths: list[Hashable] = list(range(len(roots)))
        # Each gives the values that have been written to a copy, if that has changed.
        self.watchers: list[Callable[[], Iterable[Any]]] = []
        # Lists of the user's, and what is to be appended to each.
        self.logs: list[tuple[list[Any], list[Any]]] = []
        self.instances: dict[int, Namespace] = {}
        self._substitute, self._root_count = substitute, len(roots)
        self._reads: list[Read] = []
        self._aliases: list[tuple[int, int]] = []
        self._distinct: list[int] = []
        self._results: dict[Hashable, Any] = {}
        # By the identity of the original.
        self._copies: dict[int, tuple[int, Any]] = {}
        self._shared: dict[int, Any] = {}
        self._pinned: dict[type, Callable[[], None]] = {}
        self._is_open = True

    def require(self, condition: bool) -> None:
        if self._is_open and not condition:
            raise Unwatchable

    def guards(self) -> Guards:
        return Guards(tuple(self._reads), tuple(self._aliases), tuple(self._distinct))

    def changes(self) -> list[Any]:
        """The values that the function has written, where they change anything."""
        return [value for watcher in self.watchers for value in watcher()]

    def close(self) -> None:
        """Lets go of the user's objects. A copy that outlives this, as in a cache, reads straight from its original."""
        self._is_open = False
        for restore in reversed(self._pinned.values()):
            restore()
        for own in (self.values, self.watchers, self.logs, self._results, self._copies, self._shared, self._pinned):
            own.clear()

    def note(self, get: Getter, owner: int, key: Hashable) -> int:
        """Reads a value, to be guarded by identity or as a scalar, and returns its place."""
        value = get(self.values[owner], key)
        self._reads.append(Read(get, owner, key, same_as(value)))
        self.values.append(value)
        self.paths.append((self.paths[owner], get, key))
        return len(self.values) - 1

    def _check(self, place: int, check: Check) -> None:
        if place >= self._root_count:
            self._reads[place - self._root_count] = self._reads[place - self._root_count]._replace(check=check)

    def read(self, get: Getter, owner: int, key: Hashable, real: Any = None) -> Any:
        """What the function gets for `get(owner, key)`. `real` is the owner itself."""
        if not self._is_open:
            return get(real, key)
        if (get, owner, key) not in self._results:
            self._results[get, owner, key] = self.reflect(self.note(get, owner, key))
        return self._results[get, owner, key]

    def read_whole(self, get: Getter, owner: int, key: Hashable, real: Any) -> Sequence[Any]:
        """The same for a tuple that `get` makes, whose items the function gets as they are."""
        if not self._is_open:
            return tuple(get(real, key))
        place = self.note(get, owner, key)
        self.require(self._passes_as_it_is(self.values[place]))
        self._check(place, same_items_as(self.values[place]))
        return tuple(self.values[place])

    def _passes_as_it_is(self, value: Any) -> bool:
        """Whether `value` needs no copy. If so, this guards what can change in it."""
        if not is_opaque(value):
            return False
        for cls in pinned_classes(value) - self._pinned.keys():
            self._pin(cls)
        return True

    def _pin(self, cls: type) -> None:
        self._pinned[cls] = restorer(cls)
        place = self.note(_class_state, 0, cls)
        is_unchanged = same_items_as(self.values[place])
        self._check(place, is_unchanged)
        self.watchers.append(lambda: () if is_unchanged(now := state_of(cls)) else [now])

    def remember(self, place: int, copy: Any) -> Any:
        self._copies[id(self.values[place])] = (place, copy)
        return copy

    def reflect(self, place: int) -> Any:
        """What the function gets for the value at `place`."""
        value = self.values[place]
        kind = type(value)
        if id(value) in self._copies and not issubclass(kind, type):
            first, copy = self._copies[id(value)]
            self._check(place, same_type_as(value))
            self._aliases.append((first, place))
            return copy
        if place >= self._root_count and (is_array(value) or is_number(value)):
            given, check = self._substitute(place)
            self._check(place, check)
            return given if is_number(value) else self.remember(place, given)
        # The numbers in a tuple may change, unless it is an argument and so part of the key.
        if (kind is not tuple or place < self._root_count) and self._passes_as_it_is(value):
            return value
        if issubclass(kind, type):
            self.require(is_watched_class(value))
            return self.copy_of_class(place)
        if issubclass(kind, types.ModuleType):
            return self.remember(place, _module(self._globals(place, vars(value)), value))
        if kind is types.FunctionType:
            return self._function(place)
        self._check(place, same_type_as(value))
        if kind not in PARTS and kind not in (tuple, *BUILT_IN_METHODS):
            self._distinct.append(place)
        return self._container(place, kind)

    def _container(self, place: int, kind: type) -> Any:
        if kind in (dict, types.MappingProxyType):
            items = LazyDict()
            items.namespace = Namespace(self, place, item, _keys, items)
            return self.remember(place, items if kind is dict else types.MappingProxyType(items))
        if kind is list:
            elements = LazyList()
            elements.attach(self, place)
            return self.remember(place, elements)
        if kind in BUILT_IN_METHODS:
            return getattr(self.read(getattr, place, "__self__"), self.read(getattr, place, "__name__"))
        if kind in PARTS:
            parts = [self.read(getattr, place, name) for name in PARTS[kind]]
            is_partial = kind in (functools.partial, functools.partialmethod)
            return self.remember(place, kind(parts[0], *parts[1], **parts[2]) if is_partial else kind(*parts))
        self.require(has_watched_instances(kind))
        return classes.copy_instance(self, place)

    def copy_of_class(self, place: int) -> type:
        found = self._copies.get(id(self.values[place]))
        copy: type = found[1] if found else self.remember(place, classes.copy_class(self, place))
        return copy

    def _globals(self, place: int, real: dict[str, Any]) -> LazyDict:
        """Those of the function or the module at `place`."""
        if id(real) not in self._shared:
            copy = self._shared[id(real)] = LazyDict()
            copy.namespace = Namespace(self, place, _global, _global_names, copy)
            for name in real.keys() & _READ_BY_THE_INTERPRETER:
                copy.namespace.give(name, real[name])
            copy.namespace.give("__builtins__", {**vars(builtins), "__import__": self._import, "type": _Type})
        shared: LazyDict = self._shared[id(real)]
        return shared

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        module = builtins.__import__(*args, **kwargs)
        return module if is_opaque(module) else self.read(_imported, 0, module.__name__)

    def _function(self, place: int) -> Any:
        real = self.values[place]
        self._check(place, _same_function_as(real))
        # A dispatcher would not know the copies of the user's classes.
        self.require(not hasattr(real, "registry"))
        is_own = is_users(real.__globals__.get("__name__"))
        cells, new = list(real.__closure__ or ()), []
        # The rest of the closure of a library's wrapper is its settings.
        wrapped = [own for own in cells if not is_own and contents_of(own) is getattr(real, "__wrapped__", MISSING)]
        for index, cell in enumerate(cells):
            if not wrapped or any(own is cell for own in wrapped):
                if id(cell) not in self._shared:
                    self._shared[id(cell)] = types.CellType()
                    new.append(index)
                cells[index] = self._shared[id(cell)]
        scope = self._globals(place, real.__globals__) if is_own else real.__globals__
        copy = self.remember(place, types.FunctionType(real.__code__, scope, real.__name__, None, tuple(cells)))
        functools.update_wrapper(copy, real, ("__module__", "__qualname__", "__doc__"), ())
        del copy.__wrapped__
        for index in new:
            fill_cell(self, place, index, cells[index])
        if place or not _takes_exactly(real.__code__, self._root_count - 1):
            if real.__defaults__:
                copy.__defaults__ = self.read(getattr, place, "__defaults__")
            if real.__kwdefaults__:
                copy.__kwdefaults__ = dict(self.read(getattr, place, "__kwdefaults__"))
        attributes = classes.attributes(self, place, copy)
        if vars(real):
            attributes.load_all()
        return copy


def _module(scope: LazyDict, real: types.ModuleType) -> types.ModuleType:
    class Module(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name == "__dict__" or name in scope:
                return scope if name == "__dict__" else scope[name]
            return (
                scope["__getattr__"](name)
                if not hasattr(Module, name) and "__getattr__" in scope
                else super().__getattribute__(name)
            )

        def __setattr__(self, name: str, value: Any) -> None:
            dict.__setitem__(scope, name, value)

        def __delattr__(self, name: str) -> None:
            dict.__delitem__(scope, name)

    return Module(real.__name__)
