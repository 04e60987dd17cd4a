"""Keeps a cached trace correct when the values that its function reads from outside change.

An *outside value* is whatever a function reads other than its array arguments: a global, a closure variable, a default,
or an attribute or item reached from one of those or from a `static` argument. A plain tracer would bake these into the
kernel, and give stale results after they change.

So the function is traced against a *mirror*: lazy copies of the objects that it reaches, which record each read and
absorb each write. The user's objects are not touched. Each read becomes a *guard*, which later calls repeat before they
use the trace. For `lambda x: config.scale * (w @ x)`:

```text
read                what the trace gets             what the guard checks
global `config`     a lazy copy                     it has the same type
`config.scale`      the number, as a constant       it has the same value
global `w`          a further kernel parameter      it has the same library, element type and format
```

Such a further parameter is a *hidden argument*. Arrays become hidden arguments, and so does a number once it has been
seen to change. If the function needs one as a Python value, as in `range(n)`, that attempt at tracing fails, and the
next attempt *freezes* the value: it is a constant, guarded by its contents.

Some functions cannot be guarded: those that write to outside state, fail only under the mirror, or reach an object that
cannot be copied and is not known to be constant. They are traced against the real objects in every call. That is
slower, but gives what the plain function gives.

    guards      the recorded reads, and how a call repeats them
    recorder    records reads while a trace runs
    mirror      decides what the function gets for each value that it reads
    containers  copies of dictionaries, lists and closure cells
    classes     copies of classes and their instances
    hidden      hidden arguments, and frozen arrays
    intercept   stand-ins for the libraries' functions
    opaque      values that need no copy
    classify    tests for the categories of value that the other modules tell apart
"""

import functools
import gc
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from .._kernel import Reader
from .._tracing import Trace, TraceError, is_traced
from .._tracing.program import Program, active
from .classes import ClassCopy
from .classify import WRAPPER_PARTS, has_watched_instances, is_array, is_same
from .containers import LazyDict, LazyList
from .guards import Check, Guards, same_as, same_type_as
from .hidden import Hidden, freeze, hide
from .intercept import with_stand_ins
from .mirror import Mirror
from .recorder import Unwatchable

# Traces the callable that it is given, which is the user's function or a wrapper of it.
Tracer = Callable[[Callable[..., Any]], Trace]


class Guarded(NamedTuple):
    """A trace, with the guards that say when it may be used again."""

    traced: Trace
    guards: Guards
    # Whether the guards keep a copy of a frozen array, which may be large.
    holds_array_copy: bool

    def bind(self, roots: Sequence[Any], read: Reader) -> tuple[Trace, Reader] | None:
        """Checks the guards, and fills in the current values of the hidden arguments.

        Returns the trace, and a reader that does not validate those values a second time. Returns `None` if something
        that the trace depends on has changed. `roots` are the function and its arguments.
        """
        values = self.guards.values(roots)
        if values is None:
            return None
        traced = self.traced
        if not traced.captured:
            return traced, read
        captured, operands = list(traced.captured), {}
        for index, capture in enumerate(captured):
            if type(capture) is Hidden:
                value = captured[index] = values[capture.value_id]
                try:
                    operand = operands[id(value)] = read(value)
                except (TypeError, ValueError):
                    return None
                if not capture.fits(value, operand, traced.reads_a_shape):
                    return None
        return traced._replace(captured=captured), lambda array: operands.get(id(array)) or read(array)


class _TraceAttempt:
    """One run of a function against a mirror. The values at the paths in `frozen` do not become hidden arguments."""

    def __init__(self, watcher: "Watcher", roots: Sequence[Any], frozen: set[Hashable], read: Reader) -> None:
        self._watcher, self._frozen, self._read = watcher, frozen, read
        self.program: Program | None = None
        # What the function raised, if the attempt failed for that reason.
        self.error: Exception | None = None
        self._mirror = Mirror(roots, self._substitute)
        # Any one of the traced arguments. It leads to the program to which hidden arguments are added.
        self._any_proxy: Any = None
        self._holds_array_copy = self._hides_a_number = False
        # The size in bytes of each hidden argument, by path, in the order in which they were read.
        self.hidden: dict[Hashable, int] = {}
        self.numbers: dict[Hashable, Any] = {}
        self.logs: list[tuple[list[Any], list[Any]]] = []
        # `None` if the attempt failed.
        self.guarded: Guarded | None = None
        # Whether the function changed outside state, and whether it stored a traced value there.
        self.has_written = self.has_leaked = False

    def _substitute(self, value_id: int) -> tuple[Any, Check]:
        """What the function gets for an outside array or number, and the check that guards it."""
        mirror = self._mirror
        value, path = mirror.values[value_id], mirror.paths[value_id]
        if is_a_number := not is_array(value):
            self.numbers[path] = value
        may_hide = path not in self._frozen and self._any_proxy is not None
        if may_hide and (not is_a_number or self._watcher.has_changed(path, value)):
            # List the path first, so that the next attempt can freeze the value if reading it raises.
            self.hidden[path] = 0
            operand = self._read(value)
            self.hidden[path] = operand.bytes
            self._hides_a_number |= is_a_number
            return hide(self._any_proxy, value_id, value, operand), same_type_as(value)
        self._holds_array_copy |= not is_a_number
        return (value, same_as(value)) if is_a_number else freeze(mirror, value)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the mirror's copy of the function, with copies of its constant arguments."""
        arguments, self.program = [*args, *kwargs.values()], active.get()
        self.program.traces_made_arrays = self._watcher.traces_made_arrays
        self._any_proxy = next(filter(is_traced, arguments), None)
        arguments = [
            argument if is_traced(argument) else self._mirror.reflect(value_id)
            for value_id, argument in enumerate(arguments, 1)
        ]
        return _unmirror(self._mirror.reflect(0)(*arguments[: len(args)], **dict(zip(kwargs, arguments[len(args) :]))))

    def run(self, tracer: Tracer) -> "_TraceAttempt":
        mirror = self._mirror
        try:
            traced = tracer(functools.update_wrapper(functools.partial(self._call), mirror.values[0], updated=()))
            changes = mirror.changes()
            self.has_written, self.has_leaked = bool(changes), _holds_a_proxy(changes, {})
            # If hiding a number may have made a sparse value dense, as `t` does in `a > t`, fail so that the number is
            # frozen. Compiling a kernel for each value costs less than a dense array.
            if not self.has_leaked and not (self._hides_a_number and traced.needs_scalar_value):
                self.guarded, self.logs = Guarded(traced, mirror.guards(), self._holds_array_copy), list(mirror.logs)
        except Unwatchable:
            self.hidden.clear()
        except Exception as error:  # noqa: BLE001 - a real error recurs when tracing without the mirror
            self.error = error
        finally:
            mirror.close()
        return self


class Watcher:
    """Traces a function for one cache key, and remembers which outside values to hide and which to freeze.

    Values are identified by their paths (see `Recorder`), which stay the same from trace to trace.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, Any] = {}
        self._changed: set[Hashable] = set()
        self._frozen: set[Hashable] = set()
        self._misses = 0
        # Whether the function gets proxies for the arrays that it makes (see `spellings.constructors`).
        self.traces_made_arrays = False
        # The error of the failed attempt that got furthest, and how far that was.
        self._failure: tuple[int, Exception] | None = None

    def has_changed(self, path: Hashable, number: Any) -> bool:
        """Whether the number at `path` differs from its value in the last trace, or has ever done so."""
        if not is_same(self._numbers.get(path, number), number):
            self._changed.add(path)
        return path in self._changed

    def trace(self, tracer: Tracer, roots: Sequence[Any], read: Reader) -> Guarded | None:
        """Traces the function `roots[0]`, whose arguments are `roots[1:]`. `None` if the trace cannot be reused."""
        # A failed attempt runs the function an extra time, so back off: try again only when the count of misses is 0 or
        # a power of two.
        if self._misses.bit_count() > 1:
            return None
        self._failure = None
        attempt, has_leaked = self._search(tracer, roots, read)
        if attempt.error and attempt.program and attempt.program.has_made_an_array and not has_leaked:
            self.traces_made_arrays ^= True
            attempt, _ = self._search(tracer, roots, read)
            self.traces_made_arrays ^= attempt.guarded is None
        if attempt.guarded is None and has_leaked:
            raise TraceError(
                "the function stores a traced value outside itself, or changes an outside array, and a later call could "
                "not do so again; return the value, or pass the array as an argument and name it in `inout=`"
            )
        if attempt.guarded is None or attempt.has_written:
            return None
        self._misses = 0
        self._numbers.update(attempt.numbers)
        for log, entries in attempt.logs:
            log.extend(entries)
        return attempt.guarded

    def trace_unguarded(self, tracer: Tracer, function: Callable[..., Any]) -> Trace:
        """Traces against the real objects, for one call only."""
        programs, failure = [], self._failure
        self._failure = None

        def call(*args: Any, **kwargs: Any) -> Any:
            programs.append(active.get())
            programs[0].traces_made_arrays = self.traces_made_arrays
            return with_stand_ins(function)(*args, **kwargs)

        try:
            traced = tracer(functools.update_wrapper(functools.partial(call), function, updated=()))
        except Exception:
            # The functions that this one calls get no stand-ins, so the mirror may have got further, to the real fault.
            if failure and programs and failure[0] > programs[0].progress:
                raise failure[1] from None
            raise
        self._misses += 1
        return traced

    def _search(self, tracer: Tracer, roots: Sequence[Any], read: Reader) -> tuple[_TraceAttempt, bool]:
        """Looks for a small set of values to freeze with which tracing succeeds.

        Returns the successful attempt, or else the last one, and whether any attempt stored a traced value outside the
        function.
        """

        def run(extra_frozen: Iterable[Hashable]) -> _TraceAttempt:
            return _TraceAttempt(self, roots, {*self._frozen, *extra_frozen}, read).run(tracer)

        extra_frozen: list[Hashable] = []
        best = run(extra_frozen)
        has_leaked = best.has_leaked
        # A failure does not say which hidden argument caused it. So freeze them one by one, smallest first, until
        # tracing succeeds. The last one was needed; then try hiding each of the others again.
        while best.guarded is None and best.hidden:
            extra_frozen.append(min(reversed(best.hidden), key=best.hidden.__getitem__))
            best = run(extra_frozen)
            has_leaked |= best.has_leaked
        if best.guarded is not None:
            for path in extra_frozen[:-1]:
                fewer = [other for other in extra_frozen if other != path]
                if (attempt := run(fewer)).guarded is not None:
                    best, extra_frozen = attempt, fewer
            self._frozen = {*self._frozen, *extra_frozen}
        elif best.error and best.program and best.program.progress > (self._failure or [-1])[0]:
            self._failure = best.program.progress, best.error
        return best, has_leaked


def _holds_a_proxy(value: Any, seen: dict[int, Any]) -> bool:
    """Whether a traced value can be reached from `value`. `seen` has the objects already visited, by `id`."""
    cls = type(value)
    if is_traced(value) or id(value) in seen:
        return is_traced(value)
    seen[id(value)] = value
    if cls is types.FunctionType:
        return _holds_a_proxy(value.__closure__, seen)
    is_container = cls is types.CellType or cls in WRAPPER_PARTS or has_watched_instances(cls)
    # The garbage collector lists what an object refers to without running any of the object's code.
    return is_container and any(_holds_a_proxy(referent, seen) for referent in gc.get_referents(value))


def _unmirror(result: Any) -> Any:
    """Rebuilds the tuples, lists and dictionaries in `result` with their original classes, not the mirror's."""
    cls: Any = type(result)
    if isinstance(cls, ClassCopy) and isinstance(result, tuple):
        return tuple.__new__(vars(cls)["__original__"], map(_unmirror, result))
    if cls in (tuple, list, LazyList):
        return (tuple if cls is tuple else list)(map(_unmirror, result))
    return {key: _unmirror(item) for key, item in result.items()} if cls in (dict, LazyDict) else result
