"""Keeps a trace true to the values that its function reads from outside: globals, closures, attributes and items.

A function is traced against a `mirror` of its surroundings, which copies each object as the function reaches it, so that the user's
own are never touched. Each read becomes one of the trace's `guards`, which a call repeats before it uses the trace. An array is
given as a `hidden` argument, and so is a number once it has been seen to change. One that the function needs as a Python value, as
in `range(n)`, makes that attempt fail, and is fixed in the next.

A function that has written to the mirror, fails only there, or reaches an object that has no copy and is not `opaque`, is traced
against the real objects instead, for one call. That is slower, and gives what the plain function gives.
"""

import functools
import gc
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from .._kernel import Reader
from .._tracing import Trace, TraceError, is_traced
from .classes import ClassCopy
from .classify import PARTS, has_watched_instances, is_array, is_same
from .containers import LazyDict, LazyList
from .guards import Check, Guards, same_as, same_type_as
from .hidden import Hidden, fix, hide
from .mirror import Mirror, Unwatchable

# Traces its argument, which stands for the function.
Tracer = Callable[[Callable[..., Any]], Trace]


class Guarded(NamedTuple):
    """A trace, and when it may be used again."""

    traced: Trace
    guards: Guards
    # Whether it holds a copy of an outside array.
    is_bulky: bool

    def bind(self, roots: Sequence[Any], read: Reader) -> tuple[Trace, Reader] | None:
        """The trace with today's hidden arguments, and what reads them, unless something that it depends on has changed."""
        values = self.guards.values(roots)
        if values is None:
            return None
        traced = self.traced
        if not traced.captured:
            return traced, read
        captured, operands = list(traced.captured), {}
        for number, own in enumerate(captured):
            if type(own) is Hidden:
                value = captured[number] = values[own.place]
                try:
                    operand = operands[id(value)] = read(value)
                except (TypeError, ValueError):
                    return None
                if not own.fits(value, operand, traced.reads_a_shape):
                    return None
        return traced._replace(captured=captured), lambda array: operands.get(id(array)) or read(array)


class _Attempt:
    """One run of a function against a mirror, in which the values at the paths `fixed` are not hidden."""

    def __init__(self, watcher: "Watcher", roots: Sequence[Any], fixed: set[Hashable], read: Reader) -> None:
        self._watcher, self._fixed, self._read = watcher, fixed, read
        self._mirror = Mirror(roots, self._substitute)
        self._beside: Any = None
        self._is_bulky = self._hides_a_number = False
        # The size of each hidden value, in the order in which they were read.
        self.hidden: dict[Hashable, int] = {}
        self.numbers: dict[Hashable, Any] = {}
        self.logs: list[tuple[list[Any], list[Any]]] = []
        self.guarded: Guarded | None = None
        self.has_written = self.has_leaked = False

    def _substitute(self, place: int) -> tuple[Any, Check]:
        mirror = self._mirror
        value, path = mirror.values[place], mirror.paths[place]
        if is_a_number := not is_array(value):
            self.numbers[path] = value
        may_hide = path not in self._fixed and self._beside is not None
        if may_hide and (not is_a_number or self._watcher.has_changed(path, value)):
            self.hidden[path] = 0
            operand = self._read(value)
            self.hidden[path] = operand.bytes
            self._hides_a_number |= is_a_number
            return hide(self._beside, place, value, operand), same_type_as(value)
        self._is_bulky |= not is_a_number
        return (value, same_as(value)) if is_a_number else fix(mirror, value)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        self._beside = next(filter(is_traced, given), None)
        given = [own if is_traced(own) else self._mirror.reflect(place) for place, own in enumerate(given, 1)]
        return _unmirrored(self._mirror.reflect(0)(*given[: len(args)], **dict(zip(kwargs, given[len(args) :]))))

    def run(self, tracer: Tracer) -> "_Attempt":
        mirror = self._mirror
        try:
            traced = tracer(functools.update_wrapper(functools.partial(self._call), mirror.values[0], updated=()))
            changes = mirror.changes()
            self.has_written, self.has_leaked = bool(changes), _holds_a_stand_in(changes, {})
            # A dense value would be no fair price for a kernel saved.
            if not self.has_leaked and not (self._hides_a_number and traced.wants_a_scalar):
                self.guarded, self.logs = Guarded(traced, mirror.guards(), self._is_bulky), list(mirror.logs)
        except Unwatchable:
            self.hidden.clear()
        except Exception:  # noqa: BLE001, S110 - a fault of the function's own comes up again without the mirror
            pass
        finally:
            mirror.close()
        return self


class Watcher:
    """What the traces of a function, for one class of arguments, have learnt of its outside values. All is by path."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, Any] = {}
        self._changed: set[Hashable] = set()
        self._fixed: set[Hashable] = set()
        self._misses = 0

    def has_changed(self, path: Hashable, number: Any) -> bool:
        if not is_same(self._numbers.get(path, number), number):
            self._changed.add(path)
        return path in self._changed

    def trace(self, tracer: Tracer, roots: Sequence[Any], read: Reader) -> Guarded | None:
        """Traces the first of the `roots`, whose arguments are the rest. `None` if no trace can be used twice."""
        # A function that keeps missing is watched ever more rarely, since it then runs twice.
        if self._misses.bit_count() > 1:
            return None
        attempt, has_leaked = self._search(tracer, roots, read)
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

    def note_miss(self) -> None:
        """Counts a call that needed a trace of its own."""
        self._misses += 1

    def _search(self, tracer: Tracer, roots: Sequence[Any], read: Reader) -> tuple[_Attempt, bool]:
        """The attempt that fixes the least, or else the last, and whether any has let a stand-in out."""

        def run(more: Iterable[Hashable]) -> _Attempt:
            return _Attempt(self, roots, {*self._fixed, *more}, read).run(tracer)

        more: list[Hashable] = []
        best = run(more)
        has_leaked = best.has_leaked
        # Nothing tells which hidden value is at fault. The cheapest are fixed until the trace works, and then each that was
        # fixed before the last is hidden again if it can be.
        while best.guarded is None and best.hidden:
            more.append(min(reversed(best.hidden), key=best.hidden.__getitem__))
            best = run(more)
            has_leaked |= best.has_leaked
        if best.guarded is not None:
            for path in more[:-1]:
                fewer = [own for own in more if own != path]
                if (attempt := run(fewer)).guarded is not None:
                    best, more = attempt, fewer
            self._fixed = {*self._fixed, *more}
        return best, has_leaked


def _holds_a_stand_in(value: Any, seen: dict[int, Any]) -> bool:
    kind = type(value)
    if is_traced(value) or id(value) in seen:
        return is_traced(value)
    seen[id(value)] = value
    if kind is types.FunctionType:
        return _holds_a_stand_in(value.__closure__, seen)
    is_a_holder = kind is types.CellType or kind in PARTS or has_watched_instances(kind)
    # The collector lists what an object holds without running any of its code.
    return is_a_holder and any(_holds_a_stand_in(own, seen) for own in gc.get_referents(value))


def _unmirrored(result: Any) -> Any:
    """The tuples, lists and dictionaries of a result, with the user's own classes."""
    kind: Any = type(result)
    if isinstance(kind, ClassCopy) and isinstance(result, tuple):
        return tuple.__new__(vars(kind)["__original__"], map(_unmirrored, result))
    if kind in (tuple, list, LazyList):
        return (tuple if kind is tuple else list)(map(_unmirrored, result))
    return {key: _unmirrored(own) for key, own in result.items()} if kind in (dict, LazyDict) else result
