"""Writes the operations that depend on the order of elements or on a whole row: rankings, scans and softmax."""

import operator
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._elements import DType
from . import elementwise, shapes
from .errors import unsupported
from .program import Program, Statement
from .shapes import INT64
from .value import Size, Value, cast


def _require_real(value: Value, name: str) -> None:
    if value.dtype.kind == "c":
        raise unsupported(f"`{name}` of complex numbers; take `abs` or `.real` first")


def position_of(program: Program, extreme: str, value: Value, axis: int | None, keepdims: bool) -> Value:
    """`argmax` or `argmin`, where `extreme` is "max" or "min"."""
    _require_real(value, f"arg{extreme}")
    if not value.ndim:
        return Value.constant(np.int64(0))
    removed = range(value.ndim) if axis is None else [normalize_axis_index(axis, value.ndim)]
    statement, sizes = Statement(program), [size for dim, size in enumerate(value.sizes) if dim not in removed]
    text = f"arg{extreme}({statement.whole(value)}{'' if axis is None else f', axis={removed[0]}'})"
    result = replace(statement.define_whole(sizes, text, INT64), may_be_absent=False)
    return shapes.keeping_axes(result, value.ndim, removed) if keepdims else result


def top_k(program: Program, value: Value, k: int) -> list[Value]:
    """The greatest elements along the last axis, and their coordinates."""
    _require_real(value, "top_k")
    if not value.ndim or (k := operator.index(k)) < 0:
        raise ValueError("`top_k` needs an array with an axis, and a count that is not negative")
    statement, sizes = Statement(program), [*value.sizes[:-1], Size.fixed(k)]
    return statement.define_several(sizes, f"top_k({statement.whole(value)}, {k})", [value.dtype, INT64])


def cumsum(program: Program, value: Value, axis: int | None, dtype: DType) -> Value:
    value = shapes.flatten(program, value) if axis is None or not value.ndim else value
    statement, axis = Statement(program), normalize_axis_index(axis or 0, value.ndim)
    text = cast(f"cumsum({statement.whole(value, dtype)}, axis={axis})", dtype)
    return replace(statement.define_whole(value.sizes, text, dtype), may_be_absent=False)


def solve_triangular(program: Program, a: Value, b: Value, lower: bool, unit_diagonal: bool, dtype: DType) -> Value:
    if a.ndim != 2 or b.ndim not in (1, 2) or len({*a.shape, b.shape[0]}) != 1:
        raise ValueError(f"a triangular solve needs a square matrix and as many rows, not {a.shape} and {b.shape}")
    Size.common([*a.sizes, b.sizes[0]])
    statement = Statement(program)
    options = f"lower={bool(lower)}, unit_diagonal={bool(unit_diagonal)}".lower()
    text = f"solve_triangular({statement.whole(a, dtype)}, {statement.whole(b, dtype)}, {options})"
    return replace(statement.define_whole(b.sizes, text, dtype), may_be_absent=False)


def softmax_of_entries(program: Program, value: Value, axis: int, dtype: DType) -> Value:
    _require_real(value, "softmax")
    statement, axis = Statement(program), normalize_axis_index(axis, value.ndim)
    text = f"softmax({statement.whole(elementwise.without_dropped(program, value), dtype)}, axis={axis})"
    return statement.define_whole(value.sizes, text, dtype, dtype.type(0), value.matching_format())
