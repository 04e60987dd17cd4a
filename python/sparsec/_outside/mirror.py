"""Decides what a function gets, while it is traced, for each outside value that it reads.

Python has no hook for reads of globals or attributes. So the tracer runs a copy of the function, whose globals and
closure are copies too, and so on for whatever it reaches from them. `Mirror.reflect` picks the treatment:

```text
an array or a number                         a hidden argument, or a constant (see `hidden`)
a value that cannot change                   the value itself (see `opaque`)
a function, module, container or instance    a copy that records reads (see `containers` and `classes`)
anything else                                raises `Unwatchable`
```
"""

import builtins
import functools
import inspect
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from .._tracing import is_traced
from . import classes
from .classify import (
    BUILT_IN_METHODS,
    WRAPPER_PARTS,
    has_watched_instances,
    is_array,
    is_number,
    is_user_module,
    is_watched_class,
)
from .containers import LazyDict, LazyList, Namespace, contents_of, get_item, load_cell
from .guards import MISSING, Check, same_as, same_items_as, same_type_as
from .intercept import intercepted
from .opaque import is_opaque, pinned_classes, restorer, state_of
from .recorder import Recorder

# The interpreter reads these globals directly, bypassing the methods of `LazyDict`, so they are copied at once.
_READ_BY_THE_INTERPRETER = {"__name__", "__package__", "__spec__", "__loader__", "__file__", "__warningregistry__"}


# The next five functions are `Getter`s: each runs while tracing, and again in each call's guards.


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


def _same_function_as(expected: types.FunctionType) -> Check:
    """Checks a function's identity and its code, since a notebook's autoreload gives old functions new code."""
    is_same_object, code = same_as(expected), expected.__code__
    return lambda current: is_same_object(current) and current.__code__ is code


def _takes_exactly(code: types.CodeType, count: int) -> bool:
    """Whether a call with `count` arguments supplies every parameter, so that no default is used."""
    is_variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return not is_variadic and count == code.co_argcount + code.co_kwonlyargcount


class _TypeMetaclass(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:
            return super().__call__(*args, **kwargs)
        if len(args) != 1:
            return type(*args, **kwargs)
        value_type = args[0].__class__ if is_traced(args[0]) else type(args[0])
        originals = {LazyDict: dict, LazyList: list, type: _Type, classes.ClassCopy: _Type}
        return intercepted(originals.get(value_type, value_type))

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type) if cls is _Type else super().__instancecheck__(instance)


class _Type(type, metaclass=_TypeMetaclass):
    """Replaces the built-in `type` in a traced function. For a proxy or a lazy copy, it gives the original's class."""


class Mirror(Recorder):
    """Copies what a function reaches from its globals, its closure and its arguments.

    `substitute` takes the id of an array or a number. It returns what the function gets instead, and the check that
    guards the value.
    """

    def __init__(self, roots: Sequence[Any], substitute: Callable[[int], tuple[Any, Check]]) -> None:
        super().__init__(roots)
        self._substitute = substitute
        self._instances: classes.Instances = {}
        # The copies of globals and of closure cells, which several functions may share, by the original's `id`.
        self._shared: dict[int, Any] = {}
        # For each pinned class, the function that undoes writes to it.
        self._pinned: dict[type, Callable[[], None]] = {}

    def close(self) -> None:
        super().close()
        for restore in reversed(self._pinned.values()):
            restore()
        self._shared.clear()
        self._pinned.clear()

    def _needs_no_copy(self, value: Any) -> bool:
        """Whether the function can be given `value` itself. If so, this guards the pinned classes that it involves."""
        if not is_opaque(value):
            return False
        for cls in pinned_classes(value) - self._pinned.keys():
            self._pin(cls)
        return True

    def _pin(self, cls: type) -> None:
        """Guards the state of a class that cannot be copied, and arranges for writes to it to be found and undone."""
        self._pinned[cls] = restorer(cls)
        value_id = self.record(_class_state, 0, cls)
        is_unchanged = same_items_as(self.values[value_id])
        self._set_check(value_id, is_unchanged)
        self.write_detectors.append(lambda: () if is_unchanged(current := state_of(cls)) else [current])

    def reflect(self, value_id: int) -> Any:
        value = self.values[value_id]
        value_type = type(value)
        if id(value) in self.copies and not issubclass(value_type, type):
            first, copy = self.copies[id(value)]
            self._set_check(value_id, same_type_as(value))
            self._aliases.append((first, value_id))
            return copy
        if value_id >= self._root_count and (is_array(value) or is_number(value)):
            substitute, check = self._substitute(value_id)
            self._set_check(value_id, check)
            return substitute if is_number(value) else self.remember(value_id, substitute)
        # An outside tuple is copied, so that its numbers can become hidden arguments. A tuple that is an argument need
        # not be, since it is part of the cache key.
        if (value_type is not tuple or value_id < self._root_count) and self._needs_no_copy(value):
            return tuple(map(intercepted, value)) if value_type is tuple else intercepted(value)
        if issubclass(value_type, type):
            self.require(is_watched_class(value))
            return classes.copy_class(self, value_id, self._instances)
        if issubclass(value_type, types.ModuleType):
            return self.remember(value_id, _copy_module(self._copy_globals(value_id, vars(value)), value))
        if value_type is types.FunctionType:
            return self._copy_function(value_id)
        self._set_check(value_id, same_type_as(value))
        # Guard the identity of mutable objects only. A bound method, for one, is a new object at every read.
        if value_type not in WRAPPER_PARTS and value_type not in (tuple, *BUILT_IN_METHODS):
            self._distinct.append(value_id)
        return self._copy_object(value_id, value_type)

    def _copy_object(self, value_id: int, value_type: type) -> Any:
        """Copies a dictionary, a list, a wrapper such as a bound method, or an instance."""
        if value_type in (dict, types.MappingProxyType):
            items = LazyDict()
            items.namespace = Namespace(self, value_id, get_item, _keys, items)
            return self.remember(value_id, items if value_type is dict else types.MappingProxyType(items))
        if value_type is list:
            elements = LazyList()
            elements.attach(self, value_id)
            return self.remember(value_id, elements)
        if value_type in BUILT_IN_METHODS:
            return getattr(self.read(getattr, value_id, "__self__"), self.read(getattr, value_id, "__name__"))
        if value_type in WRAPPER_PARTS:
            parts = [self.read(getattr, value_id, name) for name in WRAPPER_PARTS[value_type]]
            is_partial = value_type in (functools.partial, functools.partialmethod)
            copy = value_type(parts[0], *parts[1], **parts[2]) if is_partial else value_type(*parts)
            return self.remember(value_id, copy)
        self.require(has_watched_instances(value_type))
        return classes.copy_instance(self, value_id, self._instances)

    def _copy_globals(self, value_id: int, original: dict[str, Any]) -> LazyDict:
        """The copy of the globals of a function or a module. All the functions of a module share one."""
        if id(original) not in self._shared:
            copy = self._shared[id(original)] = LazyDict()
            copy.namespace = Namespace(self, value_id, _global, _global_names, copy)
            for name in original.keys() & _READ_BY_THE_INTERPRETER:
                copy.namespace.set_unguarded(name, original[name])
            copy.namespace.set_unguarded("__builtins__", {**vars(builtins), "__import__": self._import, "type": _Type})
        shared: LazyDict = self._shared[id(original)]
        return shared

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        """Replaces `__import__`, so that an `import` inside the function also gets a copy of a user's module."""
        module = builtins.__import__(*args, **kwargs)
        return intercepted(module) if is_opaque(module) else self.read(_imported, 0, module.__name__)

    def _copy_function(self, value_id: int) -> Any:
        """Makes a function with the same code, whose globals, closure, defaults and attributes are copies."""
        original = self.values[value_id]
        self._set_check(value_id, _same_function_as(original))
        # A `functools.singledispatch` function would not find the copies of the user's classes in its registry.
        self.require(not hasattr(original, "registry"))
        is_users_function = is_user_module(original.__globals__.get("__name__"))
        cells, new_cells = list(original.__closure__ or ()), []
        # In a library's decorator, only the cell that holds the wrapped function is copied. The other cells are the
        # decorator's settings.
        wrapped = [
            cell
            for cell in cells
            if not is_users_function and contents_of(cell) is getattr(original, "__wrapped__", MISSING)
        ]
        for index, cell in enumerate(cells):
            if not wrapped or any(wrapped_cell is cell for wrapped_cell in wrapped):
                if id(cell) not in self._shared:
                    self._shared[id(cell)] = types.CellType()
                    new_cells.append(index)
                cells[index] = self._shared[id(cell)]
        scope = self._copy_globals(value_id, original.__globals__) if is_users_function else original.__globals__
        copy = self.remember(
            value_id, types.FunctionType(original.__code__, scope, original.__name__, None, tuple(cells))
        )
        functools.update_wrapper(copy, original, ("__module__", "__qualname__", "__doc__"), ())
        del copy.__wrapped__
        for index in new_cells:
            load_cell(self, value_id, index, cells[index])
        # Value 0 is the jitted function. Its defaults need no guard if the call supplies every argument.
        if value_id or not _takes_exactly(original.__code__, self._root_count - 1):
            if original.__defaults__:
                copy.__defaults__ = self.read(getattr, value_id, "__defaults__")
            if original.__kwdefaults__:
                copy.__kwdefaults__ = dict(self.read(getattr, value_id, "__kwdefaults__"))
        attributes = classes.link_attributes(self, value_id, copy)
        if vars(original):
            attributes.load_all()
        return copy


def _copy_module(scope: LazyDict, original: types.ModuleType) -> types.ModuleType:
    """A module object whose attributes are the items of `scope`, the copy of the original's globals."""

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

    return Module(original.__name__)
