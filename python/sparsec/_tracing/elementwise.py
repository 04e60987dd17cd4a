"""Writes the operations that work on one element at a time: ufuncs, `where` and casts.

Each becomes one `let`, from a template in `_FORMS`, with broadcasting made explicit in the subscripts:

```text
np.maximum(a, x)   ->   let t[i, j] = max(a[i, j], x[j])
```

Each operation also works out its result's fill value, which decides whether the result is sparse, and carries forward
which entries SciPy would have dropped (see `Value.drops_zeros`).
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._elements import DType, element_of
from .contraction import raise_if_any
from .errors import TraceError, unsupported
from .program import Program, Statement
from .promotion import common_type, loop_types
from .value import Size, Value, cast

_BOOL = np.dtype(bool)


_NEGATIVE_POWER = "an integer cannot be raised to a negative integer power"

_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}
_REAL_FUNCTIONS = "sin cos tan sinh cosh exp2 expm1 log2 log10 log1p cbrt floor ceil trunc rint"
# Both operands are divided by the larger magnitude, `L`, so that neither square overflows.
_HYPOT = "where(L == 0, 0, L * sqrt({0} / L * ({0} / L) + {1} / L * ({1} / L)))".replace("L", "max(abs({0}), abs({1}))")

# For each ufunc, its templates in the `.sparse` language, where `{0}` and `{1}` are the operands. Each key lists the
# `dtype.kind` letters that a template serves, and the first that fits is used.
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
    **{name: {"f": f"{name}({{0}})", "biu": "{0}"} for name in _REAL_FUNCTIONS.split()},
    **{f"arc{name}": {"f": f"a{name}({{0}})"} for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        name: {"biufc" if sign in ("==", "!=") else "biuf": f"{{0}} {sign} {{1}}"}
        for name, sign in _COMPARISONS.items()
    },
}
_FORMS.update(radians=_FORMS["deg2rad"], degrees=_FORMS["rad2deg"])

# For each of these ufuncs, the operands that annihilate: where one is absent the result is 0, whatever the other is.
_ANNIHILATORS = {"multiply": (0, 1), "logical_and": (0, 1), "bitwise_and": (0, 1), "divide": (0,)}

# The ufuncs that never map a non-zero to zero, apart from underflow.
_KEEP_NONZEROS = {"negative", "positive", "absolute", "fabs", "conjugate", "square", "sqrt", "sign"}

_PREDICATES = {"isnan", "isinf", "isfinite", "signbit", "logical_and", "logical_or", "logical_xor", "logical_not"}


def is_comparison(function: np.ufunc) -> bool:
    return function.__name__ in _COMPARISONS


def common_sizes(values: Sequence[Value]) -> list[Size]:
    """The sizes to which `values` broadcast."""
    rank = max(value.ndim for value in values)
    sizes = [Size.common([value.sizes[axis] for value in values if value.ndim >= -axis]) for axis in range(-rank, 0)]
    if None in sizes:
        raise ValueError(
            f"the shapes {' and '.join(str(value.shape) for value in values)} cannot be broadcast together"
        )
    return [size for size in sizes if size]


def _unexpanded(values: Sequence[Value]) -> list[Value]:
    """Replaces each broadcast by what it repeats, as long as the operands still broadcast to the same shape."""
    values, shape = list(values), [size.value for size in common_sizes(values)]
    for position, value in enumerate(values):
        if value.unexpanded is not None:
            smaller = [*values[:position], value.unexpanded, *values[position + 1 :]]
            values = smaller if [size.value for size in common_sizes(smaller)] == shape else values
    return values


def apply_form(
    program: Program,
    form: str,
    values: Sequence[Value],
    dtypes: Sequence[DType],
    fill_value: Any,
    format_sources: Sequence[Value] | None = None,
) -> Value:
    """Defines a temporary as the template `form` applied to the broadcast `values`.

    `dtypes` has the type in which to read each value, and then the result's type. If the sparse ones among
    `format_sources` (by default, all the values) agree on a format, the result takes it.
    """
    statement, sizes = Statement(program), common_sizes(values)
    indices = program.indices(len(sizes))
    texts = [
        statement.read(value, statement.broadcast(value, indices, sizes), dtype) for value, dtype in zip(values, dtypes)
    ]
    shape = tuple(size.value for size in sizes)
    formats = {
        value.matching_format()
        for value in format_sources or values
        if value.fill_value is not None and value.shape == shape
    }
    format = formats.pop() if len(formats) == 1 else None
    result = statement.define(indices, sizes, form.format(*texts), dtypes[-1], fill_value, format)
    is_infinite = fill_value is not None and bool(np.isinf(fill_value))
    return replace(
        result,
        has_dense_factor=any(value.has_dense_factor for value in values),
        is_from_infinite_fill=is_infinite or any(value.is_from_infinite_fill for value in values),
    )


def _inherit_dropped(program: Program, result: Value, source: Value, keeps_nonzeros: bool = False) -> Value:
    """Marks the entries that were dropped from `source` as dropped from `result`, which has the same pattern.

    `keeps_nonzeros` says that the operation maps no non-zero to zero, in which case no mask is needed.
    """
    if not source.has_dropped:
        return result
    if keeps_nonzeros and source.drops_zeros:
        return replace(result, drops_zeros=True)
    return replace(result, mask=_make_mask(program, result, stored(program, source)))


def _make_mask(program: Program, value: Value, is_kept: Value) -> Value:
    """A mask with the sizes and the pattern of `value`, which is true where `is_kept` is."""
    fill_value = None if value.fill_value is None else np.False_
    return apply_form(program, "stored({0}) && {1}", [value, is_kept], [value.dtype, _BOOL, _BOOL], fill_value, [value])


def restrict_to_mask(program: Program, value: Value, format: str) -> Value:
    """Restricts `value` to the pattern of its mask, so that it can be stored in `format`.

    Storing a value that has no known pattern would drop all its zeros, including those that SciPy keeps. So the mask is
    stored first, and supplies the pattern.
    """
    assert value.mask
    pattern = Statement(program).define_stored(value.mask, format)
    return where(program, pattern, value.as_dense(), Value.constant(value.dtype.type(0).real), value.dtype)


def _operand_types(program: Program, function: np.ufunc, values: Sequence[Value], dtype: DType | None) -> list[DType]:
    """The types in which `function` takes the `values`, followed by the type of its result."""
    name, input_types = function.__name__, [value.dtype for value in values]
    if dtype is None and name in _COMPARISONS and all(input_type.kind in "iu" for input_type in input_types):
        # The language compares any two integers exactly, as NumPy does.
        return [*input_types, _BOOL]
    if dtype is None or name in _PREDICATES or name == "absolute" and input_types[0].kind == "c":
        dtypes = loop_types(function, values)
    elif dtype.kind != "c" and any(input_type.kind == "c" for input_type in input_types):
        raise TraceError(f"the library would drop the imaginary part of `{name}`; convert the operands first")
    else:
        dtypes = [*[dtype] * len(values), _BOOL if name in _COMPARISONS else dtype]
    for value, loop_type in zip(values, dtypes):
        program.require_range(value, loop_type)
    return dtypes


def ufunc(program: Program, function: np.ufunc, values: Sequence[Value], dtype: DType | None = None) -> Value:
    """Applies the ufunc `function`.

    It computes in `dtype`, or if that is `None`, in the type that NumPy would choose.
    """
    name = function.__name__
    if name not in _FORMS:
        raise unsupported(f"the ufunc `{name}`")
    dtypes = _operand_types(program, function, values, dtype)
    # An exponent stays an array, since NumPy takes its short cuts only for a scalar.
    values = values if name == "power" else _unexpanded(values)
    is_constant = not any(value.name for value in values) and all(each.kind != "c" for each in dtypes)
    if is_constant and (folded := _result_fill_value(function, values, dtypes)) is not None:
        return replace(Value.constant(dtypes[-1].type(folded)), sizes=tuple(common_sizes(values)))
    kind = "f" if dtypes[0].kind == "V" else dtypes[0].kind
    form = next((form for kinds, form in _FORMS[name].items() if kind in kinds), None)
    if form is None:
        raise TraceError(f"sparsec cannot compile the ufunc `{name}` for {dtypes[0]}")
    if name == "power" and values[1].name is None:
        form = _power_form(values[1].fill_value, kind) or form
    elif name == "power" and kind == "i" and values[1].dtype.kind == "i":
        raise_if_any(program, ufunc(program, np.less, [values[1], Value.constant(0)]), ValueError, _NEGATIVE_POWER)
    # Beside a sparse operand, as in `a * a.sum(0)` or `scores - scores.max(0)`, only that operand has absent entries.
    if any(value.has_a_pattern for value in values):
        values = [value.with_empty_reductions() for value in values]
    candidates = [values[index] for index in _ANNIHILATORS.get(name, ())]
    annihilators = [value for value in candidates if value.is_sparse]
    fill_value = dtypes[-1].type(0) if annihilators else _result_fill_value(function, values, dtypes)
    unknown = [value for value in values if value.fill_value is None]
    if fill_value is None and unknown and name not in ("add", "subtract") and any(value.is_sparse for value in values):
        program.needs_scalar_value |= not any(value.ndim for value in unknown)
    result = apply_form(program, form, values, dtypes, fill_value, annihilators[:1])
    if annihilators and any(value.ndim and not value.is_sparse for value in values):
        result = replace(result, has_dense_factor=True)
    arrays = [value for value in values if value.name is not None]
    is_a_sum = name in ("add", "subtract") and not result.is_from_infinite_fill
    if is_a_sum and not all(value.may_be_absent for value in arrays):
        result = replace(result, may_be_absent=False)
    # The rest carries over the entries that SciPy would have dropped from an operand.
    source = next((value for value in candidates if value.has_dropped), None)
    are_constants_finite_nonzero = all(_is_finite_nonzero(value) for value in values if not value.name)
    if len(arrays) == 1 and (are_constants_finite_nonzero or source is None):
        scales = name in ("multiply", "divide", "power") and are_constants_finite_nonzero
        keeps_nonzeros = name in _KEEP_NONZEROS or scales and dtypes[-1].kind not in "iu"
        return _inherit_dropped(
            program, result, arrays[0], keeps_nonzeros and (result.is_sparse or not arrays[0].is_sparse)
        )
    if source is None or any(value is not source for value in annihilators):
        return result
    # A dropped entry counts as absent, so it must stay 0 even when multiplied by infinity or divided by zero.
    return where(program, stored(program, source), result, Value.constant(result.dtype.type(0).real), result.dtype)


def _is_finite_nonzero(constant: Value) -> bool:
    return bool(constant.fill_value != 0) and math.isfinite(constant.fill_value)


def _power_form(exponent: Any, kind: str) -> str | None:
    """A template that avoids `pow`, and so can be vectorised, for the exponents that NumPy also special-cases."""
    if exponent < 0 and kind in "iu":
        raise ValueError(_NEGATIVE_POWER)
    return {1: "{0}", 2: "{0} * {0}", 0.5: "sqrt({0})", -1: "1 / {0}"}.get(exponent)


def _result_fill_value(function: np.ufunc, values: Sequence[Value], dtypes: Sequence[DType]) -> Any:
    """The result's fill value: `function` of the operands' fill values.

    `None` if one is unknown or it is not finite.
    """
    if any(value.fill_value is None for value in values):
        return None
    with np.errstate(all="ignore"):
        fill_value = function(*(np.asarray(value.fill_value).astype(dtype) for value, dtype in zip(values, dtypes)))
    return fill_value if np.isfinite(fill_value) else None


def where(program: Program, condition: Value, then: Value, otherwise: Value, dtype: DType | None = None) -> Value:
    dtype = common_type([then, otherwise]) if dtype is None else dtype
    program.require_range(then, dtype)
    program.require_range(otherwise, dtype)
    condition, then, otherwise = _unexpanded([condition, then, otherwise])
    if condition.name is None and not any(value.name or value.ndim for value in (then, otherwise)):
        return replace(astype(program, then if condition.fill_value else otherwise, dtype), sizes=condition.sizes)
    if condition.fill_value is not None:
        fill_value = (then if condition.fill_value else otherwise).fill_value
    else:
        fill_value = then.fill_value if then.is_sparse or otherwise.is_sparse else None
        if fill_value is None or otherwise.fill_value is None or fill_value != otherwise.fill_value:
            fill_value = None
    # Cast each constant, since a literal takes its type from the other branch, which may be a literal too.
    forms = [cast(form, dtype) if choice.name is None else form for choice, form in ((then, "{1}"), (otherwise, "{2}"))]
    fill_value = None if condition.name is None else fill_value
    values, dtypes = [condition, then, otherwise], [_BOOL, dtype, dtype, dtype]
    result = apply_form(program, f"where({{0}}, {forms[0]}, {forms[1]})", values, dtypes, fill_value)
    if otherwise.name is not None or otherwise.fill_value != 0:
        return result
    return _inherit_dropped(program, result, condition if condition.has_dropped else then)


def astype(program: Program, value: Value, dtype: DType) -> Value:
    element_of(dtype)
    if dtype == value.dtype:
        return replace(value, is_weak=False)
    if value.name is None and dtype.kind != "c" and np.can_cast(value.dtype, dtype, "same_kind"):
        with np.errstate(over="ignore"):
            return replace(Value.constant(np.asarray(value.fill_value).astype(dtype)[()]), sizes=value.sizes)
    result = apply_form(program, "{0}", [value], [dtype, dtype], dtype.type(0) if value.is_sparse else None)
    if value.unexpanded is not None:
        result = replace(result, unexpanded=astype(program, value.unexpanded, dtype))
    return _inherit_dropped(program, result, value, dtype.kind == "b" or np.can_cast(value.dtype, dtype))


def imaginary(program: Program, value: Value) -> Value:
    part = np.zeros(0, value.dtype).real.dtype
    form = "imag({0})" if value.dtype.kind == "c" else cast("{0} && bool(0)", part)
    result = apply_form(program, form, [value], [value.dtype, part], part.type(0) if value.is_sparse else None)
    return _inherit_dropped(program, result, value)


def stored(program: Program, value: Value) -> Value:
    """A boolean value that is true where `value` has an entry that has not been dropped."""
    if value.mask is not None:
        return replace(value.mask, drops_zeros=True)
    form = "{0} != 0" if value.drops_zeros else "stored({0})"
    fill_value = None if value.fill_value is None else np.False_
    return replace(apply_form(program, form, [value], [value.dtype, _BOOL], fill_value), drops_zeros=value.drops_zeros)


def keep(program: Program, value: Value, condition: Value) -> Value:
    """`value` where `condition` holds, and absent elsewhere."""
    zero, dtypes = value.dtype.type(0), [value.dtype, _BOOL, value.dtype]
    return replace(apply_form(program, "keep({0}, {1})", [value, condition], dtypes, zero, [value]), may_be_absent=True)


def drop_zeros(program: Program, value: Value) -> Value:
    zero = value.dtype.type(0)
    return replace(apply_form(program, "drop_zeros({0})", [value], [value.dtype] * 2, zero), may_be_absent=True)


def without_dropped(program: Program, value: Value) -> Value:
    """`value` with the entries that SciPy would have dropped really absent, for an operation that can tell."""
    if value.mask is not None:
        return keep(program, value, value.mask)
    return drop_zeros(program, value) if value.drops_zeros else value


def densify(program: Program, value: Value) -> Value:
    """`value` with a real zero for each absent entry.

    The difference is that a real zero gives NaN when multiplied by infinity or divided by zero, as in a dense array.
    """
    if not value.may_be_absent:
        return value.as_dense()
    return replace(
        apply_form(program, "dense({0})", [value], [value.dtype] * 2, None).as_dense(),
        may_be_absent=False,
        is_from_infinite_fill=False,
    )


def with_ordinary_zeros(program: Program, function: np.ufunc, values: Sequence[Value]) -> list[Value]:
    """Prepares the operands of a product or a quotient that the library computes on dense arrays.

    The kernel may treat a zero such as the sum of an empty row as absent, and then `0 / 0` would be 0, not NaN. This
    densifies each operand for which the difference could show.
    """
    annihilators = _ANNIHILATORS[function.__name__] if function in (np.multiply, np.divide) else ()
    if any(value.has_a_pattern or value.has_dropped for value in values):
        return list(values)

    def is_harmless(other: Value) -> bool:
        if other.name is None:
            return _is_finite_nonzero(other) or function is np.multiply and other.fill_value == 0
        return function is np.multiply and (other.dtype.kind in "biu" or other.is_weak)

    return [
        densify(program, value) if index in annihilators and not is_harmless(values[1 - index]) else value
        for index, value in enumerate(values)
    ]
