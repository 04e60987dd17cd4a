"""NumPy's functions of shapes, and those that are compositions of simpler ones. They apply to any library's arrays.

The compositions call NumPy's functions and never operators, which would follow the rules of the operand's library.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._libraries import NUMPY, NUMPY_MATRIX, SCIPY_MATRIX, ArrayKind
from ..._trees import leaves_of
from .. import contraction, elementwise, indexing, registry, scatter, shapes
from ..errors import TraceError, unsupported
from ..program import Program
from ..promotion import common_type
from ..traced import is_traced, make_proxy
from ..value import Size, Value
from ..variable import Alias, Variable
from .lifting import as_shape, dtype_of, has_traced, lift, variables_of


def _function(*aliases: str, module: str = "numpy", is_method: bool = False) -> Callable[[Any], Any]:
    """Registers a function that refuses the matrix classes, whose results would need two dimensions."""

    def register(spelled: Any) -> Any:
        def checked(*args: Any, **kwargs: Any) -> Any:
            libraries = [leaf._variable.kind.library for leaf in leaves_of((args, kwargs)) if is_traced(leaf)]
            if NUMPY_MATRIX in libraries or SCIPY_MATRIX in libraries:
                raise unsupported(f"`{spelled.__name__}` of a matrix class; use `np.asarray` or a `csr_array`")
            return spelled(*args, **kwargs)

        checked.__name__, checked.__wrapped__ = spelled.__name__, spelled  # type: ignore[attr-defined]
        registry.function(module, *aliases)(checked)
        if is_method:
            registry.attribute(registry.METHODS, "Numpy Pydata")(checked)
        return spelled

    return register


def require_row_major(order: Any) -> None:
    if order not in ("C", None):
        raise unsupported(f"`order={order!r}`; transpose the array, and use the default order")


# Making arrays


def _as_array(a: Any, dtype: Any, copies: bool) -> Any:
    if not is_traced(a):
        return _as_array(
            stack([_as_array(item, None, False) if has_traced(item) else item for item in a]), dtype, False
        )
    source: Variable = a._variable
    if source.kind.layout:
        raise unsupported("`np.asarray` of a sparse array; write `.toarray()`, or leave it sparse")
    is_shared = not copies and not source.kind.is_scalar and (dtype is None or dtype == source.last_value.dtype)
    if is_shared and source.kind == ArrayKind(NUMPY):
        return a
    value = elementwise.astype(source.program, source.value, np.dtype(dtype or source.last_value.dtype))
    return make_proxy(Variable(source.program, value, ArrayKind(NUMPY), Alias(source) if is_shared else None))


@registry.function("numpy")
def asarray(a: Any, dtype: Any = None, *, copy: bool | None = None) -> Any:
    return _as_array(a, dtype, bool(copy))


@registry.function("numpy")
def array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    return _as_array(object, dtype, bool(copy))


@registry.function("numpy", "asanyarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    if is_traced(a) and a._variable.kind.library is NUMPY_MATRIX or not np.ndim(a):
        raise unsupported("this conversion of a matrix or a scalar; use `np.asarray`")
    return lift(lambda _, value: value, _as_array(a, dtype, False), is_view=True)


def _filled(program: Program, sizes: Sequence[Size], fill: Value, dtype: Any) -> Value:
    program.require_range(fill, np.dtype(dtype))
    return shapes.broadcast_to(program, elementwise.astype(program, fill, np.dtype(dtype)).as_dense(), sizes)


@registry.function("numpy")
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    sizes = shapes.fixed_sizes(as_shape(shape))
    return lift(lambda program, fill: _filled(program, sizes, fill, dtype or fill.dtype), fill_value)


@_function()
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    def work(program: Program, like: Value, fill: Value) -> Value:
        sizes = like.sizes if shape is None else shapes.fixed_sizes(as_shape(shape))
        return _filled(program, sizes, fill, dtype or like.dtype)

    result = lift(work, a, fill_value)
    result._variable.kind = result._variable.kind._replace(is_scalar=False)
    return result


@_function("empty_like")
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


@_function()
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


@registry.function("numpy")
def size(a: Any, axis: int | None = None) -> int:
    if axis is None and hasattr(a, "size") and not callable(a.size):
        return a.size
    return math.prod(np.shape(a)) if axis is None else int(np.shape(a)[axis])


@registry.function("numpy")
def result_type(*operands: Any) -> Any:
    return np.result_type(*(operand._variable.sample() if is_traced(operand) else operand for operand in operands))


@registry.function("numpy")
def iscomplexobj(x: Any) -> bool:
    return dtype_of(x).kind == "c"


# Shapes


@_function()
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    require_row_major(order)
    return lift(lambda program, value: shapes.reshape(program, value, as_shape(shape)), a, is_view=True)


@registry.attribute(registry.METHODS, "Numpy Pydata", "reshape")
def _reshape_method(a: Any, *shape: Any, order: str = "C") -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@registry.function("numpy")
@registry.attribute(registry.METHODS, "Numpy")
def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, -1, order)


@registry.attribute(registry.METHODS, "Numpy Pydata")
def flatten(a: Any, order: str = "C") -> Any:
    require_row_major(order)
    return lift(shapes.flatten, a)


registry.attribute(registry.PROPERTIES, "Matrix", "A1")(ravel)
registry.attribute(registry.METHODS, "Matrix", "ravel")(lambda a: reshape(a, (1, -1)))
registry.attribute(registry.METHODS, "Matrix", "flatten")(lambda a: reshape(a, (1, -1)).copy())


def _view(a: Any, axes: Callable[[Value], Sequence[int | None]]) -> Any:
    return lift(lambda _, value: value.view(axes(value)), a, is_view=True)


@_function(is_method=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    def kept(value: Value) -> list[int]:
        if axis is None and not value.has_known_shape:
            raise unsupported("`squeeze` of a selection by a mask; name the axis")
        ones = [dim for dim, size in enumerate(value.shape) if size == 1]
        removed = ones if axis is None else normalize_axis_tuple(axis, value.ndim)
        if not set(removed) <= set(ones):
            raise ValueError(f"the axis {axis} of an array of shape {value.shape} cannot be squeezed")
        return [dim for dim in range(value.ndim) if dim not in removed]

    return _view(a, kept)


@_function()
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return np.transpose(a, [size - 2 for size in np.moveaxis(_numbered_axes(a.ndim), source, destination).shape])


def _numbered_axes(rank: int) -> Any:
    """An array with no memory whose axis `i` has size `i + 2`, so that its shape shows where its axes have gone."""
    return np.broadcast_to(0, range(2, rank + 2))


def _at_least(rank: int, a: Any) -> Any:
    return a if np.ndim(a) >= rank else np.expand_dims(a, tuple(range(rank - np.ndim(a))))


registry.FUNCTIONS.update({f"numpy.atleast_{rank}d": partial(_at_least, rank) for rank in (1, 2)})


@_function()
def broadcast_to(array: Any, shape: Any) -> Any:
    sizes = shapes.fixed_sizes(as_shape(shape))
    return lift(lambda program, value: shapes.broadcast_to(program, value, sizes), array, is_view=True)


@_function("concat")
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Any:
    def work(program: Program, *values: Value) -> Value:
        parts = [shapes.flatten(program, value) if axis is None else value for value in values]
        return shapes.concatenate(program, parts, axis or 0, np.dtype(dtype or common_type(parts)))

    return lift(work, *arrays)


@_function()
def stack(arrays: Any, axis: int = 0) -> Any:
    return concatenate([np.expand_dims(part, axis) for part in arrays], axis)


@_function()
def vstack(tup: Any) -> Any:
    return concatenate([_at_least(2, part) for part in tup])


@_function()
def hstack(tup: Any) -> Any:
    parts = [_at_least(1, part) for part in tup]
    return concatenate(parts, int(np.ndim(parts[0]) > 1))


@_function()
def column_stack(tup: Any) -> Any:
    return concatenate([part if np.ndim(part) > 1 else np.transpose(_at_least(2, part)) for part in tup], 1)


def _part(a: Any, axis: int, part: slice) -> Any:
    def work(program: Program, value: Value) -> Value:
        key = [*[slice(None)] * normalize_axis_index(axis, value.ndim), part]
        return indexing.read(program, indexing.select(program, value, key))

    return lift(work, a, is_view=True)


@_function()
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    ends = np.cumsum(list(map(len, np.split(np.arange(np.shape(ary)[axis]), indices_or_sections)))).tolist()
    if np.ndim(indices_or_sections):
        ends = [*indices_or_sections, None]
    return [_part(ary, axis, slice(start, end)) for start, end in itertools.pairwise([0, *ends])]


@_function()
def flip(m: Any, axis: Any = None) -> Any:
    for dim in range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim):
        m = _part(m, dim, slice(None, None, -1))
    return m


@_function()
def roll(a: Any, shift: int, axis: int | None = None) -> Any:
    if axis is None:
        return flatten(roll(ravel(a), shift, 0)).reshape(np.shape(a))
    cut = -operator.index(shift) % max(np.shape(a)[axis], 1)
    return concatenate([_part(a, axis, slice(cut, None)), _part(a, axis, slice(cut))], axis)


@_function()
def diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        subtract = np.not_equal if dtype_of(a).kind == "b" else np.subtract
        a = subtract(_part(a, axis, slice(1, None)), _part(a, axis, slice(-1)))
    return a


@_function(is_method=True)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if is_traced(repeats) and repeats._variable.counted is not None and not repeats._variable.changes:
        return repeats._variable.counted.select_from(a)
    if is_traced(repeats):
        raise unsupported("`repeat` by traced counts, which decide the shape; name them in `static=`, or gather")
    a, axis = (ravel(a), 0) if axis is None else (a, axis)
    return np.take(a, np.repeat(np.arange(np.shape(a)[axis]), repeats), axis)


@_function()
def tile(A: Any, reps: Any) -> Any:
    result = _at_least(len(reps := as_shape(reps)), A)
    for axis, count in enumerate(reps, -len(reps)):
        result = np.take(result, np.tile(np.arange(np.shape(result)[axis]), count), axis)
    return result


@_function()
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode != "constant" or np.ndim(constant_values):
        raise unsupported("`pad` other than with one constant; use `np.concatenate`")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.min(widths) < 0:
        raise ValueError("the widths of `pad` cannot be negative")
    return lift(lambda program, value, fill: shapes.pad(program, value, widths, fill), array, constant_values)


@_function()
def kron(a: Any, b: Any) -> Any:
    if not np.ndim(a) or not np.ndim(b):
        return np.multiply(a, b)
    return lift(lambda program, left, right: shapes.kron(program, left, right, common_type([left, right])), a, b)


def _triangle(name: str, m: Any, k: int = 0) -> Any:
    if m.ndim < 2:
        raise unsupported(f"`{name}` of a vector; broadcast it to a matrix")
    return lift(lambda program, value: shapes.triangle(program, name, value, k), m)


registry.FUNCTIONS.update({f"numpy.{name}": partial(_triangle, name) for name in ("tril", "triu")})


@_function(is_method=True)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return lift(lambda program, value: shapes.diagonal(program, value, offset, (axis1, axis2)), a, is_view=True)


@_function()
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ValueError("`diag` takes a vector or a matrix")
    if v.ndim == 2:
        return diagonal(v, k)
    return lift(lambda program, value: elementwise.densify(program, shapes.diagonal_matrix(program, value, k)), v)


@_function(is_method=True)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), axis=-1)


# Selections


@_function(is_method=True)
def nonzero(a: Any) -> Any:
    return lift(shapes.nonzero, a)


@_function()
def flatnonzero(a: Any) -> Any:
    return nonzero(ravel(a))[0]


@_function()
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return np.take(a, flatnonzero(condition) if is_traced(condition) else np.flatnonzero(condition), axis)


@_function()
def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    def work(program: Program, table: Value, ids: Value) -> Value:
        along = normalize_axis_index(axis, table.ndim)
        if ids.ndim != table.ndim:
            raise ValueError("`take_along_axis` needs indices with as many dimensions as the array")
        others = table.view([None if dim == along else dim for dim in range(table.ndim)])
        first = Value.constant(0)
        coordinates = [ids if dim == along else first if size == 1 else dim for dim, size in enumerate(table.shape)]
        return indexing.gather_at(program, table, elementwise.common_sizes([others, ids]), coordinates)

    return lift(work, arr, indices)


@_function()
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if not (length := operator.index(minlength)):
        raise TraceError("`bincount` needs a `minlength` above every value, since values cannot decide a shape")

    def work(program: Program, ids: Value, terms: Value) -> Value:
        if ids.ndim != 1 or terms.shape not in ((), ids.shape):
            raise ValueError("`bincount` takes a vector, and weights of the same length")
        is_negative = elementwise.ufunc(program, np.less, [ids, Value.constant(0)])
        contraction.raise_if_any(program, is_negative, ValueError, "`bincount` takes no negative values")
        elementwise.common_sizes([ids, terms])
        zeros = shapes.full(program, [Size.fixed(length)], Value.constant(np.int64(0) if weights is None else 0.0))
        return scatter.combine(
            program, zeros, indexing.select(program, zeros.placeholder(), [ids]).places(), "add", terms
        )

    return lift(work, x, 1 if weights is None else weights)


# Statistics and norms


def inexact(a: Any) -> Any:
    return (
        lift(lambda program, value: elementwise.astype(program, value, np.dtype(float)), a)
        if (dtype_of(a).kind in "biu")
        else a
    )


def _squared_magnitude(a: Any) -> Any:
    return np.add(np.square(np.real(a)), np.square(np.imag(a))) if iscomplexobj(a) else np.square(a)


def _count(a: Any, axis: Any) -> Any:
    """The number of elements that a reduction combines, as a Python number that needs no new trace when it changes."""
    (variable,) = variables_of(a)
    value, program = variable.value, variable.program
    count = program.count([value.sizes[dim] for dim in contraction.reduced_axes(value, axis)])
    if count.name is None:
        return count.fill_value
    return make_proxy(Variable(program, replace(count, is_weak=True), ArrayKind(NUMPY, None, True, True)))


@_function(is_method=True)
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    squares = _squared_magnitude(np.subtract(a, np.mean(a, axis=axis, keepdims=True)))
    mean = np.mean(squares, axis=axis, keepdims=keepdims)
    if not is_traced(ddof) and not ddof:
        return mean
    count = _count(a, axis)
    return np.divide(mean, (count - ddof) * (count > ddof) / count)


@_function(is_method=True)
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


@_function()
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.subtract(np.max(a, axis=axis, keepdims=keepdims), np.min(a, axis=axis, keepdims=keepdims))


@_function()
def average(a: Any, axis: int | None = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return np.mean(a, axis=axis, keepdims=keepdims)
    if np.ndim(weights) != np.ndim(a):
        along = normalize_axis_index(axis, np.ndim(a))  # type: ignore[arg-type]
        weights = np.expand_dims(weights, [dim for dim in range(np.ndim(a)) if dim != along])
    a = inexact(a)
    total = np.sum(np.multiply(a, weights), axis=axis, keepdims=keepdims)
    return np.divide(total, np.sum(np.multiply(ones_like(a), weights), axis=axis, keepdims=keepdims))


@_function()
def nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.where(np.isnan(a), dtype_of(a).type(0).real, a), axis=axis, keepdims=keepdims)


@_function()
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if (dtype := dtype_of(x)).kind in "biu":
        return np.copy(x)
    for is_bad, given, default in (
        (np.equal(x, np.inf), posinf, np.finfo(dtype).max),
        (np.equal(x, -np.inf), neginf, np.finfo(dtype).min),
        (np.isnan(x) if dtype.kind != "c" else np.signbit(x), nan, 0),
    ):
        x = np.where(is_bad, dtype.type(default if given is None else given), x)
    return x


@_function()
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    b = np.multiply(b, 1.0)
    is_near = np.less_equal(np.abs(np.subtract(a, b)), np.add(atol, np.multiply(rtol, np.abs(b))))
    return np.logical_or(np.logical_and(is_near, np.isfinite(np.abs(b))), np.equal(a, b))


@_function()
def vdot(a: Any, b: Any) -> Any:
    return np.dot(np.conj(ravel(a)) if iscomplexobj(a) else ravel(a), ravel(b))


@_function()
def inner(a: Any, b: Any) -> Any:
    return np.tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0)


@_function(module="numpy.linalg")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = inexact(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None and (axis is None or len(axes) <= 2) or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return np.sqrt(np.sum(_squared_magnitude(x), axis=axes, keepdims=keepdims))
    magnitudes = np.abs(x)
    if len(axes) == 1 and not isinstance(ord, str):
        if abs(ord) == np.inf:
            return (np.max if ord > 0 else np.min)(magnitudes, axis=axes, keepdims=keepdims)
        terms = np.sign(magnitudes) if ord == 0 else np.power(magnitudes, ord)
        total = np.sum(np.ceil(terms) if ord == 0 else terms, axis=axes, keepdims=keepdims)
        return total if ord in (0, 1) else np.power(total, 1 / ord)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise unsupported(f"the norm {ord!r} over {len(axes)} axes; a matrix has the norms 'fro', 1 and `np.inf`")
    totals = np.sum(magnitudes, axis=axes[abs(ord) != 1], keepdims=True)
    return (np.max if ord > 0 else np.min)(totals, axis=axes, keepdims=keepdims)


@registry.attribute(registry.METHODS, "Pydata")
def todense(a: Any) -> Any:
    variable: Variable = a._variable
    return make_proxy(
        Variable(variable.program, elementwise.densify(variable.program, variable.value), ArrayKind(NUMPY))
    )


# The functions of pydata/sparse mean what NumPy's do.
_SHARED = "concatenate dot einsum kron matmul max mean min reshape stack sum tensordot tril triu where"
registry.FUNCTIONS.update(
    {
        f"sparse.{name}": lambda *args, _name=name, **kwargs: getattr(np, _name)(*args, **kwargs)
        for name in _SHARED.split()
    }
)
