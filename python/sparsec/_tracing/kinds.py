"""Chooses the kind of a result that no probe describes: its library, and whether it is sparse."""

from collections.abc import Sequence
from dataclasses import replace

from .._libraries import JAX, NUMPY, NUMPY_MATRIX, PYDATA, SCIPY_MATRIX, TORCH, ArrayKind
from .._libraries.layout import Layout
from .program import Program
from .value import Value
from .variable import Alias, Variable


def sparse_kind(operands: Sequence[Variable], value: Value) -> ArrayKind:
    """The kind of a sparse result: in the first sparse operand's library, with its batch and dense dimensions."""
    first_sparse = next((variable for variable in operands if variable.pattern_kind), operands[0])
    library, layout, *_ = first_sparse.pattern_kind or first_sparse.kind
    if not layout or first_sparse.last_value.ndim != value.ndim or layout.is_plain and library is not JAX:
        is_same = (
            layout and value.matching_format() and value.matching_format() == first_sparse.last_value.matching_format()
        )
        layout = layout if is_same else Layout.nearest(value.sparse_format(), value.ndim)
    return ArrayKind.in_library(library, layout, value.ndim)


def dense_kind(operands: Sequence[Variable], value: Value) -> ArrayKind:
    libraries = [variable.kind.library for variable in operands]
    if winner := next((library for library in libraries if library is TORCH or library is JAX), None):
        return ArrayKind(winner)
    is_a_matrix = value.ndim == 2 and NUMPY_MATRIX in libraries and SCIPY_MATRIX not in libraries
    return ArrayKind(NUMPY_MATRIX if is_a_matrix else NUMPY, is_scalar=not value.ndim)


def pydata_kind(operands: Sequence[Variable], value: Value) -> ArrayKind | None:
    """The kind of a result that pydata/sparse keeps sparse: one with a fill value, or with no dense operand."""
    arrays = [operand.kind for operand in operands if operand.last_value.ndim or operand.kind.library is PYDATA]
    own = [kind for kind in arrays if kind.library is PYDATA]
    if not own or any(kind.library is TORCH or kind.library is JAX for kind in arrays):
        return None
    return own[0] if len(own) == len(arrays) or value.ndim and value.fill_value is not None else None


def result_of(program: Program, operands: Sequence[Variable], value: Value, shares: Variable | None = None) -> Variable:
    """The variable for `value`, which is sparse if it keeps an operand's pattern. It may be a view of `shares`."""
    has_a_pattern = bool(value.ndim and value.has_a_pattern and any(operand.pattern_kind for operand in operands))
    value = replace(value if has_a_pattern else value.as_dense(), is_weak=False)
    kind = sparse_kind(operands, value) if has_a_pattern and value.is_sparse else dense_kind(operands, value)
    kind = pydata_kind(operands, value) or kind
    is_a_view = shares is not None and kind.library is not JAX and not kind.is_scalar and not shares.kind.is_scalar
    variable = Variable(program, value, kind, Alias(shares) if shares and is_a_view else None)
    if has_a_pattern and value.fill_value is not None:
        variable.pattern_kind = sparse_kind(operands, value)
    return variable
