"""Calls a native kernel, and caches the work done on its `static` operands.

The compiler inspects and repacks a `static` operand, which pays off only over many calls. Python's callers pass all the
arguments each time, so a `Runner` recognises the static arrays by identity, checks their contents against a copy, and
prepares the kernel again only if they differ. Where that check would cost more than preparing gains, as it does for one
product with a vector, the arrays are treated as any others.
"""

import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from . import _native
from ._libraries.gpu import Native, Stream, on_gpu, on_host

# What it costs to read a byte of an array and of its copy from the outer caches.
_COMPARED_BYTE_CYCLES = 0.25


class _PreparedEntry(NamedTuple):
    """A kernel that has been prepared for one set of static arrays."""

    # None if it does not pay.
    prepared: _native.Prepared | None
    # Copies of the static operands, against which later calls are compared.
    operands: list[Native]
    # Weak references to the static arrays. Their callbacks drop this cache entry when an array is freed.
    weak_refs: list[weakref.ref[Any]]


class Runner:
    def __init__(self, kernel: _native.Kernel) -> None:
        self.kernel = self.latest_kernel = kernel
        self.is_on_gpu = kernel.target in ("cuda", "cusparse")
        self._static_indices = [index for index, parameter in enumerate(kernel.parameters) if parameter.is_static]
        # Keyed by the `id` of each static array.
        self._prepared: dict[tuple[int, ...], _PreparedEntry] = {}

    @cached_property
    def splits(self) -> list[_native.Split]:
        """The cluster splits: the ways in which the kernel can be divided among Dask's workers."""
        return self.kernel.splits()

    @cached_property
    def _without_static(self) -> _native.Kernel:
        return self.kernel.without_static()

    def kernel_for(self, operands: Sequence[Native]) -> _native.Kernel:
        """The kernel that a call with these operands would run."""
        return self.kernel if self._repays_comparing(operands) else self._without_static

    def run(self, arrays: Sequence[Any], operands: Sequence[_native.Tensor]) -> list[_native.Tensor]:
        """Runs the kernel on `operands`, the native tensors that were read from the caller's `arrays`."""
        if not self._static_indices:
            return self.kernel.call(operands)
        prepared = self._prepared_for(arrays, operands)
        self.latest_kernel = self.kernel if prepared else self._without_static
        if prepared is None:
            return self._without_static.call(operands)
        return prepared.call([operand for index, operand in enumerate(operands) if index not in self._static_indices])

    def run_on_gpu(
        self, arrays: Sequence[Any], operands: Sequence[Native], stream: Stream, allocators: Sequence[Any]
    ) -> list[Any]:
        """Like `run`, but the operands may be anywhere, and the results are on the GPU.

        `allocators` is as `_native.Kernel.call_on_gpu` takes it. A target that is no GPU runs on copies.
        """
        if not self.is_on_gpu:
            return [on_gpu(result, stream) for result in self.run(arrays, list(map(on_host, operands)))]
        # To see whether a library's GPU array has changed, each call would have to wait for the GPU.
        is_prepared = self._static_indices and not any(
            getattr(operands[index], "is_borrowed", False) for index in self._static_indices
        )
        prepared = self._prepared_for(arrays, operands) if is_prepared else None
        return self.kernel.call_on_gpu(operands, stream, allocators, prepared)

    def _prepared_for(self, arrays: Sequence[Any], operands: Sequence[Native]) -> _native.Prepared | None:
        # Numbers and lists take no weak reference, so nothing would drop their entries. They all use the key 0.
        key = tuple(id(arrays[index]) if type(arrays[index]).__weakrefoffset__ else 0 for index in self._static_indices)
        entry = self._prepared.get(key)
        # The caller may have written to a static array since it was prepared.
        if not entry or not all(
            old.is_identical_to(operands[index]) for old, index in zip(entry.operands, self._static_indices)
        ):
            entry = self._prepared[key] = self._prepare(key, arrays, operands)
        return entry.prepared

    def _prepare(self, key: tuple[int, ...], arrays: Sequence[Any], operands: Sequence[Native]) -> _PreparedEntry:
        entries = self._prepared
        watched = [arrays[index] for index, identity in zip(self._static_indices, key) if identity]
        weak_refs = [weakref.ref(array, lambda _: entries.pop(key, None)) for array in watched]
        # With no copy to compare, only an array's identity can tell when to decide again.
        if all(key) and not self._repays_comparing(operands):
            return _PreparedEntry(None, [], weak_refs)
        arguments = [
            operand.copy() if index in self._static_indices else operand for index, operand in enumerate(operands)
        ]
        return _PreparedEntry(
            self.kernel.prepare(list(map(on_host, arguments))),
            [arguments[index] for index in self._static_indices],
            weak_refs,
        )

    def _repays_comparing(self, operands: Sequence[Native]) -> bool:
        # A tensor that owns its memory shares it with its copy, and so is compared at no cost.
        statics = [operands[index] for index in self._static_indices]
        compared_bytes = sum(operand.bytes for operand in statics if getattr(operand, "borrowed_arrays", None))
        if not compared_bytes or self.kernel.target not in ("llvm", "cranelift"):
            return True
        return self.kernel.static_saving(list(map(on_host, operands))) >= _COMPARED_BYTE_CYCLES * compared_bytes
