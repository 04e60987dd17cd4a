"""Operations on one element at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._elements import DType, element_of
from .._tensor import asarray
from .contraction import refuse_any
from .errors import TraceError
from .program import Program, Statement
from .promotion import common_type, loop_types
from .value import Size, Value, cast

_BOOL = np.dtype(bool)

_DENSE_ZERO = asarray(False)

_NEGATIVE_POWER = "an integer cannot be raised to a negative integer power"

_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_OF_REALS = "sin cos tan sinh cosh exp2 expm1 log2 log10 log1p cbrt floor ceil trunc rint"
# Scaled by the longer side, so that no square overflows.
_HYPOT = "where(L == 0, 0, L * sqrt({0} / L * ({0} / L) + {1} / L * ({1} / L)))".replace("L", "max(abs({0}), abs({1}))")

# For each ufunc: the kinds of type that a form serves, and the form. The first that fits is taken.
_FORMS: dict[str, dict[str, str]] = {
    "add": {"b": "{0} || {1}", "iufc": "{0} + {1}"},
    "subtract": {"iufc": "{0} - {1}"},
    "multiply": {"b": "{0} && {1}", "iufc": "{0} * {1}"},
    "divide": {"fc": "{0} / {1}"},
    "negative": {"iufc": "-{0}"},
    "positive": {"iufc": "{0}"},
    "absolute": {"bu": "{0}", "ifc": "abs({0})"},
    "fabs": {"f": "abs({0})"},
    "square": {"iufc": "{0} * {0}"},
    "reciprocal": {"iu": "where(abs({0}) == 1, {0}, 0)", "fc": "1 / {0}"},
    "power": {"iufc": "pow({0}, {1})"},
    "float_power": {"fc": "pow({0}, {1})"},
    "conjugate": {"iuf": "{0}", "c": "conj({0})"},
    "minimum": {"b": "{0} && {1}", "iuf": "min({0}, {1})"},
    "maximum": {"b": "{0} || {1}", "iuf": "max({0}, {1})"},
    "fmin": {"b": "{0} && {1}", "iuf": "where({0} < {1} || {1} != {1}, {0}, {1})"},
    "fmax": {"b": "{0} || {1}", "iuf": "where({0} > {1} || {1} != {1}, {0}, {1})"},
    "sign": {"u": "min({0}, 1)", "if": "where({0} > 0, 1, where({0} < 0, -1, {0}))"},
    "isnan": {"biufc": "{0} != {0}"},
    "isinf": {"biu": "{0} != {0}", "f": "abs({0}) == inf"},
    "isfinite": {"biu": "{0} == {0}", "f": "abs({0}) < inf"},
    "signbit": {"f": "copysign(1, {0}) < 0"},
    "logical_and": {"biufc": "{0} && {1}"},
    "logical_or": {"biufc": "{0} || {1}"},
    "logical_xor": {"biufc": "bool({0}) != bool({1})"},
    "logical_not": {"biufc": "!{0}"},
    "bitwise_and": {"b": "{0} && {1}", "iu": "bitand({0}, {1})"},
    "bitwise_or": {"b": "{0} || {1}", "iu": "bitor({0}, {1})"},
    "bitwise_xor": {"b": "{0} != {1}", "iu": "bitxor({0}, {1})"},
    "invert": {"b": "!{0}", "iu": "-{0} - 1"},
    "floor_divide": {
        "iu": "floordiv({0}, {1})",
        "f": "where({1} == 0, {0} / {1}, rint(({0} - fmod({0}, {1})) / {1}) - (fmod({0}, {1}) * copysign(1, {1}) < 0))",
    },
    "remainder": {
        "iu": "where({1} == 0, 0, {0} - floordiv({0}, {1}) * {1})",
        "f": "fmod({0}, {1}) + where(fmod({0}, {1}) * copysign(1, {1}) < 0, {1}, 0)",
    },
    "fmod": {
        "iu": "where({1} == 0, 0, {0} - {1} * (floordiv({0}, {1}) + (({0} < 0) != ({1} < 0) && {0} != floordiv({0}, {1}) * {1})))",
        "f": "fmod({0}, {1})",
    },
    "copysign": {"f": "copysign({0}, {1})"},
    "arctan2": {"f": "atan2({0}, {1})"},
    "heaviside": {"f": "where({0} == 0, {1}, where({0} > 0, 1, max({0}, 0)))"},
    "logaddexp": {"f": "max({0}, {1}) + log1p(exp(where({0} == {1}, 0, -abs({0} - {1}))))"},
    "hypot": {"f": "where(abs({0}) == inf || abs({1}) == inf, inf, " + _HYPOT + ")"},
    "deg2rad": {"f": f"{{0}} * {np.pi / 180}"},
    "rad2deg": {"f": f"{{0}} * {180 / np.pi}"},
    "erf": {"f": "erf({0})"},
    "erfc": {"f": "erfc({0})"},
    "expit": {"f": "1 / (1 + exp(-{0}))"},
    **{name: {"fc": f"{name}({{0}})"} for name in ("sqrt", "exp", "log", "tanh")},
    **{name: {"f": f"{name}({{0}})", "biu": "{0}"} for name in _OF_REALS.split()},
    **{f"arc{name}": {"f": f"a{name}({{0}})"} for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        name: {"biufc" if sign in ("==", "!=") else "biuf": f"{{0}} {sign} {{1}}"}
        for name, sign in _COMPARISONS.items()
    },
}
_FORMS.update(radians=_FORMS["deg2rad"], degrees=_FORMS["rad2deg"])

# The operands whose absent zeros decide the result, whatever the other is.
_DECIDERS = {"multiply": (0, 1), "logical_and": (0, 1), "bitwise_and": (0, 1), "divide": (0,)}

# Those that take no entry to zero, apart from underflow.
_KEEP_NONZEROS = {"negative", "positive", "absolute", "fabs", "conjugate", "square", "sqrt", "sign"}

_PREDICATES = {"isnan", "isinf", "isfinite", "signbit", "logical_and", "logical_or", "logical_xor", "logical_not"}


def is_comparison(function: np.ufunc) -> bool:
    return function.__name__ in _COMPARISONS


def common_sizes(values: Sequence[Value]) -> list[Size]:
    """The shape that they broadcast to."""
    rank = max(value.ndim for value in values)
    sizes = [Size.common([own.sizes[axis] for own in values if own.ndim >= -axis]) for axis in range(-rank, 0)]
    if None in sizes:
        raise ValueError(f"the shapes {' and '.join(str(own.shape) for own in values)} cannot be broadcast together")
    return [size for size in sizes if size]


def _apply(
    program: Program,
    form: str,
    values: Sequence[Value],
    dtypes: Sequence[DType],
    fill: Any,
    leaders: Sequence[Value] | None = None,
) -> Value:
    """`dtypes` has one for each value and then the result's. The result takes a format that the `leaders` share."""
    statement, sizes = Statement(program), common_sizes(values)
    indices = program.indices(len(sizes))
    texts = [statement.read(own, statement.broadcast(own, indices, sizes), dtype) for own, dtype in zip(values, dtypes)]
    shape = tuple(size.value for size in sizes)
    formats = {own.suited_format() for own in leaders or values if own.fill is not None and own.shape == shape}
    format = formats.pop() if len(formats) == 1 else None
    result = statement.define(indices, sizes, form.format(*texts), dtypes[-1], fill, format)
    return replace(result, has_dense_factor=any(own.has_dense_factor for own in values))


def _inheriting(program: Program, result: Value, source: Value, keeps_nonzeros: bool = False) -> Value:
    """`result`, which has the pattern of `source`, without the entries that were dropped from that."""
    if not source.has_dropped:
        return result
    if keeps_nonzeros and source.drops_zeros:
        return replace(result, drops_zeros=True)
    return replace(result, mask=_masking(program, result, stored(program, source)))


def _masking(program: Program, value: Value, is_kept: Value) -> Value:
    """A mask that has the sizes and the pattern of `value`."""
    fill = None if value.fill is None else np.False_
    return _apply(program, "stored({0}) && {1}", [value, is_kept], [value.dtype, _BOOL, _BOOL], fill, [value])


def on_its_mask(program: Program, value: Value, format: str) -> Value:
    """A `value` that no pattern bounds would lose all its zeros when stored. Its mask, stored first, bounds it."""
    assert value.mask
    pattern = Statement(program).define_stored(value.mask, format)
    return where(program, pattern, value.as_dense(), Value.constant(value.dtype.type(0).real), value.dtype)


def _types(program: Program, function: np.ufunc, values: Sequence[Value], dtype: DType | None) -> list[DType]:
    """The types in which `function` takes the `values`, and then that of its result."""
    name, own_types = function.__name__, [own.dtype for own in values]
    if dtype is None and name in _COMPARISONS and all(own.kind in "iu" for own in own_types):
        # The language compares any two integers exactly, as NumPy does.
        return [*own_types, _BOOL]
    if dtype is None or name in _PREDICATES or name == "absolute" and own_types[0].kind == "c":
        dtypes = loop_types(function, values)
    elif dtype.kind != "c" and any(own.kind == "c" for own in own_types):
        raise TraceError(f"the library would drop the imaginary part of `{name}`; convert the operands first")
    else:
        dtypes = [*[dtype] * len(values), _BOOL if name in _COMPARISONS else dtype]
    for value, own in zip(values, dtypes):
        program.require_range(value, own)
    return dtypes


def ufunc(program: Program, function: np.ufunc, values: Sequence[Value], dtype: DType | None = None) -> Value:
    """It computes in `dtype`, or else as NumPy would."""
    name = function.__name__
    if name not in _FORMS:
        raise TraceError(f"sparsec cannot compile the ufunc `{name}`")
    dtypes = _types(program, function, values, dtype)
    kind = "f" if dtypes[0].kind == "V" else dtypes[0].kind
    form = next((form for kinds, form in _FORMS[name].items() if kind in kinds), None)
    if form is None:
        raise TraceError(f"sparsec cannot compile the ufunc `{name}` for {dtypes[0]}")
    if name == "power" and values[1].name is None:
        form = _power(values[1].fill, kind) or form
    elif name == "power" and kind == "i" and values[1].dtype.kind == "i":
        refuse_any(program, ufunc(program, np.less, [values[1], Value.constant(0)]), ValueError, _NEGATIVE_POWER)
    candidates = [values[own] for own in _DECIDERS.get(name, ())]
    deciders = [own for own in candidates if own.is_sparse]
    fill = dtypes[-1].type(0) if deciders else _evaluated(function, values, dtypes)
    unknown = [own for own in values if own.fill is None]
    if fill is None and unknown and name not in ("add", "subtract") and any(own.is_sparse for own in values):
        program.wants_a_scalar |= not any(own.ndim for own in unknown)
    result = _apply(program, form, values, dtypes, fill, deciders[:1])
    if deciders and any(own.ndim and not own.is_sparse for own in values):
        result = replace(result, has_dense_factor=True)
    arrays = [own for own in values if own.name is not None]
    if name in ("add", "subtract") and not all(own.may_be_absent for own in arrays):
        result = replace(result, may_be_absent=False)
    source = next((own for own in candidates if own.has_dropped), None)
    is_ordinary = all(_is_ordinary(own) for own in values if not own.name)
    if len(arrays) == 1 and (is_ordinary or source is None):
        scales = name in ("multiply", "divide", "power") and is_ordinary
        keeps_nonzeros = name in _KEEP_NONZEROS or scales and dtypes[-1].kind not in "iu"
        return _inheriting(program, result, arrays[0], keeps_nonzeros and (result.is_sparse or not arrays[0].is_sparse))
    if source is None or any(own is not source for own in deciders):
        return result
    # A dropped entry is absent, and so stays 0 beside an infinity or a zero divisor.
    return where(program, stored(program, source), result, Value.constant(result.dtype.type(0).real), result.dtype)


def _is_ordinary(constant: Value) -> bool:
    return bool(constant.fill != 0) and math.isfinite(constant.fill)


def _power(exponent: Any, kind: str) -> str | None:
    """A form that is vectorised, for the exponents that NumPy also treats apart."""
    if exponent < 0 and kind in "iu":
        raise ValueError(_NEGATIVE_POWER)
    return {1: "{0}", 2: "{0} * {0}", 0.5: "sqrt({0})", -1: "1 / {0}"}.get(exponent)


def _evaluated(function: np.ufunc, values: Sequence[Value], dtypes: Sequence[DType]) -> Any:
    """What `function` makes of absent entries, if that is one finite number."""
    if any(own.fill is None for own in values):
        return None
    with np.errstate(all="ignore"):
        fill = function(*(np.asarray(own.fill).astype(dtype) for own, dtype in zip(values, dtypes)))
    return fill if np.isfinite(fill) else None


def where(program: Program, condition: Value, then: Value, otherwise: Value, dtype: DType | None = None) -> Value:
    dtype = common_type([then, otherwise]) if dtype is None else dtype
    program.require_range(then, dtype)
    program.require_range(otherwise, dtype)
    if condition.fill is not None:
        fill = (then if condition.fill else otherwise).fill
    else:
        fill = then.fill if then.is_sparse or otherwise.is_sparse else None
        fill = fill if fill is not None and otherwise.fill is not None and fill == otherwise.fill else None
    # Two constants would have no type to take.
    forms = [cast(form, dtype) if own.name is None else form for own, form in ((then, "{1}"), (otherwise, "{2}"))]
    fill = None if condition.name is None else fill
    values, dtypes = [condition, then, otherwise], [_BOOL, dtype, dtype, dtype]
    result = _apply(program, f"where({{0}}, {forms[0]}, {forms[1]})", values, dtypes, fill)
    if otherwise.name is not None or otherwise.fill != 0:
        return result
    return _inheriting(program, result, condition if condition.has_dropped else then)


def astype(program: Program, value: Value, dtype: DType) -> Value:
    element_of(dtype)
    if dtype == value.dtype:
        return replace(value, is_weak=False)
    result = _apply(program, "{0}", [value], [dtype, dtype], dtype.type(0) if value.is_sparse else None)
    return _inheriting(program, result, value, dtype.kind == "b" or np.can_cast(value.dtype, dtype))


def imaginary(program: Program, value: Value) -> Value:
    part = np.zeros(0, value.dtype).real.dtype
    form = "imag({0})" if value.dtype.kind == "c" else cast("{0} && bool(0)", part)
    result = _apply(program, form, [value], [value.dtype, part], part.type(0) if value.is_sparse else None)
    return _inheriting(program, result, value)


def stored(program: Program, value: Value) -> Value:
    if value.mask is not None:
        return replace(value.mask, drops_zeros=True)
    form, fill = "{0} != 0" if value.drops_zeros else "stored({0})", None if value.fill is None else np.False_
    return replace(_apply(program, form, [value], [value.dtype, _BOOL], fill), drops_zeros=value.drops_zeros)


def densified(program: Program, value: Value) -> Value:
    """With an ordinary zero for each absent entry, which an infinity or a zero divisor turns into NaN."""
    if not value.may_be_absent:
        return value.as_dense()
    # Only a dense operand makes a sum present everywhere. A constant would not.
    zero, form = program.capture(_DENSE_ZERO), "{0} || {1}" if value.dtype.kind == "b" else "{0} - {1}"
    return replace(_apply(program, form, [value, zero], [value.dtype] * 3, None).as_dense(), may_be_absent=False)


def with_ordinary_zeros(program: Program, function: np.ufunc, values: Sequence[Value]) -> list[Value]:
    """The operands of an operation on dense arrays, in which a zero that comes of absent entries decides nothing."""
    deciders = _DECIDERS[function.__name__] if function in (np.multiply, np.divide) else ()
    if any(own.name and own.fill is not None or own.has_dropped for own in values):
        return list(values)

    def is_harmless(other: Value) -> bool:
        if other.name is None:
            return _is_ordinary(other) or function is np.multiply and other.fill == 0
        return function is np.multiply and (other.dtype.kind in "biu" or other.is_weak)

    return [
        densified(program, own) if place in deciders and not is_harmless(values[1 - place]) else own
        for place, own in enumerate(values)
    ]
