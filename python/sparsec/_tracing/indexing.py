"""Writes subscripts: reads of part of an array, and the new value of an array after part of it is written.

An integer, `:` or `None` only makes a view, and adds nothing to the kernel. An array of integers makes a gather:

```text
a[:, 2]   ->   no statement; later reads are of a[i, 2]
a[ids]    ->   let t[i, j] = a[ids[i], j]
```
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .elementwise import common_sizes
from .errors import TraceError
from .program import Program, Statement
from .value import Size, Value, cast


class Selection(NamedTuple):
    """A parsed subscript: a view, and the gathers to apply to that view."""

    # The array with the subscript's integers, `:` and `None` applied, but not its index arrays.
    view: Value
    # The index array for each axis of `view` that has one.
    gathers: dict[int, Value]
    # The axis of the result at which the index arrays' broadcast axes start.
    gather_axis: int

    def sizes(self) -> list[Size]:
        sizes = [size for axis, size in enumerate(self.view.sizes) if axis not in self.gathers]
        sizes[self.gather_axis : self.gather_axis] = common_sizes(list(self.gathers.values())) if self.gathers else []
        return sizes

    def read(self, statement: Statement, indices: Sequence[str]) -> str:
        """The text that reads the result's element at `indices`."""
        kept = [axis for axis in range(self.view.ndim) if axis not in self.gathers]
        picked = slice(self.gather_axis, self.gather_axis + len(indices) - len(kept))
        subscripts = dict(zip(kept, [*indices[: picked.start], *indices[picked.stop :]]))
        for axis, ids in self.gathers.items():
            text = statement.read(ids, statement.broadcast(ids, indices[picked], self.sizes()[picked]))
            subscripts[axis] = text if ids.subscripts else f"{text}[]"
        return statement.read(self.view, [subscripts[axis] for axis in range(self.view.ndim)])


def select(program: Program, value: Value, key: Sequence[Any]) -> Selection:
    """Parses the subscript `value[key]` by NumPy's rules. Each index array in `key` is a `Value`."""
    indexed_count = sum(item is not None and item is not Ellipsis for item in key)
    ellipses = [position for position, item in enumerate(key) if item is Ellipsis]
    if indexed_count > value.ndim or len(ellipses) > 1:
        raise IndexError(f"too many indices for an array of {value.ndim} dimensions")
    # The positions in `key` of the integers and index arrays, which NumPy calls advanced indices.
    advanced = [
        position
        for position, item in enumerate(key)
        if not (item is None or item is Ellipsis or isinstance(item, slice))
    ]
    are_adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    ellipsis_position = ellipses[0] if ellipses else len(key)

    axes: list[int | None] = []
    fixed: dict[int, int] = {}
    gathers: dict[int, Value] = {}
    remaining, first_advanced = iter(range(value.ndim)), None
    for item in [
        *key[:ellipsis_position],
        *[slice(None)] * (value.ndim - indexed_count),
        *key[ellipsis_position + 1 :],
    ]:
        if item is None:
            axes.append(None)
        elif isinstance(item, slice):
            if any(part is not None for part in (item.start, item.stop, item.step)):
                raise TraceError(
                    "sparsec cannot compile a slice other than `:`; slice before the call, or index by an array"
                )
            axes.append(next(remaining))
        else:
            first_advanced = len(axes) if first_advanced is None else first_advanced
            if isinstance(item, Value):
                gathers[len(axes)] = item
                axes.append(next(remaining))
            else:
                axis = next(remaining)
                fixed[axis] = _coordinate(program, item, axis, value.shape[axis])
    view = value.view(axes, fixed)
    for axis, ids in gathers.items():
        if ids.dtype.kind == "b":
            raise TraceError("sparsec cannot index by a mask, since the shape would depend on it; use `np.where`")
        if ids.dtype.kind not in "iu" or ids.fill_value is not None:
            raise IndexError("an array that is an index must be dense and hold integers")
        if axis not in view.subscripts:
            raise TraceError("sparsec cannot gather along an axis that `None` or `keepdims` has added")
    # As in NumPy, the gathered axes go first in the result, unless all the integers and index arrays are adjacent.
    return Selection(view, gathers, (first_advanced or 0) if are_adjacent and gathers else 0)


def _coordinate(program: Program, number: Any, axis: int, size: int) -> int:
    """Checks a constant subscript against `size`, and makes it non-negative. The trace then depends on the shape."""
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
    format = table.matching_format() if table.matching_format() in ("csr", "csc") and len(sizes) == table.ndim else None
    fill_value = table.fill_value if len(selection.gathers) < table.ndim else None
    result = statement.define(indices, sizes, selection.read(statement, indices), table.dtype, fill_value, format)
    mask = None if table.mask is None else gather(program, selection._replace(view=table.mask))
    return replace(result, drops_zeros=table.drops_zeros, mask=mask, has_dense_factor=table.has_dense_factor)


def fit_to_sizes(new: Value, sizes: Sequence[Size]) -> Value:
    """Checks that `new` broadcasts to `sizes`, and returns it without any surplus leading axes of size 1."""
    spare = max(new.ndim - len(sizes), 0)
    pairs = zip(reversed(new.sizes), reversed(sizes))
    fits = all(
        new_size.value == 1 or new_size.value == size.value and Size.common([size, new_size])
        for new_size, size in pairs
    )
    if not fits or any(size != 1 for size in new.shape[:spare]):
        shape = tuple(size.value for size in sizes)
        raise ValueError(f"values of shape {new.shape} cannot be written to a place of shape {shape}")
    return new.view(range(spare, new.ndim))


def overwrite(program: Program, old: Value, view: Value, new: Value) -> Value:
    """The value of `old` after `new` is written to the part that `view` covers. `view` is of `old.placeholder()`."""
    if view.subscripts == tuple(range(view.ndim)) and new.shape == old.shape and new.name is not None:
        return new
    statement, indices = Statement(program), program.indices(old.ndim)
    along = [indices[view.subscripts.index(axis)] if axis in view.subscripts else "0" for axis in range(view.ndim)]
    fixed = zip(indices, view.subscripts, old.shape)
    is_inside = [
        f"{index} == {subscript}" for index, subscript, size in fixed if isinstance(subscript, str) and size != 1
    ]
    # If the view covers everything, the condition is constant, and `old` is read only to supply the sizes.
    choices = (
        cast(statement.read(new, statement.broadcast(new, along, view.sizes)), old.dtype),
        statement.read(old, indices),
    )
    expression = f"where({' && '.join(is_inside) or 'bool(1)'}, {', '.join(choices)})"
    return statement.define(indices, old.sizes, expression, old.dtype)


def scatter_add(program: Program, old: Value, key: Sequence[Any], terms: Value) -> Value:
    """The value of `old` after each of the `terms` is added to its element of `old[key]`, as by `np.add.at`."""
    statement = Statement(program)

    def addition(target: Value) -> str:
        selection = select(program, target, key)
        sizes = selection.sizes()
        indices = program.indices(len(sizes))
        term = statement.read(terms, statement.broadcast(terms, indices, sizes))
        return f"{selection.read(statement, indices)} += {term}"

    return statement.define_stored(old, "dense", addition)
