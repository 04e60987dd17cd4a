"""What sparsec's own functions do in a trace. `_operations` has their public forms."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..._elements import DType
from ..._libraries import JAX, ArrayKind
from ..._libraries.layout import Layout
from .. import contraction, elementwise, indexing, ordered, scatter, shapes
from ..errors import unsupported
from ..program import Program
from ..promotion import common_type
from ..traced import make_proxy
from ..value import Value
from ..variable import Variable
from . import numpy
from .lifting import lift, variables_of


def _float_type(*values: Value) -> DType:
    dtype = common_type([replace(value, is_weak=False) for value in values])
    return np.result_type(dtype, np.float32) if dtype.kind in "biu" else dtype


def solve_triangular(a: Any, b: Any, lower: bool, unit_diagonal: bool) -> Any:
    return lift(
        lambda program, a, b: ordered.solve_triangular(program, a, b, lower, unit_diagonal, _float_type(a, b)), a, b
    )


def top_k(x: Any, k: int) -> Any:
    def work(program: Program, value: Value) -> list[Value]:
        values, indices = ordered.top_k(program, value, k)
        is_jax = x._variable.kind.library is JAX
        return [values, elementwise.astype(program, indices, np.dtype(np.int32)) if is_jax else indices]

    return lift(work, x)


def softmax(x: Any, axis: int) -> Any:
    if x._variable.kind.layout:
        return lift(lambda program, value: ordered.softmax_of_entries(program, value, axis, _float_type(value)), x)
    x = lift(lambda program, value: elementwise.astype(program, value, _float_type(value)), x)
    weights = np.exp(np.subtract(x, np.max(x, axis=axis, keepdims=True)))
    return np.divide(weights, np.sum(weights, axis=axis, keepdims=True))


def _is_among_largest(program: Program, scores: Value, count: int) -> Value:
    """Whether each element of the matrix `scores` is one of the `count` largest in its row."""
    _, columns = ordered.top_k(program, scores, count)
    nothing = shapes.full(program, scores.sizes, Value.constant(np.False_))
    places = indexing.places_at(program, nothing.placeholder(), columns.sizes, [0, columns])
    return scatter.combine(program, nothing, places, "max", Value.constant(np.True_))


def prune(array: Any, density: float, block: tuple[int, int] | None, nm: tuple[int, int] | None) -> Any:
    (source,), shape = variables_of(array), tuple(np.shape(array))
    program, magnitudes = source.program, np.abs(numpy.inexact(array))
    sides = block or (nm[1:] if nm else ())
    if block and len(shape) != 2 or any(size % side for size, side in zip(shape[::-1], sides[::-1])):
        raise unsupported("`prune` with partial blocks or groups; pad the array, or prune before the call")
    is_infinite = np.logical_not(np.isfinite(magnitudes))
    contraction.raise_if_any(program, is_infinite._variable.value, ValueError, "`prune` needs finite values")
    if nm:
        kept = lift(lambda _, groups: _is_among_largest(program, groups, nm[0]), numpy.reshape(magnitudes, (-1, nm[1])))
        kept, format = numpy.reshape(kept, shape), f"nm<{nm[0]}, {nm[1]}>"
    else:
        if block:
            tiles = numpy.reshape(magnitudes, (shape[0] // block[0], block[0], shape[1] // block[1], block[1]))
            magnitudes = np.sum(np.square(np.multiply(tiles, np.float64(1))), axis=(1, 3))
        count = math.floor(density * math.prod(np.shape(magnitudes)))
        kept = lift(lambda _, row: _is_among_largest(program, row, count), numpy.reshape(magnitudes, (1, -1)))
        kept = numpy.reshape(kept, np.shape(magnitudes))
        for axis, side in enumerate(block or ()):
            kept = numpy.repeat(kept, side, axis)
        format = f"bsr<{block[0]}, {block[1]}>" if block else "csr" if len(shape) == 2 else "coo"
    value = elementwise.drop_zeros(program, elementwise.keep(program, source.value, kept._variable.value))
    kind = ArrayKind.in_library(source.kind.library, Layout.nearest(format, len(shape)), len(shape))
    result = Variable(program, replace(value, format=format), kind)
    result.is_tensor = True
    return make_proxy(result)
