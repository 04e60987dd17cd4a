"""Writes the new value of a dense array after values are assigned to, or combined with, some of its elements.

```text
np.maximum.at(x, ids, w)   ->   var v: f64[x_0] = x;  v[ids[i]] max= w[i]
```

The `places` that the functions take are those of the array's `placeholder()`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._elements import DType
from . import elementwise, indexing, shapes
from .indexing import Along, Places
from .program import Program, Statement
from .value import Value

_OPERATORS = {"add": "+=", "min": "min=", "max": "max=", "set": "="}


def identity(how: str, dtype: DType) -> Value:
    """The value that leaves any other unchanged when it is combined with it."""
    number: Any = 0
    if how != "add" and dtype.kind in "iu":
        number = np.iinfo(dtype).max if how == "min" else np.iinfo(dtype).min
    elif how != "add":
        number = how == "min" if dtype.kind == "b" else np.inf if how == "min" else -np.inf
    return Value.constant(dtype.type(number).real)


def _in(array: Value, places: Places) -> Places:
    """The same places in `array`, which is a whole tensor."""
    return places._replace(array=replace(array, subscripts=places.array.subscripts, sizes=places.array.sizes))


def combine(
    program: Program, old: Value, places: Places, how: str, terms: Value, is_active: Value | None = None
) -> Value:
    """`old` with each of the `terms` combined with its place. `how` is "add", "min" or "max".

    A term for which `is_active` is false is left out.
    """
    how = "max" if how == "add" and old.dtype.kind == "b" else how
    if is_active is not None:
        terms = elementwise.where(program, is_active, terms, identity(how, old.dtype), old.dtype)
    # An index must take its size from the terms if neither the target nor an array of coordinates spans it.
    scout, indices = Statement(program), program.indices(len(places.sizes))
    places.read(scout, indices)
    if any(index not in scout.used and size.value != 1 for index, size in zip(indices, places.sizes)):
        terms = shapes.broadcast_to(program, terms, places.sizes)
    indices = [index if index in scout.used or size.value != 1 else "0" for index, size in zip(indices, places.sizes)]
    statement = Statement(program)

    def update(target: Value) -> str:
        term = statement.read(terms, statement.broadcast(terms, indices, places.sizes), old.dtype)
        return f"{_in(target, places).read(statement, indices)} {_OPERATORS[how]} {term}"

    return statement.define_stored(old, "dense", update)


def assign(program: Program, old: Value, places: Places, new: Value, is_active: Value | None = None) -> Value:
    """`old` with `new` written to `places`. Where several values go to one place, the last is kept, as in NumPy."""
    arrays = [ids for ids in places.coordinates if not isinstance(ids, Along)]
    if is_active is None and not any(ids.subscripts for ids in arrays):
        return combine(program, old, places, "set", new)
    # Number the writes, find the last number for each place, and let only that write through.
    order = Value.constant(np.int64(0))
    for axis in range(-len(places.sizes), 0) if new.ndim else ():
        if any(ids.ndim >= -axis and ids.shape[axis] != 1 for ids in arrays):
            steps = shapes.iota(program, places.sizes[axis]).view([0, *[None] * (-axis - 1)])
            count = elementwise.astype(program, program.count([places.sizes[axis]]), shapes.INT64)
            order = elementwise.ufunc(program, np.add, [elementwise.ufunc(program, np.multiply, [order, count]), steps])
    unwritten = shapes.full(program, old.sizes, Value.constant(np.int64(-1)))
    last = combine(program, unwritten, places, "max", order, is_active)
    is_written = elementwise.ufunc(program, np.greater_equal, [last, Value.constant(0)])
    if not new.ndim:
        return elementwise.where(program, is_written, new, old, old.dtype).as_dense()
    is_last = elementwise.ufunc(program, np.equal, [_read_back(program, last, places), order])
    if is_active is not None:
        is_last = elementwise.ufunc(program, np.logical_and, [is_last, is_active])
    cleared = elementwise.where(program, is_written, identity("add", old.dtype), old, old.dtype)
    return combine(program, cleared, places, "add", new, is_last)


def _read_back(program: Program, array: Value, places: Places) -> Value:
    """The elements of the whole tensor `array` at `places`."""
    ranges = {
        axis: range(along.start, along.start + along.step * places.sizes[along.axis].value, along.step)
        for axis, along in enumerate(places.coordinates)
        if isinstance(along, Along) and not along.is_whole
    }
    part = shapes.slice_of(program, _in(array, places).array, ranges)
    coordinates = [along.axis if isinstance(along, Along) else along for along in places.coordinates]
    return indexing.gather_at(program, part, places.sizes, coordinates)
