"""`jit`, which runs a Python function as one compiled kernel.

Tracing and compiling cost far more than a call, so a `Jitted` caches its traces. A call finds one in two steps:

    1. It builds a key from the arguments: the value of each constant, and for each array the library, the element
       type, the format and which sizes are 1. Other sizes are left out, so one trace serves arrays of any size.
    2. Among the traces under that key, it takes the first whose guards pass. The guards check that the globals,
       closure variables and attributes that the function read are unchanged (see `_outside`).

A trace that read an array's shape holds only for that shape, and is cached under the key plus the exact shapes.
"""

import enum
import functools
import inspect
import os
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, final, overload

import cloudpickle
import numpy as np

from ._kernel import Call, Compiled, Kernel, Options, Reader, bind_traced, options_for, read_argument
from ._libraries import library_key
from ._outside import Guarded, Watcher
from ._tracing import Argument, Trace, is_traced, trace
from ._tracing.program import active
from ._trees import flatten, is_container, leaves_of, unflatten

# The most keys that a function caches, and the most traces under one key. Beyond these, the oldest is dropped.
_MAX_KEYS = 256
_MAX_VARIANTS = 8

_NUMBERS = (int, float, complex)
# Arguments of these types are constants of the trace even when `static=` does not name them.
_CONSTANT_TYPES = (bool, str, type(None), type, np.dtype, enum.Enum)
# The classes of the arrays that calls have passed. A call with only these need not look for constants and containers.
_ARRAY_TYPES: set[type] = set()


class _CachedTrace(NamedTuple):
    kernel: Kernel
    guarded: Guarded


def _cache_put(cache: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    """Stores `value` in `cache`, evicting the oldest key if the cache is full. Returns `value`."""
    if len(cache) >= _MAX_KEYS and key not in cache:
        cache.pop(next(iter(cache)), None)
    cache[key] = value
    return value


def _as_key(constant: Any) -> tuple[Any, ...]:
    """The cache key for a constant argument. It tells apart values that are equal but act differently: 1 and 1.0."""
    if isinstance(constant, tuple):
        return type(constant), *map(_as_key, constant)
    return type(constant), repr(constant) if isinstance(constant, (*_NUMBERS, np.number)) else constant


def _is_constant_by_type(value: Any) -> bool:
    """Whether `value` is a constant by its type alone. A number is one only inside a tuple, such as a tuple of axes."""
    if type(value) is tuple:
        return all(isinstance(item, (*_NUMBERS, np.number)) or _is_constant_by_type(item) for item in value)
    return isinstance(value, _CONSTANT_TYPES)


def _is_an_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic | type)


def _call_nested(function: Callable[..., Any], structures: Sequence[Any], keywords: Sequence[str], *leaves: Any) -> Any:
    """Calls `function` with the arguments that `leaves` were taken from. The last ones go by `keywords`."""
    remaining, count = iter(leaves), len(structures) - len(keywords)
    values = [unflatten(structure, remaining) for structure in structures]
    return function(*values[:count], **dict(zip(keywords, values[count:])))


@final
class Jitted(Compiled):
    """A function that runs as one kernel. Only `jit` makes one."""

    def __init__(
        self,
        function: Callable[..., Any],
        static: Sequence[str | int],
        inout: Sequence[str | int],
        formats: str | Sequence[str | None] | None,
        options: Options,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._formats, self._options = function, formats, options
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._static = tuple(self._parameter_name("static", param) for param in static)
        self._inout = tuple(self._parameter_name("inout", param) for param in inout)
        for name in self._inout:
            if name in self._static:
                raise ValueError(f"`{name}` cannot be both `static` and `inout`")
        # `static` and `inout` apply only to arguments, so where such a parameter defaults to an array, the call passes
        # that default explicitly. Every other default is guarded like a global.
        self._array_defaults = [
            name for name in (*self._static, *self._inout) if _is_an_array(parameters[name].default)
        ]
        is_simple = all(param.kind <= param.POSITIONAL_OR_KEYWORD for param in parameters.values())
        # The parameters' names if all can be passed by position, which lets most calls skip `Signature.bind`.
        self._simple_names = tuple(parameters) if is_simple else None
        # The traces under one key, newest first, differ in the outside values for which they hold.
        self._traces: dict[Hashable, tuple[_CachedTrace, ...]] = {}
        self._watchers: dict[Hashable, Watcher] = {}
        self._last: Kernel | None = None

    def _parameter_name(self, option: str, wanted: str | int) -> str:
        """The name of the parameter that `static=` or `inout=` gave by name or by position."""
        names = list(self._signature.parameters)
        if isinstance(wanted, int) and 0 <= wanted < len(names):
            return names[wanted]
        if wanted not in names:
            raise ValueError(f"`{option}` names {wanted!r}, but the parameters are ({', '.join(names)})")
        return str(wanted)

    def _name_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[str, ...], Sequence[Any], int]:
        """Returns the parameter name and the value of each argument, and how many of the arguments are positional."""
        if not kwargs and self._simple_names is not None and len(args) == len(self._simple_names):
            return self._simple_names, args, len(args)
        bound = self._signature.bind(*args, **kwargs)
        if any(name not in bound.arguments for name in self._array_defaults):
            # Take the signature afresh, since the user may have replaced the function's defaults.
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
        positional, keywords = bound.args, bound.kwargs
        names: list[str] = []
        for name, param in self._signature.parameters.items():
            if param.kind <= param.VAR_POSITIONAL:
                names += [name] * (len(bound.arguments.get(name, ())) if param.kind == param.VAR_POSITIONAL else 1)
        return (*names[: len(positional)], *keywords), (*positional, *keywords.values()), len(positional)

    def _is_constant(self, name: str, value: Any) -> bool:
        """Whether the function sees this argument as a Python value, and not as an operand of the kernel."""
        if name in self._static:
            return not _is_an_array(value) and type(value) is not list
        return _is_constant_by_type(value)

    def _is_nested(self, name: str, value: Any) -> bool:
        """Whether this argument, or part of one, is a container whose items are taken one by one."""
        if not is_container(value):
            return False
        leaves = leaves_of(value)
        if any(map(_is_an_array, leaves)):
            return True
        if name in self._static:
            return False
        # A list of numbers is an array.
        is_an_array = type(value) is list and all(isinstance(leaf, (*_NUMBERS, np.generic)) for leaf in leaves)
        return not is_an_array and not _is_constant_by_type(value)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], read: Reader) -> Call:
        names, values, positional_count = self._name_arguments(args, kwargs)
        arrays, operands = [], []
        key_parts: list[Any] = []
        function = self._function
        are_plain = _ARRAY_TYPES.issuperset(map(type, values))
        if not are_plain and any(map(self._is_nested, names, values)):
            parts = [flatten(value, functools.partial(self._is_nested, name)) for name, value in zip(names, values)]
            key_parts += [names[positional_count:], structures := tuple(structure for _, structure in parts)]
            function = functools.partial(_call_nested, function, structures, names[positional_count:])
            names = tuple(name for name, (leaves, _) in zip(names, parts) for _ in leaves)
            values, positional_count = [leaf for leaves, _ in parts for leaf in leaves], len(names)
        for name, value in zip(names, values):
            if not are_plain and name in self._inout and not _is_an_array(value):
                raise TypeError(f"`{name}` is `inout`, so it must be an array, not {type(value).__name__}")
            if not are_plain and self._is_constant(name, value):
                key_parts.append(_as_key(value))
                continue
            operand = read_argument(name, value, read)
            key_parts.append((operand.kind, library_key(value)))
            arrays.append(value)
            operands.append(operand)
            if not are_plain and _is_an_array(value):
                _ARRAY_TYPES.add(type(value))
        key: Hashable = (names, positional_count, *key_parts)
        try:
            found = self._find(function, key, values, read)
            found = found or self._find(function, (key, *[operand.shape for operand in operands]), values, read)
        except TypeError:
            # The key may be unhashable. Looking for the cause only here keeps the check out of every other call.
            self._require_hashable(names, values)
            raise
        if found is None:
            found = self._trace(function, key, names, values, positional_count, operands, read)
            # Tracing ran the user's code, which may have written to an array, so validate the arrays again.
            operands = [read(array) for array in arrays]
        self._last, traced, read = found
        return bind_traced(found[0], traced, arrays, operands, read)

    def _require_hashable(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values):
            if self._is_constant(name, value) and type(value).__hash__ is None:
                raise TypeError(
                    f"`{name}` is `static`, so it must be hashable, and a {type(value).__name__} is not; "
                    "use a frozen dataclass, or let the function read it from outside"
                ) from None

    def _find(
        self, function: Any, key: Hashable, values: Sequence[Any], read: Reader
    ) -> tuple[Kernel, Trace, Reader] | None:
        """The first trace under `key` whose guards pass, with its kernel and the reader for its operands."""
        for kernel, guarded in self._traces.get(key, ()):
            if not guarded.guards.reads:
                return kernel, guarded.traced, read
            if bound := guarded.bind((function, *values), read):
                return kernel, *bound
        return None

    def _trace(
        self,
        function: Callable[..., Any],
        key: Hashable,
        names: Sequence[str],
        values: Sequence[Any],
        positional_count: int,
        operands: Sequence[Any],
        read: Reader,
    ) -> tuple[Kernel, Trace, Reader]:
        """Traces the function, and caches the trace if it can be guarded. Returns the same triple as `_find`."""
        remaining = iter(operands)

        def argument(name: str, value: Any) -> Argument:
            return Argument(name, next(remaining), name in self._static, name in self._inout, value)

        arguments = [
            value if self._is_constant(name, value) else argument(name, value) for name, value in zip(names, values)
        ]
        keywords = dict(zip(names[positional_count:], arguments[positional_count:]))

        def tracer(function: Callable[..., Any]) -> Trace:
            return trace(function, arguments[:positional_count], keywords, self._formats)

        watcher = self._watchers.get(key) or _cache_put(self._watchers, key, Watcher())
        roots = (function, *values)
        guarded = watcher.trace(tracer, roots, read)
        if guarded is None or not (bound := guarded.bind(roots, read)):
            # No trace can be guarded, so trace against the real objects, for this call only.
            traced = watcher.trace_unguarded(tracer, function)
            return Kernel(traced.source, self._options), traced, read
        new_entry = _CachedTrace(Kernel(guarded.traced.source, self._options), guarded)
        key = (key, *[operand.shape for operand in operands]) if guarded.traced.reads_a_shape else key
        # Drop older traces that hold a copy of an outside array, so that such copies do not pile up.
        older = [entry for entry in self._traces.get(key, ()) if not entry.guarded.holds_array_copy]
        _cache_put(self._traces, key, (new_entry, *older)[:_MAX_VARIANTS])
        return new_entry.kernel, bound[0], bound[1]

    def _latest(self) -> Kernel:
        if self._last is None:
            raise TypeError("the function has not been called yet, so its arguments are needed")
        return self._last

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # When called from a function that is being traced, become part of that function's kernel.
        if not kwargs and _ARRAY_TYPES.issuperset(map(type, args)):
            return Compiled.__call__(self, *args)
        if any(map(is_traced, args)) or (kwargs or active.get()) and any(map(is_traced, leaves_of((args, kwargs)))):
            return self._function(*args, **kwargs)
        return Compiled.__call__(self, *args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"sparsec.jit({self._function!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # `pickle` finds a function by its name, but after `@jit` that name refers to this object. `cloudpickle` stores
        # the function's code instead.
        return _restore, (cloudpickle.dumps((self._function, self._static, self._inout, self._formats, self._options)),)


def _restore(pickled: bytes) -> Jitted:
    return Jitted(*cloudpickle.loads(pickled))


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    static: str | int | Sequence[str | int] = (),
    inout: str | int | Sequence[str | int] = (),
    out_format: str | Sequence[str | None] | None = None,
    target: str | None = None,
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    disable: str | Sequence[str] = (),
    schedule: str | None = None,
    tune: bool | float = False,
) -> Jitted: ...


@overload
def jit(
    *,
    static: str | int | Sequence[str | int] = (),
    inout: str | int | Sequence[str | int] = (),
    out_format: str | Sequence[str | None] | None = None,
    target: str | None = None,
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    disable: str | Sequence[str] = (),
    schedule: str | None = None,
    tune: bool | float = False,
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static: str | int | Sequence[str | int] = (),
    inout: str | int | Sequence[str | int] = (),
    out_format: str | Sequence[str | None] | None = None,
    target: str | None = None,
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    disable: str | Sequence[str] = (),
    schedule: str | None = None,
    tune: bool | float = False,
) -> Any:
    """Compiles a function of arrays into one kernel.

    Args:
        static: Parameters, by name or position, that are the same from call to call. An array is inspected and repacked
            once. Anything else is an ordinary Python value in the function.
        inout: Parameters, by name or position, that the function changes in place, as in `w -= g`. The caller's array
            is updated.
        out_format: The format of the result, or one format for each result. By default it follows the operands.
        target: What runs the kernel, as the command's `--target` names it. By default it is "cuda" in a call
            that has an array on the GPU, and "cpu" in any other.
        threads: The most threads that a call uses. The default is one for each core.
        machine: The name or the file of a simulator's machine.
        settings: Values that override keys of that machine's description.
        disable: The optimisations to leave out, as the command's `--disable` names them.
        schedule: The loops to use, as the method `schedule` returns them.
        tune: Whether the first call of each class of sizes times other schedules and keeps the fastest, or for how many
            seconds it may. The winner is kept on disk.
    """
    statics, inouts = ((option,) if isinstance(option, str | int) else tuple(option) for option in (static, inout))
    options = options_for(target, threads, machine, settings, disable, schedule, tune)

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, statics, inouts, out_format, options)

    return decorate if function is None else decorate(function)


def _einsum(subscripts: str, *operand: Any) -> Any:
    return np.einsum(subscripts, *operand)


@functools.lru_cache(maxsize=64)
def _einsum_with(out_format: str | None, options: Options) -> Jitted:
    return Jitted(_einsum, (), (), out_format, options)


def einsum(
    subscripts: str,
    /,
    *operands: Any,
    out_format: str | None = None,
    target: str | None = None,
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    disable: str | Sequence[str] = (),
) -> Any:
    """NumPy's `einsum` over dense and sparse operands, as one kernel. The options are those of `jit`."""
    options = options_for(target, threads, machine, settings, disable, None, False)
    return _einsum_with(out_format, options)(subscripts, *operands)
