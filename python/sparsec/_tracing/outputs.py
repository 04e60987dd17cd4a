"""Maps between what a traced function returns and the flat list of results that its kernel has.

`Collector` runs once, at the end of a trace, and lists the kernel's results. `Outputs` runs after each call, and
converts them back. The results come in this order:

    1. the arrays that the function returns, taken out of their tuples, lists and dicts
    2. the operands of updates to `inout` arguments (see `updates`)
    3. masks that say which entries SciPy would have dropped
    4. one boolean for each run-time check
"""

import enum
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._libraries import JAX, NUMBERS, NUMPY, PYDATA, SCIPY, SCIPY_MATRIX, TORCH, ArrayKind, in_cupy
from .._libraries.gpu import NATIVE_CLASSES, GpuView
from .._libraries.layout import Layout
from .._libraries.numpy import to_array
from .._libraries.pydata import with_fill_value
from .._tensor import Tensor, memory_of
from .elementwise import restrict_to_mask
from .errors import TraceError, no_contents
from .program import Program
from .value import Value, is_half
from .variable import Variable

# Builds part of the function's return value, given the converted results and the caller's arrays.
Builder = Callable[[Sequence[Any], Sequence[Any]], Any]

_CONSTANTS = (*NUMBERS, str, bytes, type(None), type, np.dtype, np.generic, enum.Enum)


class Result(NamedTuple):
    """How to convert the kernel's result with the same index into an array of the caller's library."""

    kind: ArrayKind
    # The layout that the array must have, or `None` to choose it from the result's format.
    layout: Layout | None = None
    is_tensor: bool = False
    # Entries are dropped where the kernel's result with this index is zero. That is this result itself, or a mask.
    mask: int | None = None

    def write(self, tensor: Any) -> Any:
        # On the GPU, a kernel writes a dense result straight into one of PyTorch's tensors.
        if type(tensor) not in NATIVE_CLASSES:
            return tensor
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
    """An `Update` of the `inout` parameter `name`, with each operand given as the index of a result of the kernel."""

    name: str
    parameter: int
    replay: Callable[..., Any]
    operands: Sequence[int]
    indices: Sequence[tuple[int, int]]


class Outputs(NamedTuple):
    results: Sequence[Result]
    build: Builder
    commits: Sequence[Commit]
    # For each run-time check, the index of a boolean result, and the error and message to raise if it is true.
    checks: Sequence[tuple[int, type[Exception], str]]

    def deliver(self, tensors: list[Any], arrays: Sequence[Any]) -> Any:
        """Raises if a run-time check failed, applies the updates, and returns the function's value."""
        for index, error, message in self.checks:
            if to_array(tensors[index]):
                raise error(message)
        results = []
        for index, result in enumerate(self.results):
            if result.mask is not None:
                # Replace the list's item. If the old tensor stayed alive, `write` would have to copy the arrays that
                # the two share.
                tensors[index] = tensors[index].retain(tensors[result.mask])
            results.append(result.write(tensors[index]))
        if self.commits:
            self._commit(results, arrays)
        return self.build(results, arrays)

    def _commit(self, results: Sequence[Any], arrays: Sequence[Any]) -> None:
        """Applies the updates to the caller's arrays. All are validated first, so that a failure changes nothing."""
        for param_index, name in {commit.parameter: commit.name for commit in self.commits}.items():
            _require_writable(name, arrays[param_index], [*arrays[:param_index], *arrays[param_index + 1 :]])
        for name, parameter, _, operands, indices in self.commits:
            if any(_is_on_gpu(results[index]) for index in operands) and not _is_on_gpu(arrays[parameter]):
                raise ValueError(f"`{name}` is named in `inout=`, so it must be on the GPU with the other arrays")
            for operand_index, axis in indices:
                ids, size = results[operands[operand_index]], arrays[parameter].shape[axis]
                if len(outside := ids[(ids < -size) | (ids >= size)]):
                    raise ValueError(
                        f"the index {int(outside[0])} is out of range for axis {axis} of `{name}`, of size {size}"
                    )
        for _, parameter, replay, operands, _ in self.commits:
            replay(arrays[parameter], *(results[index] for index in operands))


def _require_writable(name: str, array: Any, others: Sequence[Any]) -> None:
    """Raises unless the `inout` argument `array` can be written, and overlaps none of the `others`."""
    memory = memory_of(array)
    is_repeated = any(
        size > 1 and not step for view in memory if all(view.shape) for size, step in zip(view.shape, view.strides)
    )
    is_writable = all(isinstance(view, GpuView) or view.flags.writeable for view in memory)
    if is_repeated or not is_writable or _is_inference_tensor(array):
        raise ValueError(f"`{name}` is named in `inout=`, but it is read-only, or is a broadcast of a smaller array")
    for other in others:
        if other is array or any(_overlap(view, other_view) for view in memory for other_view in memory_of(other)):
            raise ValueError(
                f"`{name}` is named in `inout=`, but shares memory with another operand; pass a copy of that"
            )


def _is_inference_tensor(array: Any) -> bool:
    """Whether `array` is a PyTorch inference tensor, which cannot be changed outside inference mode."""
    if not hasattr(array, "is_inference"):
        return False
    import torch

    return array.is_inference() and not torch.is_inference_mode_enabled()


def _is_on_gpu(array: Any) -> bool:
    return any(isinstance(view, GpuView) for view in memory_of(array))


def _overlap(first: Any, second: Any) -> bool:
    """Whether two views may share memory. On the GPU, views that only interleave count as overlapping."""
    if isinstance(first, GpuView) != isinstance(second, GpuView):
        return False
    if isinstance(first, GpuView):
        return max(first.bounds.start, second.bounds.start) < min(first.bounds.stop, second.bounds.stop)
    try:
        return np.shares_memory(first, second, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class Collector:
    """Lists the kernel's results at the end of a trace, and chooses a format for each."""

    def __init__(
        self,
        program: Program,
        variable_of: Callable[[Any], Variable],
        changed: Sequence[tuple[int, str, Variable]],
        wants_tensors: bool,
    ) -> None:
        """`changed` has the index, the name and the variable of each parameter that the function has changed."""
        self._program, self._variable_of = program, variable_of
        self._changed, self._wants_tensors = changed, wants_tensors
        self._returned: list[Variable] = []

    def _builder(self, returned: Any) -> Builder:
        """Collects the arrays in `returned`, and returns a function that rebuilds it from a call's results."""
        container = type(returned)
        if container in (dict, OrderedDict):
            items = [(key, self._builder(item)) for key, item in returned.items()]
            return lambda *call: container((key, build(*call)) for key, build in items)
        if issubclass(container, tuple) or container is list:
            make, parts = getattr(container, "_make", container), list(map(self._builder, returned))
            return lambda *call: make([build(*call) for build in parts])
        if container is str and "Traced(" in returned:
            raise TraceError(no_contents("be written as text"))
        if issubclass(container, _CONSTANTS):
            return lambda *_: returned
        variable = self._variable_of(returned)
        # A changed argument that is returned is copied from the caller's array after the update.
        if param_indices := [param_index for param_index, _, changed in self._changed if changed is variable]:
            copy = "clone" if variable.kind.library is TORCH else "copy"
            return lambda _, arrays: getattr(arrays[param_indices[0]], copy)()
        result_index = len(self._returned)
        self._returned.append(variable)
        return lambda results, _: results[result_index]

    def finish(self, returned: Any, formats: str | Sequence[str | None] | None) -> tuple[str, Outputs]:
        """Returns the kernel's text, and the `Outputs` that convert its results."""
        build = self._builder(returned)
        count = len(self._returned)
        formats = [formats] * count if formats is None or isinstance(formats, str) else formats
        if len(formats) != count:
            raise ValueError(f"`out_format` has {len(formats)} formats, but the function returns {count} arrays")
        entries = [self._choose_format(variable, format) for variable, format in zip(self._returned, formats)]
        commits = []
        for index, name, variable in self._changed:
            for update in variable.updates:
                result_indices = range(len(entries), len(entries) + len(update.operands))
                commits.append(Commit(name, index, update.replay, result_indices, update.indices))
                entries += [_update_operand(*operand) for operand in update.operands]
        values, result_formats = [entry[0] for entry in entries], [entry[1] for entry in entries]
        results = []
        for index, (value, format, result) in enumerate(entries):
            # A format with an `implicitVal` has another fill value, so dropping a zero would change the array.
            can_drop = format != "dense" and "implicitVal" not in format
            if can_drop and value.mask is not None and value.is_sparse:
                result = result._replace(mask=len(values))
                values.append(value.mask)
                result_formats.append(format)
            elif can_drop and value.mask is not None and value.fill_value is None:
                values[index] = restrict_to_mask(self._program, value, format)
            if self._program.has_cupy and not result.kind.is_number:
                result = result._replace(kind=result.kind._replace(library=in_cupy(result.kind.library)))
            results.append(result._replace(mask=index) if can_drop and value.drops_zeros else result)
        checks = [(len(values) + offset, *check[1:]) for offset, check in enumerate(self._program.checks)]
        # A kernel must have at least one result, so add a dummy if there is none.
        values += [check.has_failed for check in self._program.checks] or [Value.constant(False)] * (not values)
        result_formats += ["dense"] * (len(values) - len(result_formats))
        return self._program.source(values, result_formats), Outputs(results, build, commits, checks)

    def _choose_format(self, variable: Variable, requested: str | None) -> tuple[Value, str, Result]:
        """Chooses the format of a returned array, and how to convert it. `requested` is its `out_format`, if any."""
        value, kind, wants_tensor = variable.value, variable.kind, self._wants_tensors or variable.is_tensor
        if kind.library is PYDATA and value.ndim and requested is None:
            format = with_fill_value("coo", value.fill_value if value.dtype.kind != "c" else None)
            return value, format, Result(kind, kind.layout, wants_tensor)
        is_numpy_or_scipy = kind.library is not TORCH and kind.library is not JAX
        # A matrix product with a dense operand is always dense, though PyTorch and JAX keep it sparse when it is
        # written as a sum of products.
        is_product = not is_numpy_or_scipy and value.has_dense_factor and not value.is_sparse
        if not value.ndim or requested is None and (kind.layout is None or is_product):
            return value, "dense", Result(kind)
        format = requested or _format_for(value, kind)
        # CSR's array of positions would dwarf the entries.
        if requested is None and self._program.has_hypersparse and value.format is None and format == "csr":
            format = "coo"
        if is_numpy_or_scipy and is_half(value.dtype) and format != "dense" and not wants_tensor:
            raise TraceError(f"SciPy has no sparse arrays of {value.dtype}; convert the result by `astype(np.float32)`")
        return value, format, Result(kind, None if requested else kind.layout, wants_tensor)


def _format_for(value: Value, kind: ArrayKind) -> str:
    """The format of a sparse result for which the user has not asked for one."""
    format, layout = value.sparse_format(), kind.layout
    assert layout
    if (
        kind.library in (SCIPY, SCIPY_MATRIX)
        and value.has_dropped
        and format not in ("csr", "csc", "coo", "dcsr", "dcsc")
    ):
        # Blocked, diagonal and N:M formats store padding, and so would keep some of the zeros that SciPy drops.
        return format if layout.name == format[:3] == "bsr" else "csr" if value.ndim == 2 else "coo"
    if (
        value.matching_format()
        or layout.has_blocks
        or layout.is_plain
        and (kind.library is not JAX or layout.name != "coo")
    ):
        return format
    return layout.format(value.ndim)


def _update_operand(value: Value, kind: ArrayKind) -> tuple[Value, str, Result]:
    """Like `Collector._choose_format`, for an update's operand. It keeps the exact layout that the probe accepted."""
    return value, kind.layout.format(value.ndim) if kind.layout else "dense", Result(kind, kind.layout)
