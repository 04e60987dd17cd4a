"""Calls of a native kernel, whose `static` operands are prepared once."""

import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from . import _native


class _Held(NamedTuple):
    prepared: _native.Prepared
    operands: list[_native.Tensor]
    # Each forgets the entry when its array is freed.
    watches: list[weakref.ref[Any]]


class Runner:
    def __init__(self, kernel: _native.Kernel) -> None:
        self.kernel = kernel
        self._statics = [number for number, parameter in enumerate(kernel.parameters) if parameter.is_static]
        self._held: dict[tuple[int, ...], _Held] = {}

    @cached_property
    def splits(self) -> list[_native.Split]:
        return self.kernel.splits()

    def run(self, arrays: Sequence[Any], operands: Sequence[_native.Tensor]) -> list[_native.Tensor]:
        """`operands` are the caller's `arrays`, as they were read."""
        if not self._statics:
            return self.kernel.call(operands)
        # Numbers and lists cannot be watched, so they all share a place.
        key = tuple(id(arrays[own]) if type(arrays[own]).__weakrefoffset__ else 0 for own in self._statics)
        held = self._held.get(key)
        # The caller may have written to an array since.
        if not held or not all(old.is_identical_to(operands[own]) for old, own in zip(held.operands, self._statics)):
            held = self._held[key] = self._prepare(key, arrays, operands)
        return held.prepared.call([operand for number, operand in enumerate(operands) if number not in self._statics])

    def _prepare(self, key: tuple[int, ...], arrays: Sequence[Any], operands: Sequence[_native.Tensor]) -> _Held:
        arguments = [operand.copy() if number in self._statics else operand for number, operand in enumerate(operands)]
        all_held = self._held
        watched = [arrays[number] for number, identity in zip(self._statics, key) if identity]
        watches = [weakref.ref(array, lambda _: all_held.pop(key, None)) for array in watched]
        return _Held(self.kernel.prepare(arguments), [arguments[number] for number in self._statics], watches)
