"""Writes the operations that move elements and leave them unchanged: slices, reshapes, stacks, diagonals and masks.

Most of them compute with sizes, so they make the kernel's sizes numbers, and the trace holds only for these shapes:

```text
x[1:] - x[:-1]   ->   let t = x[1:12:1];  let t1 = x[0:11:1];  let t2[i] = t[i] - t1[i]
```
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._elements import DType
from . import elementwise
from .program import Program, Statement
from .value import Size, Value, cast

INT64 = np.dtype(np.int64)


def fixed_sizes(shape: Sequence[int]) -> list[Size]:
    return list(map(Size.fixed, shape))


def _named_format(value: Value, rank: int) -> str | None:
    """The format of `value`, if a result with `rank` dimensions and other sizes can have it too."""
    format = value.matching_format()
    return format if format == "coo" or rank == 2 and format in ("csr", "csc") else None


def _moved(program: Program, value: Value, sizes: Sequence[Size], call: Callable[[str], str]) -> Value:
    """The result of a function of the language, `call(operand)`, that selects or rearranges the elements of `value`."""
    statement, format = Statement(program), _named_format(value, len(sizes))
    result = statement.define_whole(sizes, call(statement.whole(value)), value.dtype, value.fill_value, format)
    return replace(
        result,
        drops_zeros=value.drops_zeros,
        mask=None if value.mask is None else _moved(program, value.mask, sizes, call),
        has_dense_factor=value.has_dense_factor,
        is_from_infinite_fill=value.is_from_infinite_fill,
    )


def _as_array(program: Program, value: Value) -> Value:
    return value if value.name else stored_copy(program, value)


def stored_copy(program: Program, value: Value) -> Value:
    """`value` as a dense tensor, even if it is a constant."""
    return Statement(program).define_stored(value, "dense")


def slice_of(program: Program, value: Value, ranges: Mapping[int, range]) -> Value:
    """The part of `value` in `ranges`, which has the coordinates to keep along some of the axes."""
    if not ranges:
        return value
    program.fix_sizes()

    def text(part: range | None) -> str:
        if not part:
            return ":" if part is None else "0:0"
        return f"{part.start}:{part.stop if part.stop >= 0 else ''}:{part.step}"

    sizes = [Size.fixed(len(ranges[axis])) if axis in ranges else size for axis, size in enumerate(value.sizes)]
    subscripts = ", ".join(text(ranges.get(axis)) for axis in range(value.ndim))
    return _moved(program, _as_array(program, value), sizes, lambda operand: f"{operand}[{subscripts}]")


def reshape(program: Program, value: Value, shape: Sequence[int]) -> Value:
    """`value` in row-major order in a new `shape`, one of whose sizes may be -1."""
    shape, axes = list(map(operator.index, shape)), [axis for axis, size in enumerate(value.shape) if size != 1]
    if [size for size in shape if size != 1] == [-1] and len(axes) <= 1:
        return value.view([axes[0] if size == -1 and axes else None for size in shape])
    if not value.has_known_shape:
        program.fix_sizes(value)
    program.reads_a_shape = True
    count, known = math.prod(value.shape), math.prod(size for size in shape if size != -1)
    resolved = [count // known if size == -1 and known else size for size in shape]
    if shape.count(-1) > 1 or min(resolved, default=0) < 0 or math.prod(resolved) != count:
        raise ValueError(f"an array of shape {value.shape} cannot be reshaped to {tuple(shape)}")
    if [size for size in resolved if size != 1] == [value.shape[axis] for axis in axes]:
        remaining = iter(axes)
        return value.view([None if size == 1 else next(remaining) for size in resolved])
    program.fix_sizes()
    sizes = ", ".join(map(str, resolved))
    return _moved(program, value, fixed_sizes(resolved), lambda operand: f"reshape({operand}, {sizes})")


def flatten(program: Program, value: Value) -> Value:
    return reshape(program, value, [-1])


def full(program: Program, sizes: Sequence[Size], scalar: Value) -> Value:
    """A dense array with `scalar` in each element."""
    scalar = replace(scalar.view([]), is_weak=False)
    if any(size.selected for size in sizes):
        return broadcast_to(program, scalar, sizes)
    if not sizes:
        return scalar
    return replace(Statement(program).define_stored(scalar, "dense", sizes=sizes), unexpanded=scalar)


def iota(program: Program, size: Size) -> Value:
    """The vector 0, 1, 2, ..."""
    statement, (index,) = Statement(program), program.indices(1)
    zeros = full(program, [size], Value.constant(np.int64(0)))
    return statement.define([index], [size], f"{statement.read(zeros, [index])} + {index}", INT64)


def broadcast_to(program: Program, value: Value, sizes: Sequence[Size]) -> Value:
    aligned = value.view([*[None] * (len(sizes) - value.ndim), *range(value.ndim)])
    if value.ndim > len(sizes) or any(own not in (1, size.value) for own, size in zip(aligned.shape, sizes)):
        raise ValueError(f"the shape {value.shape} cannot be broadcast to {tuple(size.value for size in sizes)}")
    repeated = [axis for axis, size in enumerate(sizes) if aligned.shape[axis] != size.value]
    for pair in zip(aligned.sizes, sizes):
        Size.common(pair)
    if not repeated:
        return aligned
    if set(aligned.shape) == {1} and not any(size.selected for size in sizes):
        return full(program, sizes, aligned)
    # An index takes its size only from a tensor that it subscripts, so each new axis needs a factor of ones.
    factors = [aligned]
    for axis in repeated:
        selected = sizes[axis].selected
        ones = (
            elementwise.ufunc(program, np.equal, [selected, selected])
            if selected
            else full(program, [sizes[axis]], Value.constant(value.dtype.type(1).real))
        )
        factors.append(ones.view([0 if other == axis else None for other in range(len(sizes))]))
    form = (" && " if value.dtype.kind == "b" else " * ").join(f"{{{position}}}" for position in range(len(factors)))
    fill_value = aligned.fill_value if aligned.name else None
    result = elementwise.apply_form(program, form, factors, [value.dtype] * (len(factors) + 1), fill_value)
    return replace(result, unexpanded=aligned if aligned.name else aligned.view([]), drops_zeros=value.drops_zeros)


def concatenate(program: Program, values: Sequence[Value], axis: int, dtype: DType) -> Value:
    first, axis = values[0], normalize_axis_index(axis, values[0].ndim)
    if len(values) == 1:
        return elementwise.astype(program, first, dtype)
    program.fix_sizes(*values)
    if len({(value.ndim, *value.shape[:axis], *value.shape[axis + 1 :]) for value in values}) > 1:
        raise ValueError(f"the shapes {' and '.join(str(value.shape) for value in values)} cannot be joined")
    sizes = [*first.sizes[:axis], Size.fixed(sum(value.shape[axis] for value in values)), *first.sizes[axis + 1 :]]
    statement = Statement(program)
    operands = [statement.whole(elementwise.without_dropped(program, value), dtype) for value in values]
    fill_value = dtype.type(0) if all(value.is_sparse for value in values) else None
    formats = {_named_format(value, first.ndim) for value in values}
    expression = f"concat({', '.join(operands)}, axis={axis})"
    return statement.define_whole(sizes, expression, dtype, fill_value, formats.pop() if len(formats) == 1 else None)


def kron(program: Program, left: Value, right: Value, dtype: DType) -> Value:
    program.fix_sizes(left, right)
    rank, statement = max(left.ndim, right.ndim), Statement(program)
    factors = [value.view([*[None] * (rank - value.ndim), *range(value.ndim)]) for value in (left, right)]
    operands = [statement.whole(elementwise.without_dropped(program, value), dtype) for value in factors]
    sizes = fixed_sizes(list(map(operator.mul, factors[0].shape, factors[1].shape)))
    fill_value = dtype.type(0) if left.is_sparse or right.is_sparse else None
    return statement.define_whole(sizes, cast(f"kron({', '.join(operands)})", dtype), dtype, fill_value)


def triangle(program: Program, name: str, value: Value, offset: int) -> Value:
    """`tril` or `triu` of the last two axes. Only a sparse operand gives a sparse result."""
    offset = operator.index(offset)
    if value.is_sparse:
        return _moved(program, value, value.sizes, lambda operand: f"{name}({operand}, k={offset})")
    statement = Statement(program)
    return statement.define_whole(value.sizes, f"dense({name}({statement.whole(value)}, k={offset}))", value.dtype)


def diagonal(program: Program, value: Value, offset: int, axes: tuple[int, int] = (0, 1)) -> Value:
    """The dense diagonal of two `axes`, which becomes the last axis."""
    program.fix_sizes(value)
    offset, pair = operator.index(offset), [normalize_axis_index(axis, value.ndim) for axis in axes]
    starts, others = (max(-offset, 0), max(offset, 0)), [axis for axis in range(value.ndim) if axis not in pair]
    length = max(min(value.shape[axis] - start for axis, start in zip(pair, starts)), 0)
    parts = {axis: range(start, start + length) for axis, start in zip(pair, starts) if length != value.shape[axis]}
    square = slice_of(program, value, parts).view([*others, *pair])
    statement, indices = Statement(program), program.indices(value.ndim - 1)
    text = f"dense({statement.read(square, [*indices, indices[-1]])})"
    return replace(statement.define(indices, square.sizes[:-1], text, value.dtype), may_be_absent=False)


def diagonal_matrix(program: Program, vector: Value, offset: int = 0) -> Value:
    """The sparse square matrix that has `vector` on a diagonal."""
    size, statement = vector.sizes[0], Statement(program)
    if offset := operator.index(offset):
        program.fix_sizes(vector)
        size = Size.fixed(size.value + abs(offset))
    text = f"diag({statement.whole(vector)}, k={offset})"
    return replace(statement.define_whole([size, size], text, vector.dtype, vector.dtype.type(0)), may_be_absent=True)


def nonzero(program: Program, mask: Value) -> list[Value]:
    """For each axis, the coordinates of the elements that are not 0, in row-major order."""
    flat, statement = flatten(program, mask), Statement(program)
    text = f"nonzero({statement.whole(flat)})"
    # Equal masks must select equally many elements, so that `x[x > 0] * y[x > 0]` has matching sizes.
    positions = program.selections.get(key := program.fingerprint(text))
    if positions is None or not program.is_visible(positions):
        size = Size(-2 - program.progress, program.fresh_name("selected"))
        positions = replace(statement.define_whole([size], text, INT64), may_be_absent=False)
        size.selected = program.selections[key] = positions
    coordinates = []
    for length in reversed(mask.shape[1:]):
        program.fix_sizes()
        operands = [positions, Value.constant(length)]
        coordinates.append(elementwise.ufunc(program, np.remainder, operands))
        positions = elementwise.ufunc(program, np.floor_divide, operands)
    return [positions, *reversed(coordinates)]


def from_coordinates(program: Program, values: Value, coordinates: Sequence[Value], shape: Sequence[int]) -> Value:
    """The sparse array with `values` at `coordinates`. Values at the same place are added."""
    if any(array.ndim != 1 or array.shape != values.shape for array in (values, *coordinates)):
        raise ValueError("the values and the coordinates must be vectors of one length")
    if len(coordinates) != len(shape) or any(ids.dtype.kind not in "iu" for ids in coordinates):
        raise ValueError(f"an array of shape {tuple(shape)} needs {len(shape)} vectors of integer coordinates")
    elementwise.common_sizes([values, *coordinates])
    statement, sizes = Statement(program), fixed_sizes(shape)
    operands = [statement.whole(elementwise.densify(program, array)) for array in (values, *coordinates)]
    text = f"from_coordinates({', '.join([*operands, *map(str, sizes)])})"
    return replace(statement.define_whole(sizes, text, values.dtype, values.dtype.type(0)), may_be_absent=True)


def in_format(program: Program, value: Value, format: str) -> Value:
    """`value` as a sparse array that would be returned in `format`. A dense value loses its zeros."""
    if not value.is_sparse and not value.has_dropped:
        value = elementwise.drop_zeros(program, value)
    value = program.whole(value)
    return replace(value, format=format, mask=value.mask and in_format(program, value.mask, format))


def keeping_axes(value: Value, rank: int, removed: Sequence[int]) -> Value:
    """A reduction's result `value`, with an axis of size 1 in the place of each that was `removed`."""
    kept = iter(range(value.ndim))
    return value.view([None if axis in removed else next(kept) for axis in range(rank)])


def empty_matrix(program: Program, sizes: Sequence[Size], dtype: DType) -> Value:
    """A sparse matrix with no entries."""
    zero = elementwise.astype(program, Value.constant(np.False_), dtype)
    stored = Statement(program).define_stored(zero, "csr", sizes=sizes)
    return replace(stored, fill_value=dtype.type(0), format="csr", may_be_absent=True)


def pad(program: Program, value: Value, widths: Sequence[Sequence[int]], fill: Value) -> Value:
    """`value` with, for each axis, so many elements of `fill` before and after it. A negative width cuts."""
    program.fix_sizes(value)
    fill = elementwise.astype(program, fill, value.dtype)
    for axis, (before, after) in enumerate(widths):
        if before < 0 or after < 0:
            value = slice_of(program, value, {axis: range(max(-before, 0), value.shape[axis] + min(after, 0))})
        margins = [
            [full(program, [*value.sizes[:axis], Size.fixed(width), *value.sizes[axis + 1 :]], fill)]
            if width > 0
            else []
            for width in (before, after)
        ]
        value = concatenate(program, [*margins[0], value, *margins[1]], axis, value.dtype)
    return value
