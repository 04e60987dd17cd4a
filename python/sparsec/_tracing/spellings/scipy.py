"""The functions of `scipy.sparse`, and the methods of its arrays that change the shape, the pattern or the format.

SciPy has no protocol through which a proxy could take over a function, so `_outside.intercept` brings the calls here.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._libraries import SCIPY, SCIPY_MATRIX, ArrayKind, Library
from ..._libraries.layout import Layout
from .. import contraction, elementwise, registry, shapes, updates
from ..errors import TraceError, unsupported
from ..program import Program, Statement
from ..promotion import common_type
from ..traced import is_traced, make_proxy
from ..value import Size, Value
from ..variable import Alias, Variable
from . import added, entries, numpy
from .lifting import lift, program_of, variable_of, variables_of

_FORMATS = ("csr", "csc", "coo")

_function = partial(registry.function, "scipy.sparse")
_method = partial(registry.attribute, registry.METHODS, "Scipy ScipyMatrix")


def _family(variables: Sequence[Variable]) -> Library:
    """SciPy's functions give the matrix classes, unless an operand is a sparse array."""
    return SCIPY if any(variable.kind.library is SCIPY for variable in variables) else SCIPY_MATRIX


def _sparse(
    program: Program, value: Value, library: Library, format: str | None = None, shares: Variable | None = None
) -> Any:
    """A proxy for `value` as one of SciPy's arrays, in `format` if that is given."""
    if format not in (None, *_FORMATS):
        raise unsupported(f"the format {format!r}; use 'csr', 'csc' or 'coo', or pass `out_format=` to `jit`")
    if value.ndim != 2 and library is SCIPY_MATRIX:
        raise ValueError(f"a sparse matrix must have two dimensions, not the shape {value.shape}")
    format = format or (own if (own := value.sparse_format()) in _FORMATS else "csr")
    value = shapes.in_format(program, value, format if value.ndim == 2 else "coo")
    return make_proxy(Variable(program, value, ArrayKind(library, Layout(format)), Alias(shares) if shares else None))


def _entries_of(variable: Variable) -> Value:
    """The variable as a sparse matrix, as SciPy would convert it."""
    value, program = variable.value, variable.program
    value = value.view([None, 0]) if value.ndim == 1 else value
    if value.ndim != 2:
        raise unsupported(f"this function of an array with {value.ndim} dimensions; pass a matrix")
    return (
        elementwise.without_dropped(program, value) if variable.kind.layout else elementwise.drop_zeros(program, value)
    )


# Constructors


def _construct(
    library: Library, format: str, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Any:
    program, shares = program_of(arg1), None
    if type(arg1) is not tuple:
        source = variable_of(program, numpy.asarray(arg1) if type(arg1) is list else arg1)
        value = source.value if source.kind.layout else elementwise.drop_zeros(program, source.value)
        value = value.view([None, 0]) if value.ndim == 1 and library is SCIPY_MATRIX else value
        shares = source if source.kind.layout == Layout(format) and not copy else None
    elif shape is None:
        raise TraceError("a sparse array from its entries needs `shape=`, since values cannot decide a shape")
    elif len(arg1) == 3:
        pair = arg1[2].major if type(arg1[2]) is entries.Positions else None, arg1[1]
        value = entries.with_coordinates(arg1[0], *pair[:: -1 if format == "csc" else 1])
    elif type(arg1[0]) is entries.Entries:
        value = entries.with_coordinates(arg1[0], *arg1[1])
    else:
        values, *coordinates = (variable_of(program, part).value for part in (arg1[0], *arg1[1]))
        for ids in coordinates:
            is_negative = elementwise.ufunc(program, np.less, [ids, Value.constant(0)])
            contraction.raise_if_any(program, is_negative, ValueError, "a coordinate is negative")
        values = elementwise.astype(program, values, np.dtype(dtype or values.dtype))
        value = shapes.from_coordinates(program, values, coordinates, shape)
    if shape is not None and tuple(shape) != value.shape:
        raise ValueError(f"an array of shape {value.shape} cannot be given the shape {tuple(shape)}")
    program.reads_a_shape |= shape is not None and len(value.sizes) > 0 and value.sizes[0].source is not None
    return _sparse(program, elementwise.astype(program, value, np.dtype(dtype or value.dtype)), library, format, shares)


registry.FUNCTIONS.update(
    (f"scipy.sparse.{format}_{family}", partial(_construct, library, format))
    for format in _FORMATS
    for family, library in (("array", SCIPY), ("matrix", SCIPY_MATRIX))
)


def _diagonal_at(program: Program, values: Value, offset: int, shape: Sequence[int]) -> Value:
    """A matrix whose entries are a whole diagonal, with the first `values` or a repeated scalar."""
    program.fix_sizes(values)
    starts = max(-offset, 0), max(offset, 0)
    if (length := min(size - start for size, start in zip(shape, starts))) < 0:
        raise ValueError(f"a matrix of shape {tuple(shape)} has no diagonal {offset}")
    if values.ndim and values.shape[0] > length:
        values = shapes.slice_of(program, values, {0: range(length)})
    steps = shapes.iota(program, Size.fixed(length))
    coordinates = [elementwise.ufunc(program, np.add, [steps, Value.constant(start)]) for start in starts]
    return shapes.from_coordinates(program, shapes.broadcast_to(program, values, steps.sizes), coordinates, shape)


def _diagonals(library: Library, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any) -> Any:
    is_single = not np.ndim(offsets)
    if is_single and type(diagonals) is list:
        diagonals = diagonals[0] if len(diagonals) == 1 and np.ndim(diagonals[0]) else numpy.asarray(diagonals)
    variables = variables_of(*([diagonals] if is_single else diagonals))
    program, offsets = variables[0].program, [int(offset) for offset in np.ravel(offsets)]
    values = [replace(variable.value, is_weak=False) for variable in variables]
    if len(set(offsets)) != len(values) or len(offsets) != len(values) or any(value.ndim > 1 for value in values):
        raise ValueError("each diagonal must be a vector or a number, with an offset of its own")
    dtype = np.dtype(dtype or (common if (common := common_type(values)).kind in "fc" else float))
    values = [elementwise.densify(program, elementwise.astype(program, value, dtype)) for value in values]
    if len(values) == values[0].ndim == 1 and shape is None:
        total = shapes.diagonal_matrix(program, values[0], offsets[0])
    else:
        shape = shape or [(values[0].shape or [1])[0] + abs(offsets[0])] * 2
        total, *others = (_diagonal_at(program, *pair, shape) for pair in zip(values, offsets))
        for other in others:
            total = elementwise.ufunc(program, np.add, [total, other])
    # SciPy drops the zeros of diagonals when it converts them.
    return _sparse(program, replace(total, drops_zeros=True), library, None if format == "dia" else format)


@_function()
def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    return _diagonals(SCIPY, diagonals, offsets, shape, format, dtype)


@_function()
def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None) -> Any:
    return _diagonals(SCIPY_MATRIX, diagonals, offsets, shape, format, dtype)


def _blocks(blocks: Sequence[Sequence[Any]], format: Any, dtype: Any, library: Library | None = None) -> Any:
    program = program_of(blocks)
    given = {
        (row, column): variable_of(program, block)
        for row, parts in enumerate(blocks)
        for column, block in enumerate(parts)
        if block is not None
    }
    if len({len(parts) for parts in blocks}) != 1:
        raise ValueError("the blocks must form a rectangle")
    values = {place: _entries_of(variable) for place, variable in given.items()}
    dtype = np.dtype(dtype or common_type(list(values.values())))
    heights, widths = ({place[axis]: value.sizes[axis] for place, value in values.items()} for axis in (0, 1))
    nothing = Size.fixed(0)

    def block(row: int, column: int) -> Value:
        sizes = [heights.get(row, nothing), widths.get(column, nothing)]
        return values.get((row, column)) or shapes.empty_matrix(program, sizes, dtype)

    rows = [[block(row, column) for column in range(len(parts))] for row, parts in enumerate(blocks)]
    joined = shapes.concatenate(program, [shapes.concatenate(program, row, 1, dtype) for row in rows], 0, dtype)
    return _sparse(program, joined, library or _family(list(given.values())), format)


@_function()
def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _blocks([[block] for block in blocks], format, dtype)


@_function()
def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _blocks([list(blocks)], format, dtype)


@_function()
def block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    return _blocks(blocks, format, dtype, SCIPY)


@_function()
def bmat(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _blocks(blocks, format, dtype)


@_function()
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    places = range(len(mats))
    return _blocks([[mats[row] if row == column else None for column in places] for row in places], format, dtype)


@_function()
def kron(A: Any, B: Any, format: Any = None) -> Any:
    variables = variables_of(A, B)
    if any(variable.last_value.ndim != 2 for variable in variables):
        raise unsupported("`kron` of these operands; pass two matrices")
    program, (left, right) = variables[0].program, map(_entries_of, variables)
    return _sparse(program, shapes.kron(program, left, right, common_type([left, right])), _family(variables), format)


def _triangle(name: str, A: Any, k: int = 0, format: Any = None) -> Any:
    (variable,) = variables_of(A)
    value = shapes.triangle(variable.program, name, _entries_of(variable), k)
    return _sparse(variable.program, value, _family([variable]), format)


registry.FUNCTIONS.update({f"scipy.sparse.{name}": partial(_triangle, name) for name in ("tril", "triu")})


@_function()
def find(A: Any) -> Any:
    rows, columns = numpy.nonzero(A)
    return rows.astype(np.int32), columns.astype(np.int32), numpy.ravel(_as_sparse_array(A)[rows, columns])


def _as_sparse_array(a: Any) -> Any:
    return _construct(SCIPY, "csr", a, copy=True)


@registry.function("scipy.sparse.linalg")
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    return numpy.norm(_as_sparse_array(x), ord, axis)


@registry.function("scipy.sparse.linalg")
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    return added.solve_triangular(A, b, lower, unit_diagonal)


# Methods


@_method()
def asformat(a: Any, format: str | None, copy: bool = False) -> Any:
    source: Variable = a._variable
    assert source.kind.layout
    value, own = source.value, source.kind.layout.name
    is_same, is_an_argument = format in (None, own), source.root.source is not None
    if is_same and (is_an_argument and value.matching_format() == own or own not in _FORMATS):
        return a.copy() if copy else a
    value = replace(value, drops_zeros=True, mask=None) if own == "dia" else value
    # A computed array may have another format in SciPy, so whether SciPy would copy it is not known.
    may_share = not copy and (is_same or not is_an_argument)
    return _sparse(source.program, value, source.kind.library, format or own, source if may_share else None)


for _format in _FORMATS:
    _method(f"to{_format}")(lambda a, copy=False, *, _format=_format: asformat(a, _format, copy))


@_method()
def reshape(a: Any, *shape: Any, order: str = "C", copy: bool = False) -> Any:
    numpy.require_row_major(order)
    source: Variable = a._variable
    value = shapes.reshape(source.program, source.value, shape[0] if np.ndim(shape[0]) else shape)
    return _sparse(source.program, value, source.kind.library, None, None if copy else source)


@_method()
def diagonal(a: Any, k: int = 0) -> Any:
    return lift(lambda program, value: shapes.diagonal(program, value, k), a)


@_method()
def trace(a: Any, offset: int = 0) -> Any:
    return diagonal(a, offset).sum()


@_method()
def nonzero(a: Any) -> Any:
    return tuple(ids.astype(np.int32) for ids in lift(shapes.nonzero, a))


@_method()
def count_nonzero(a: Any, axis: int | None = None) -> Any:
    counts = np.count_nonzero(_as_sparse_array(a), axis=axis)
    # Along the compressed axis, SciPy takes differences of its positions.
    is_compressed = axis is not None and a.ndim == 2 and a.format == ("csc", "csr")[axis % 2]
    return counts.astype(np.int32) if is_compressed else counts


@_method()
def getrow(a: Any, i: int) -> Any:
    return a.tocsr()[[i], :]


@_method()
def getcol(a: Any, j: int) -> Any:
    return a.tocsr()[:, [j]]


@_method()
def setdiag(a: Any, values: Any, k: int = 0) -> None:
    target, source = variables_of(a, values)
    program, old = target.program, elementwise.without_dropped(target.program, target.value)
    program.fix_sizes(old)
    new = _diagonal_at(program, elementwise.astype(program, source.value, old.dtype), k, old.shape)
    statement, (i, j) = Statement(program), program.indices(2)
    whole = program.whole(old)
    text = f"keep({statement.read(whole, [i, j])}, {j} - {i} != {int(k)})"
    others = statement.define([i, j], old.sizes, text, old.dtype, old.dtype.type(0))
    total = elementwise.ufunc(program, np.add, [others, new])
    updates.replace_sparse(target, replace(total, format=old.matching_format()), "`setdiag`")


@_method("sum_duplicates", "sort_indices", "prune")
def _tidy(a: Any) -> None:
    """Entries are always sorted and distinct. Only an argument could show the change."""
    if a._variable.source is not None:
        updates.require_permission(a._variable)
        raise unsupported("tidying an argument in place; do so before the call")


@registry.attribute(registry.PROPERTIES, "Scipy ScipyMatrix")
def data(a: Any) -> Any:
    return entries.Entries.of(a._variable)


@registry.attribute(registry.SETTERS, "Scipy ScipyMatrix", "data")
def _set_data(a: Any, new: Any) -> None:
    if is_traced(new) or not isinstance(new, entries.Entries):
        raise unsupported("assigning an array to `.data`; compute it from `.data`, or use `coo_array((v, (i, j)))`")
    new.store_in(a._variable)


_property = partial(registry.attribute, registry.PROPERTIES, "Scipy ScipyMatrix")


@_property()
def coords(a: Any) -> tuple[Any, ...]:
    return tuple(entries.Entries.coordinates(a._variable, axis) for axis in range(a.ndim))


def _major_and_minor(a: Any) -> tuple[Any, ...]:
    if a.ndim != 2:
        raise unsupported("the coordinates of this array by name; use `.tocoo().coords`")
    return coords(a)[:: -1 if a.format == "csc" else 1]


_property("row")(lambda a: _major_and_minor(a)[0])
_property("col", "indices")(lambda a: _major_and_minor(a)[1])
_property("indptr")(lambda a: entries.Positions(_major_and_minor(a)[0]))
