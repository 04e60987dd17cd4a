"""Python functions as kernels, each traced once for a class of arguments."""

import enum
import functools
import inspect
import os
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, final, overload

import cloudpickle
import numpy as np

from ._kernel import Call, Compiled, Kernel, Options, Reader, call_of, options_for, read_argument
from ._libraries import library_key
from ._outside import Guarded, Watcher
from ._tracing import Argument, Trace, is_traced, trace

# Past this many classes of arguments a function forgets the oldest, and likewise among the traces for one class.
_MAX_KEYS = 256
_MAX_VARIANTS = 8

_NUMBERS = (int, float, complex)
_PLAIN = (bool, str, type(None), type, np.dtype, enum.Enum)


class _Trace(NamedTuple):
    kernel: Kernel
    guarded: Guarded


def _remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(cache) >= _MAX_KEYS and key not in cache:
        cache.pop(next(iter(cache)), None)
    cache[key] = value
    return value


def _as_key(constant: Any) -> tuple[Any, ...]:
    """Tells apart values that are equal but act differently, such as 1 and 1.0."""
    if isinstance(constant, tuple):
        return type(constant), *map(_as_key, constant)
    return type(constant), repr(constant) if isinstance(constant, (*_NUMBERS, np.number)) else constant


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(isinstance(own, (*_NUMBERS, np.number)) or _is_plain(own) for own in value)
    return isinstance(value, _PLAIN)


def _is_an_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic | type)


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
        self._static = tuple(self._parameter("static", own) for own in static)
        self._inout = tuple(self._parameter("inout", own) for own in inout)
        for name in self._inout:
            if name in self._static:
                raise ValueError(f"`{name}` cannot be both `static` and `inout`")
        # Any other default is an outside value of the function. An option needs its array to be an argument.
        self._array_defaults = [own for own in (*self._static, *self._inout) if _is_an_array(parameters[own].default)]
        is_simple = all(own.kind <= own.POSITIONAL_OR_KEYWORD for own in parameters.values())
        self._simple_names = tuple(parameters) if is_simple else None
        # The key of a trace that has read a shape ends in the exact shapes. Its traces differ in their outside values.
        self._traces: dict[Hashable, tuple[_Trace, ...]] = {}
        self._watchers: dict[Hashable, Watcher] = {}
        self._last: Kernel | None = None

    def _parameter(self, option: str, wanted: str | int) -> str:
        names = list(self._signature.parameters)
        if isinstance(wanted, int) and 0 <= wanted < len(names):
            return names[wanted]
        if wanted not in names:
            raise ValueError(f"`{option}` names {wanted!r}, but the parameters are ({', '.join(names)})")
        return str(wanted)

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[str, ...], Sequence[Any], int]:
        """The name and the value of each argument, and how many of them go by position."""
        if not kwargs and self._simple_names is not None and len(args) == len(self._simple_names):
            return self._simple_names, args, len(args)
        bound = self._signature.bind(*args, **kwargs)
        if any(name not in bound.arguments for name in self._array_defaults):
            # The defaults may have been replaced.
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
        positional, keywords = bound.args, bound.kwargs
        names: list[str] = []
        for name, own in self._signature.parameters.items():
            if own.kind <= own.VAR_POSITIONAL:
                names += [name] * (len(bound.arguments.get(name, ())) if own.kind == own.VAR_POSITIONAL else 1)
        return (*names[: len(positional)], *keywords), (*positional, *keywords.values()), len(positional)

    def _is_constant(self, name: str, value: Any) -> bool:
        if name in self._static:
            return not _is_an_array(value) and type(value) is not list
        return _is_plain(value)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], read: Reader) -> Call:
        names, values, by_position = self._named(args, kwargs)
        arrays, operands = [], []
        kinds: list[Any] = []
        for name, value in zip(names, values):
            if name in self._inout and not _is_an_array(value):
                raise TypeError(f"`{name}` is `inout`, so it must be an array, not {type(value).__name__}")
            if self._is_constant(name, value):
                if type(value).__hash__ is None:
                    raise TypeError(
                        f"`{name}` is `static`, so it must be hashable, and a {type(value).__name__} is not; "
                        "use a frozen dataclass, or let the function read it from outside"
                    )
                kinds.append(_as_key(value))
                continue
            operand = read_argument(name, value, read)
            kinds.append((operand.kind, library_key(value)))
            arrays.append(value)
            operands.append(operand)
        key: Hashable = (names, by_position, *kinds)
        found = self._find(key, values, read) or self._find((key, *[own.shape for own in operands]), values, read)
        if found is None:
            found = self._trace(key, names, values, by_position, operands, read)
            # The function may have written to an array since it was checked.
            operands = [read(array) for array in arrays]
        self._last, traced, read = found
        return call_of(found[0], traced, arrays, operands, read)

    def _find(self, key: Hashable, values: Sequence[Any], read: Reader) -> tuple[Kernel, Trace, Reader] | None:
        for kernel, guarded in self._traces.get(key, ()):
            if not guarded.guards.reads:
                return kernel, guarded.traced, read
            if bound := guarded.bind((self._function, *values), read):
                return kernel, *bound
        return None

    def _trace(
        self,
        key: Hashable,
        names: Sequence[str],
        values: Sequence[Any],
        by_position: int,
        operands: Sequence[Any],
        read: Reader,
    ) -> tuple[Kernel, Trace, Reader]:
        remaining = iter(operands)

        def argument(name: str, value: Any) -> Argument:
            return Argument(name, next(remaining), name in self._static, name in self._inout, value)

        arguments = [
            value if self._is_constant(name, value) else argument(name, value) for name, value in zip(names, values)
        ]
        keywords = dict(zip(names[by_position:], arguments[by_position:]))

        def tracer(function: Callable[..., Any]) -> Trace:
            return trace(function, arguments[:by_position], keywords, self._formats)

        watcher, roots = self._watchers.get(key) or _remember(self._watchers, key, Watcher()), (self._function, *values)
        guarded = watcher.trace(tracer, roots, read)
        if guarded is None or not (bound := guarded.bind(roots, read)):
            traced = tracer(self._function)
            watcher.note_miss()
            return Kernel(traced.source, self._options), traced, read
        made = _Trace(Kernel(guarded.traced.source, self._options), guarded)
        key = (key, *[own.shape for own in operands]) if guarded.traced.reads_a_shape else key
        older = [own for own in self._traces.get(key, ()) if not own.guarded.is_bulky]
        _remember(self._traces, key, (made, *older)[:_MAX_VARIANTS])
        return made.kernel, bound[0], bound[1]

    def _latest(self) -> Kernel:
        if self._last is None:
            raise TypeError("the function has not been called yet, so its arguments are needed")
        return self._last

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(is_traced, args)) or kwargs and any(map(is_traced, kwargs.values())):
            return self._function(*args, **kwargs)
        return Compiled.__call__(self, *args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"sparsec.jit({self._function!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The function's name now stands for this object, so `pickle` could not find the function by it.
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
    target: str = "cpu",
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Jitted: ...


@overload
def jit(
    *,
    static: str | int | Sequence[str | int] = (),
    inout: str | int | Sequence[str | int] = (),
    out_format: str | Sequence[str | None] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static: str | int | Sequence[str | int] = (),
    inout: str | int | Sequence[str | int] = (),
    out_format: str | Sequence[str | None] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    machine: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Any:
    """Compiles a function of arrays into one kernel.

    Args:
        static: Parameters, by name or position, that are the same from call to call. An array is inspected and repacked
            once. Anything else is an ordinary Python value in the function.
        inout: Parameters, by name or position, that the function changes in place, as in `w -= g`. The caller's array is
            updated.
        out_format: The format of the result, or of each. By default it follows the operands.
        target: What runs the kernel, as the command's `--target` names it.
        threads: The most threads that a call uses. The default is one for each core.
        machine: The name or the file of a simulator's machine.
        settings: Changes to that machine.
    """
    statics, inouts = ((own,) if isinstance(own, str | int) else tuple(own) for own in (static, inout))
    options = options_for(target, threads, machine, settings)

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, statics, inouts, out_format, options)

    return decorate if function is None else decorate(function)


@functools.lru_cache(maxsize=64)
def _einsum_with(out_format: str | None, target: str, threads: int | None) -> Jitted:
    def einsum(subscripts: str, *operand: Any) -> Any:
        return np.einsum(subscripts, *operand)

    return jit(einsum, out_format=out_format, target=target, threads=threads)


def einsum(
    subscripts: str, /, *operands: Any, out_format: str | None = None, target: str = "cpu", threads: int | None = None
) -> Any:
    """NumPy's `einsum` over dense and sparse operands, as one kernel."""
    return _einsum_with(out_format, target, threads)(subscripts, *operands)
