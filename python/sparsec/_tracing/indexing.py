"""Subscripts: views, gathers by arrays of integers, and the values that an array has once some of it is written."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .elementwise import common_sizes
from .errors import TraceError
from .program import Program, Statement
from .value import Size, Value, cast


class Selection(NamedTuple):
    """What a subscript picks."""

    # All of it but the arrays.
    view: Value
    # The array for each of the view's axes that has one.
    gathers: dict[int, Value]
    # Where their axes stand in the result.
    place: int

    def sizes(self) -> list[Size]:
        sizes = [size for axis, size in enumerate(self.view.sizes) if axis not in self.gathers]
        sizes[self.place : self.place] = common_sizes(list(self.gathers.values())) if self.gathers else []
        return sizes

    def read(self, statement: Statement, indices: Sequence[str]) -> str:
        """The element of the result at these `indices`."""
        kept = [axis for axis in range(self.view.ndim) if axis not in self.gathers]
        picked = slice(self.place, self.place + len(indices) - len(kept))
        subscripts = dict(zip(kept, [*indices[: picked.start], *indices[picked.stop :]]))
        for axis, ids in self.gathers.items():
            text = statement.read(ids, statement.broadcast(ids, indices[picked], self.sizes()[picked]))
            subscripts[axis] = text if ids.subscripts else f"{text}[]"
        return statement.read(self.view, [subscripts[axis] for axis in range(self.view.ndim)])


def select(program: Program, value: Value, key: Sequence[Any]) -> Selection:
    """Each array in the `key` is a `Value`."""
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
    for axis, ids in gathers.items():
        if ids.dtype.kind == "b":
            raise TraceError("sparsec cannot index by a mask, since the shape would depend on it; use `np.where`")
        if ids.dtype.kind not in "iu" or ids.fill is not None:
            raise IndexError("an array that is an index must be dense and hold integers")
        if axis not in view.subscripts:
            raise TraceError("sparsec cannot gather along an axis that `None` or `keepdims` has added")
    # As in NumPy, the axes of the integers come first unless their subscripts stand together.
    return Selection(view, gathers, (first_pick or 0) if are_adjacent and gathers else 0)


def _coordinate(program: Program, number: Any, axis: int, size: int) -> int:
    if isinstance(number, bool):
        raise TraceError("sparsec cannot index by a truth value")
    program.reads_a_shape = True
    if not -size <= (coordinate := operator.index(number)) < size:
        raise IndexError(f"index {coordinate} is out of bounds for axis {axis} with size {size}")
    return coordinate % size


def gather(program: Program, selection: Selection) -> Value:
    table, sizes = selection.view, selection.sizes()
    if not selection.gathers:
        return table
    statement, indices = Statement(program), program.indices(len(sizes))
    format = table.suited_format() if table.suited_format() in ("csr", "csc") and len(sizes) == table.ndim else None
    fill = table.fill if len(selection.gathers) < table.ndim else None
    result = statement.define(indices, sizes, selection.read(statement, indices), table.dtype, fill, format)
    mask = None if table.mask is None else gather(program, selection._replace(view=table.mask))
    return replace(result, drops_zeros=table.drops_zeros, mask=mask, has_dense_factor=table.has_dense_factor)


def fitted(new: Value, sizes: Sequence[Size]) -> Value:
    """`new`, once it is known to broadcast to these `sizes`."""
    spare = max(new.ndim - len(sizes), 0)
    pairs = zip(reversed(new.sizes), reversed(sizes))
    fits = all(own.value == 1 or own.value == size.value and Size.common([size, own]) for own, size in pairs)
    if not fits or any(size != 1 for size in new.shape[:spare]):
        shape = tuple(size.value for size in sizes)
        raise ValueError(f"values of shape {new.shape} cannot be written to a place of shape {shape}")
    return new.view(range(spare, new.ndim))


def overwritten(program: Program, old: Value, view: Value, new: Value) -> Value:
    """`old`, with `new` in the part that `view`, a view of `old.unviewed()`, covers."""
    if view.subscripts == tuple(range(view.ndim)) and new.shape == old.shape and new.name is not None:
        return new
    statement, indices = Statement(program), program.indices(old.ndim)
    along = [indices[view.subscripts.index(axis)] if axis in view.subscripts else "0" for axis in range(view.ndim)]
    fixed = zip(indices, view.subscripts, old.shape)
    is_inside = [f"{index} == {own}" for index, own, size in fixed if isinstance(own, str) and size != 1]
    # Where all of it is covered, `old` is read only for its sizes.
    choices = (
        cast(statement.read(new, statement.broadcast(new, along, view.sizes)), old.dtype),
        statement.read(old, indices),
    )
    expression = f"where({' && '.join(is_inside) or 'bool(1)'}, {', '.join(choices)})"
    return statement.define(indices, old.sizes, expression, old.dtype)


def scattered(program: Program, old: Value, key: Sequence[Any], terms: Value) -> Value:
    """`old`, with each of the `terms` added at its place in `old[key]`."""
    statement = Statement(program)

    def addition(target: Value) -> str:
        selection = select(program, target, key)
        sizes = selection.sizes()
        indices = program.indices(len(sizes))
        term = statement.read(terms, statement.broadcast(terms, indices, sizes))
        return f"{selection.read(statement, indices)} += {term}"

    return statement.define_stored(old, "dense", addition)
