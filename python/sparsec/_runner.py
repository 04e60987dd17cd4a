"""Calls a native kernel, and caches the work done on its `static` operands.

The compiler inspects and repacks a `static` operand, which pays off only over many calls. Python's callers pass all the
arguments each time, so a `Runner` recognises the static arrays by identity, checks their contents against a copy, and
prepares the kernel again only if they differ.
"""

import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from . import _native


class _PreparedEntry(NamedTuple):
    """A kernel that has been prepared for one set of static arrays."""

    prepared: _native.Prepared
    # Copies of the static operands, against which later calls are compared.
    operands: list[_native.Tensor]
    # Weak references to the static arrays. Their callbacks drop this cache entry when an array is freed.
    weak_refs: list[weakref.ref[Any]]


class Runner:
    def __init__(self, kernel: _native.Kernel) -> None:
        self.kernel = kernel
        self._static_indices = [index for index, parameter in enumerate(kernel.parameters) if parameter.is_static]
        # Keyed by the `id` of each static array.
        self._prepared: dict[tuple[int, ...], _PreparedEntry] = {}

    @cached_property
    def splits(self) -> list[_native.Split]:
        """The cluster splits: the ways in which the kernel can be divided among Dask's workers."""
        return self.kernel.splits()

    def run(self, arrays: Sequence[Any], operands: Sequence[_native.Tensor]) -> list[_native.Tensor]:
        """Runs the kernel on `operands`, the native tensors that were read from the caller's `arrays`."""
        if not self._static_indices:
            return self.kernel.call(operands)
        # Numbers and lists take no weak reference, so nothing would drop their entries. They all use the key 0.
        key = tuple(id(arrays[index]) if type(arrays[index]).__weakrefoffset__ else 0 for index in self._static_indices)
        entry = self._prepared.get(key)
        # The caller may have written to a static array since it was prepared.
        if not entry or not all(
            old.is_identical_to(operands[index]) for old, index in zip(entry.operands, self._static_indices)
        ):
            entry = self._prepared[key] = self._prepare(key, arrays, operands)
        return entry.prepared.call(
            [operand for index, operand in enumerate(operands) if index not in self._static_indices]
        )

    def _prepare(
        self, key: tuple[int, ...], arrays: Sequence[Any], operands: Sequence[_native.Tensor]
    ) -> _PreparedEntry:
        arguments = [
            operand.copy() if index in self._static_indices else operand for index, operand in enumerate(operands)
        ]
        entries = self._prepared
        watched = [arrays[index] for index, identity in zip(self._static_indices, key) if identity]
        weak_refs = [weakref.ref(array, lambda _: entries.pop(key, None)) for array in watched]
        return _PreparedEntry(
            self.kernel.prepare(arguments), [arguments[index] for index in self._static_indices], weak_refs
        )
