"""Subscripts: views, and gathers by arrays of integers."""

import operator
from collections.abc import Sequence
from typing import Any

from .elementwise import common_sizes
from .program import Program, Statement, TraceError
from .value import Value


def index(program: Program, value: Value, key: Sequence[Any]) -> Value:
    """`value[key]`, where each array in the `key` is a `Value`."""
    taken = sum(own is not None and own is not Ellipsis for own in key)
    dots = [place for place, own in enumerate(key) if own is Ellipsis]
    if taken > value.ndim or len(dots) > 1:
        raise IndexError(f"too many indices for an array of {value.ndim} dimensions")
    picks = [place for place, own in enumerate(key) if not (own is None or own is Ellipsis or isinstance(own, slice))]
    are_adjacent = not picks or picks[-1] - picks[0] < len(picks)
    at = dots[0] if dots else len(key)

    axes: list[int | None] = []
    fixed: dict[int, int] = {}
    gathers: dict[int, Value] = {}
    remaining, first_pick = iter(range(value.ndim)), None
    for own in [*key[:at], *[slice(None)] * (value.ndim - taken), *key[at + 1 :]]:
        if own is None:
            axes.append(None)
        elif isinstance(own, slice):
            if any(part is not None for part in (own.start, own.stop, own.step)):
                raise TraceError(
                    "sparsec cannot compile a slice other than `:`; slice before the call, or index by an array"
                )
            axes.append(next(remaining))
        else:
            first_pick = len(axes) if first_pick is None else first_pick
            if isinstance(own, Value):
                gathers[len(axes)] = own
                axes.append(next(remaining))
            else:
                axis = next(remaining)
                fixed[axis] = _coordinate(program, own, axis, value.shape[axis])
    view = value.view(axes, fixed)
    # As in NumPy, the axes of the integers come first unless their subscripts stand together.
    return _gather(program, view, gathers, (first_pick or 0) if are_adjacent else 0) if gathers else view


def _coordinate(program: Program, number: Any, axis: int, size: int) -> int:
    if isinstance(number, bool):
        raise TraceError("sparsec cannot index by a truth value")
    program.reads_a_shape = True
    if not -size <= (coordinate := operator.index(number)) < size:
        raise IndexError(f"index {coordinate} is out of bounds for axis {axis} with size {size}")
    return coordinate % size


def _gather(program: Program, table: Value, gathers: dict[int, Value], place: int) -> Value:
    for axis, ids in gathers.items():
        if ids.dtype.kind == "b":
            raise TraceError("sparsec cannot index by a mask, since the shape would depend on it; use `np.where`")
        if ids.dtype.kind not in "iu" or ids.fill is not None:
            raise IndexError("an array that is an index must be dense and hold integers")
        if axis not in table.subscripts:
            raise TraceError("sparsec cannot gather along an axis that `None` or `keepdims` has added")
    picked, kept = common_sizes(list(gathers.values())), [axis for axis in range(table.ndim) if axis not in gathers]
    sizes = [table.sizes[axis] for axis in kept]
    sizes[place:place] = picked
    statement, indices = Statement(program), program.indices(len(sizes))
    subscripts = dict(zip(kept, indices[:place] + indices[place + len(picked) :]))
    for axis, ids in gathers.items():
        text = statement.read(ids, statement.broadcast(ids, indices[place : place + len(picked)], picked))
        subscripts[axis] = text if ids.subscripts else f"{text}[]"
    expression = statement.read(table, [subscripts[axis] for axis in range(table.ndim)])
    format = table.suited_format() if table.suited_format() in ("csr", "csc") and len(sizes) == table.ndim else None
    return statement.define(indices, sizes, expression, table.dtype, table.fill if kept else None, format)
