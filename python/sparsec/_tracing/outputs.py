"""What a traced kernel's results are for: the function's own results, its updates, and its checks."""

import enum
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._libraries import JAX, NUMBERS, NUMPY, SCIPY, SCIPY_MATRIX, TORCH, Kind
from .._libraries.layout import Layout
from .._libraries.numpy import to_array
from .._tensor import Tensor, memory_of
from .elementwise import on_its_mask
from .errors import TraceError, no_contents
from .program import Program
from .value import Value, is_half
from .variable import Variable

# Given the results and the caller's arrays.
Builder = Callable[[Sequence[Any], Sequence[Any]], Any]

_CONSTANTS = (*NUMBERS, str, bytes, type(None), type, np.dtype, np.generic, enum.Enum)


class Result(NamedTuple):
    """An array that a call makes, from the kernel's result of the same number."""

    kind: Kind
    # The layout that it must have, where its format does not decide that.
    layout: Layout | None = None
    is_tensor: bool = False
    # The number of the kernel's result whose zeros say which entries are dropped: its own, or a mask's.
    mask: int | None = None

    def write(self, tensor: _native.Tensor) -> Any:
        kind = self.kind
        if not tensor.is_dense:
            if self.is_tensor:
                return Tensor(tensor, kind.library, self.layout)
            return kind.library.write_sparse(tensor, self.layout)
        if kind.library is not NUMPY:
            return kind.library.write_dense(tensor)
        array = to_array(tensor)
        return array if not kind.is_scalar else array.item() if kind.is_weak else array[()]


class Commit(NamedTuple):
    """An `Update`, whose operands are results."""

    name: str
    parameter: int
    replay: Callable[..., Any]
    operands: Sequence[int]
    indices: Sequence[tuple[int, int]]


class Outputs(NamedTuple):
    results: Sequence[Result]
    build: Builder
    commits: Sequence[Commit]
    # The number of a result of the kernel, and what to raise if it is true.
    checks: Sequence[tuple[int, type[Exception], str]]

    def deliver(self, tensors: list[_native.Tensor], arrays: Sequence[Any]) -> Any:
        """What the function returns, once its updates have been made."""
        for number, error, message in self.checks:
            if to_array(tensors[number]):
                raise error(message)
        results = []
        for number, own in enumerate(self.results):
            if own.mask is not None:
                # No other handle may stay, or the arrays that the two share would be copied on their way out.
                tensors[number] = tensors[number].retain(tensors[own.mask])
            results.append(own.write(tensors[number]))
        if self.commits:
            self._commit(results, arrays)
        return self.build(results, arrays)

    def _commit(self, results: Sequence[Any], arrays: Sequence[Any]) -> None:
        """All that could stop an update is found before the first is made."""
        for number, name in {own.parameter: own.name for own in self.commits}.items():
            _require_writable(name, arrays[number], [*arrays[:number], *arrays[number + 1 :]])
        for name, parameter, _, operands, indices in self.commits:
            for place, axis in indices:
                ids, size = np.asarray(results[operands[place]]), arrays[parameter].shape[axis]
                if len(outside := ids[(ids < -size) | (ids >= size)]):
                    raise ValueError(
                        f"the index {outside[0]} is out of range for axis {axis} of `{name}`, of size {size}"
                    )
        for _, parameter, replay, operands, _ in self.commits:
            replay(arrays[parameter], *(results[own] for own in operands))


def _require_writable(name: str, array: Any, others: Sequence[Any]) -> None:
    memory = memory_of(array)
    is_repeated = any(size > 1 and not step for own in memory if own.size for size, step in zip(own.shape, own.strides))
    if is_repeated or not all(own.flags.writeable for own in memory) or _is_frozen(array):
        raise ValueError(f"`{name}` is named in `inout=`, but it is read-only, or is a broadcast of a smaller array")
    for other in others:
        if other is array or any(_overlap(own, theirs) for own in memory for theirs in memory_of(other)):
            raise ValueError(
                f"`{name}` is named in `inout=`, but shares memory with another operand; pass a copy of that"
            )


def _is_frozen(array: Any) -> bool:
    if not hasattr(array, "is_inference"):
        return False
    import torch

    return array.is_inference() and not torch.is_inference_mode_enabled()


def _overlap(first: Any, second: Any) -> bool:
    try:
        return np.shares_memory(first, second, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class Collector:
    """Lists the kernel's results."""

    def __init__(
        self,
        program: Program,
        variable_of: Callable[[Any], Variable],
        changed: Sequence[tuple[int, str, Variable]],
        wants_tensors: bool,
    ) -> None:
        """`changed` has the number, the name and the variable of each parameter that the function has changed."""
        self._program, self._variable_of = program, variable_of
        self._changed, self._wants_tensors = changed, wants_tensors
        self._returned: list[Variable] = []

    def _builder(self, returned: Any) -> Builder:
        """What puts the results of a call together as `returned` is."""
        container = type(returned)
        if container in (dict, OrderedDict):
            items = [(key, self._builder(own)) for key, own in returned.items()]
            return lambda *call: container((key, build(*call)) for key, build in items)
        if issubclass(container, tuple) or container is list:
            make, parts = getattr(container, "_make", container), list(map(self._builder, returned))
            return lambda *call: make([build(*call) for build in parts])
        if container is str and "Traced(" in returned:
            raise TraceError(no_contents("be written as text"))
        if issubclass(container, _CONSTANTS):
            return lambda *_: returned
        variable = self._variable_of(returned)
        if numbers := [number for number, _, own in self._changed if own is variable]:
            copy = "clone" if variable.kind.library is TORCH else "copy"
            return lambda _, arrays: getattr(arrays[numbers[0]], copy)()
        place = len(self._returned)
        self._returned.append(variable)
        return lambda results, _: results[place]

    def finish(self, returned: Any, formats: str | Sequence[str | None] | None) -> tuple[str, Outputs]:
        """The kernel's text, and what becomes of its results."""
        build = self._builder(returned)
        count = len(self._returned)
        formats = [formats] * count if formats is None or isinstance(formats, str) else formats
        if len(formats) != count:
            raise ValueError(f"`out_format` has {len(formats)} formats, but the function returns {count} arrays")
        planned = [self._plan(own.value, own.kind, format) for own, format in zip(self._returned, formats)]
        commits = []
        for number, name, variable in self._changed:
            for update in variable.updates:
                places = range(len(planned), len(planned) + len(update.operands))
                commits.append(Commit(name, number, update.replay, places, update.indices))
                planned += [_operand(*own) for own in update.operands]
        values, texts = [own[0] for own in planned], [own[1] for own in planned]
        results = []
        for number, (value, format, result) in enumerate(planned):
            # Under an `implicitVal`, an absent entry is no zero.
            can_drop = format != "dense" and "implicitVal" not in format
            if can_drop and value.mask is not None and value.is_sparse:
                result = result._replace(mask=len(values))
                values.append(value.mask)
                texts.append(format)
            elif can_drop and value.mask is not None and value.fill is None:
                values[number] = on_its_mask(self._program, value, format)
            results.append(result._replace(mask=number) if can_drop and value.drops_zeros else result)
        checks = [(len(values) + place, *own[1:]) for place, own in enumerate(self._program.checks)]
        # A kernel needs a result.
        values += [own.is_found for own in self._program.checks] or [Value.constant(False)] * (not values)
        texts += ["dense"] * (len(values) - len(texts))
        return self._program.source(values, texts), Outputs(results, build, commits, checks)

    def _plan(self, value: Value, kind: Kind, asked: str | None) -> tuple[Value, str, Result]:
        is_scipys = kind.library is not TORCH and kind.library is not JAX
        # PyTorch and JAX hold a product with a dense operand as a sparse array if it is spelled as a sum.
        is_product = not is_scipys and value.has_dense_factor and not value.is_sparse
        if not value.ndim or asked is None and (kind.layout is None or is_product):
            return value, "dense", Result(kind)
        format = asked or _format_for(value, kind)
        if is_scipys and is_half(value.dtype) and format != "dense" and not self._wants_tensors:
            raise TraceError(f"SciPy has no sparse arrays of {value.dtype}; convert the result by `astype(np.float32)`")
        return value, format, Result(kind, None if asked else kind.layout, self._wants_tensors)


def _format_for(value: Value, kind: Kind) -> str:
    format, layout = value.sparse_format(), kind.layout
    assert layout
    if (
        kind.library in (SCIPY, SCIPY_MATRIX)
        and value.has_dropped
        and format not in ("csr", "csc", "coo", "dcsr", "dcsc")
    ):
        # Blocks, diagonals and groups would keep some of the zeros that SciPy drops.
        return format if layout.name == format[:3] == "bsr" else "csr" if value.ndim == 2 else "coo"
    if (
        value.suited_format()
        or layout.has_blocks
        or layout.is_plain
        and (kind.library is not JAX or layout.name != "coo")
    ):
        return format
    return layout.format(value.ndim)


def _operand(value: Value, kind: Kind) -> tuple[Value, str, Result]:
    """A sparse one has the very layout that the library was found to take."""
    return value, kind.layout.format(value.ndim) if kind.layout else "dense", Result(kind, kind.layout)
