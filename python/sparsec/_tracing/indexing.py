"""Writes subscripts: reads of part of an array, and the new value of an array after part of it is written.

An integer, `:` or `None` only makes a view, and adds nothing to the kernel. A range makes a slice, and an array of
integers or a mask makes a gather:

```text
a[:, 2]   ->   no statement; later reads are of a[i, 2]
a[1:]     ->   let t = a[1:12:1, :]
a[ids]    ->   let t[i, j] = a[ids[i], j]
```
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from . import shapes
from .elementwise import common_sizes
from .errors import TraceError
from .program import Program, Statement
from .value import ONE, Size, Value, cast


class Along(NamedTuple):
    """The coordinate `start + step * i`, where `i` runs along an `axis` of a selection."""

    axis: int
    start: int = 0
    step: int = 1
    # Whether `i` runs over the array's whole axis, from which it can then take its size.
    is_whole: bool = True


class Places(NamedTuple):
    """The element of `array` that each element of a selection stands for. Gathers and scatters share this form."""

    array: Value
    sizes: Sequence[Size]
    # One for each axis of `array`. An array of coordinates broadcasts to `sizes`.
    coordinates: Sequence[Along | Value]

    def read(self, statement: Statement, indices: Sequence[str]) -> str:
        """The text that reads the selection's element at `indices`."""
        spanned = {along.axis for along in self.coordinates if isinstance(along, Along) and along.is_whole}

        def subscript(ids: Along | Value) -> str:
            if isinstance(ids, Along):
                if ids.is_whole or self.sizes[ids.axis].value == 1:
                    return indices[ids.axis] if ids.is_whole else str(ids.start)
                return f"{ids.step} * {indices[ids.axis]} + {ids.start}"
            small, offset = ids.unexpanded, len(indices) - ids.ndim
            if small is not None and small.name and small.ndim == ids.ndim:
                repeated = {offset + axis for axis in range(ids.ndim) if small.shape[axis] != ids.shape[axis]}
                ids = small if repeated <= spanned else ids
            text = statement.read(ids, statement.broadcast(ids, indices, self.sizes))
            return text if ids.subscripts else f"{text}[]"

        return statement.read(self.array, list(map(subscript, self.coordinates)))


class Selection(NamedTuple):
    """A parsed subscript: a view, and the slices and gathers to apply to that view."""

    # The array with the subscript's integers, `:` and `None` applied, but not its ranges and index arrays.
    view: Value
    ranges: dict[int, range]
    # The index array for each axis of `view` that has one.
    gathers: dict[int, Value]
    # The axis of the result at which the index arrays' broadcast axes start.
    gather_axis: int

    def places(self) -> Places:
        kept = [axis for axis in range(self.view.ndim) if axis not in self.gathers]
        sizes = [Size.fixed(len(self.ranges[axis])) if axis in self.ranges else self.view.sizes[axis] for axis in kept]
        picked, later = common_sizes(list(self.gathers.values())) if self.gathers else [], len(kept) - self.gather_axis
        sizes[self.gather_axis : self.gather_axis] = picked
        coordinates: dict[int, Along | Value] = {
            axis: ids.view([*range(ids.ndim), *[None] * later]) for axis, ids in self.gathers.items()
        }
        for position, axis in enumerate(kept):
            along, part = position + len(picked) * (position >= self.gather_axis), self.ranges.get(axis)
            coordinates[axis] = Along(along) if part is None else Along(along, part.start, part.step, False)
        return Places(self.view, sizes, [coordinates[axis] for axis in range(self.view.ndim)])


def _without_masks(program: Program, value: Value, key: Sequence[Any]) -> list[Any]:
    """Replaces each mask in `key` by the coordinates of its true elements, with one array for each of its axes."""

    def is_mask(item: Any) -> bool:
        return isinstance(item, Value) and item.dtype.kind == "b"

    widths = [item.ndim if is_mask(item) else item is not None and item is not Ellipsis for item in key]
    items, axis = [], 0
    for item, width in zip(key, widths):
        if not is_mask(item):
            items.append(item)
        elif not width or item.shape != value.shape[axis : axis + width]:
            raise IndexError(f"a mask of shape {item.shape} does not fit an array of shape {value.shape}")
        else:
            for pair in zip(item.sizes, value.sizes[axis:]):
                Size.common(pair)
            items += shapes.nonzero(program, item)
        axis += max(value.ndim - sum(widths), 0) if item is Ellipsis else width
    return items


def select(program: Program, value: Value, key: Sequence[Any]) -> Selection:
    """Parses the subscript `value[key]` by NumPy's rules. Each index array in `key` is a `Value`."""
    key = _without_masks(program, value, key)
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
    ranges: dict[int, range] = {}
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
            axis = next(remaining)
            if any(part is not None for part in (item.start, item.stop, item.step)):
                program.fix_sizes(value.view([axis]))
                if (part := range(value.shape[axis])[item]) != range(value.shape[axis]):
                    ranges[len(axes)] = part
            axes.append(axis)
        else:
            first_advanced = len(axes) if first_advanced is None else first_advanced
            if isinstance(item, Value):
                gathers[len(axes)] = item if item.name else shapes.stored_copy(program, item)
                axes.append(next(remaining))
            else:
                axis = next(remaining)
                fixed[axis] = _coordinate(program, item, axis, value.shape[axis])
    view = value.view(axes, fixed)
    for ids in gathers.values():
        if ids.dtype.kind not in "iu" or ids.ndim and ids.fill_value is not None:
            raise IndexError("an array that is an index must be dense and hold integers")
    # As in NumPy, the gathered axes go first in the result, unless all the integers and index arrays are adjacent.
    return Selection(view, ranges, gathers, (first_advanced or 0) if are_adjacent and gathers else 0)


def _coordinate(program: Program, number: Any, axis: int, size: int) -> int:
    """Checks a constant subscript against `size`, and makes it non-negative. The trace then depends on the shape."""
    if isinstance(number, bool):
        raise TraceError("sparsec cannot index by a truth value")
    if size < 0:
        raise TraceError("sparsec cannot index a selection by a mask with a number; use `argmax` to find the first")
    program.reads_a_shape = True
    if not -size <= (coordinate := operator.index(number)) < size:
        raise IndexError(f"index {coordinate} is out of bounds for axis {axis} with size {size}")
    return coordinate % size


def read(program: Program, selection: Selection) -> Value:
    sliced = shapes.slice_of(program, selection.view, selection.ranges)
    # An axis that `None` or `keepdims` has added must become real, so that the indices are checked against it.
    if not set(selection.gathers) <= set(sliced.subscripts):
        sliced = program.whole(sliced)
    return gather(program, selection._replace(view=sliced, ranges={}).places()) if selection.gathers else sliced


def gather(program: Program, places: Places) -> Value:
    table, sizes = places.array, places.sizes
    statement, indices = Statement(program), program.indices(len(sizes))
    format = table.matching_format() if table.matching_format() in ("csr", "csc") and len(sizes) == table.ndim else None
    fill_value = table.fill_value if any(isinstance(along, Along) for along in places.coordinates) else None
    result = statement.define(indices, sizes, places.read(statement, indices), table.dtype, fill_value, format)
    mask = None if table.mask is None else gather(program, places._replace(array=table.mask))
    return replace(result, drops_zeros=table.drops_zeros, mask=mask, has_dense_factor=table.has_dense_factor)


def places_at(program: Program, array: Value, sizes: Sequence[Size], coordinates: Sequence[int | Value]) -> Places:
    """The places at `coordinates`, each of which is an array or an axis of the selection.

    Such an axis may be shorter than the array's, and then selects its start.
    """

    def coordinate(axis: int, ids: int | Value) -> Along | Value:
        if isinstance(ids, Value):
            return ids if ids.name else shapes.stored_copy(program, ids.view([]))
        if is_whole := sizes[ids].value == array.shape[axis]:
            Size.common([sizes[ids], array.sizes[axis]])
        elif sizes[ids].value > array.shape[axis]:
            raise ValueError(f"a selection of size {sizes[ids].value} does not fit an axis of size {array.shape[axis]}")
        return Along(ids, is_whole=is_whole)

    return Places(program.whole(array), sizes, [coordinate(*numbered) for numbered in enumerate(coordinates)])


def gather_at(program: Program, array: Value, sizes: Sequence[Size], coordinates: Sequence[int | Value]) -> Value:
    """The elements at `places_at`."""
    parts = {axis: range(sizes[ids].value) for axis, ids in enumerate(coordinates) if not isinstance(ids, Value)}
    shorter = {axis: part for axis, part in parts.items() if 0 <= part.stop < array.shape[axis]}
    gathered = gather(program, places_at(program, shapes.slice_of(program, array, shorter), sizes, coordinates))
    # An axis that no subscript spans has been left out, and must be repeated.
    spanned = [size if axis in gathered.subscripts else ONE for axis, size in enumerate(sizes)]
    return shapes.broadcast_to(program, replace(gathered, sizes=tuple(spanned)), sizes)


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
