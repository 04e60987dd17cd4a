"""Evaluates a jaxpr on `Value`s.

Each primitive takes `meanings`, which knows the type and the shape of the result, then its operands, and then its
parameters by name. It ignores the parameters that do not affect values, such as `sharding`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from ..._libraries import JAX, ArrayKind
from .. import contraction, elementwise, indexing, ordered, scatter, shapes
from ..errors import unsupported
from ..meanings.jax import Jax, out_of_range_value
from ..meanings.numpy import COMPARISONS
from ..probe import Outcome
from ..program import Program
from ..registry import Spelled, entry
from ..value import Size, Value

# The primitives that only call a jaxpr, with the parameter that holds it.
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "checkpoint": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
_CALLS |= {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}

PRIMITIVES: dict[str, Spelled] = {}
_primitive = functools.partial(entry, PRIMITIVES)


def evaluate(title: str, program: Program, closed: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(closed, "jaxpr", closed)

    def constant(array: Any, aval: Any) -> Value:
        if type(array).__name__.endswith("Tracer") or not isinstance(aval.dtype, np.dtype):
            raise unsupported(f"{title} with a random key or a tracer; pass in arrays")
        array = np.asarray(array, aval.dtype)
        return program.capture(array) if array.ndim or array.dtype.kind == "c" else Value.constant(array[()])

    known = {var: constant(array, var.aval) for var, array in zip(jaxpr.constvars, getattr(closed, "consts", ()))}
    known.update(zip(jaxpr.invars, inputs, strict=True))

    def read(var: Any) -> Value:
        return constant(var.val, var.aval) if hasattr(var, "val") else known[var]

    for equation in jaxpr.eqns:
        name, operands, first = equation.primitive.name, list(map(read, equation.invars)), equation.outvars[:1]
        if name in _CALLS:
            results = evaluate(title, program, equation.params[_CALLS[name]], operands)
        elif name in PRIMITIVES:
            outcome = Outcome(ArrayKind(JAX), np.dtype(first[0].aval.dtype), first[0].aval.shape)
            meanings = Jax(program, outcome, lambda operands=operands: operands[0].dtype)  # type: ignore[misc]
            computed = PRIMITIVES[name](meanings, *operands, **equation.params)
            results = computed if isinstance(computed, list) else [computed]
        else:
            raise unsupported(title if name in title else f"{title}, which needs JAX's `{name}`")
        for var, value in zip(equation.outvars, results, strict=True):
            if value.shape != var.aval.shape:
                raise unsupported(f"{title} of arrays with these shapes")
            known[var] = elementwise.astype(program, value, np.dtype(var.aval.dtype))
    return list(map(read, jaxpr.outvars))


# Element by element

_SAME_NAMES = """abs add ceil conj cos cosh exp exp2 expm1 floor log log1p pow sign sin sinh sqrt square tan tanh cbrt
acos acosh asin asinh atan atan2 atanh"""

_UFUNCS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in _SAME_NAMES.split()},
    **COMPARISONS,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "add_any": np.add,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "logistic": scipy.special.expit,
    "is_finite": np.isfinite,
}
for _name, _ufunc in _UFUNCS.items():
    PRIMITIVES[_name] = lambda m, *operands, _ufunc=_ufunc, **_: m.ufunc(_ufunc, *operands)

_REDUCTIONS = {"sum": "sum", "prod": "prod", "max": "max", "min": "min", "or": "any", "and": "all"}


def _reduce(name: str, m: Jax, a: Value, *, axes: Sequence[int], **_: Any) -> Value:
    if name in ("any", "all") and a.dtype.kind != "b":
        raise unsupported("a bitwise reduction of integers; compare them first")
    return m.reduce(name, a, axes, None, False)


PRIMITIVES.update(
    {f"reduce_{own}": functools.partial(_reduce, name) for own, name in _REDUCTIONS.items()},
    **dict.fromkeys(["copy", "copy_p", "stop_gradient", "real"], lambda m, a, **_: a),
    imag=lambda m, a: m.imag(a),
    convert_element_type=lambda m, a, **_: m.astype(a, m.dtype),
    integer_pow=lambda m, a, *, y: m.ufunc(np.power, a, y),
    rsqrt=lambda m, a, **_: m.ufunc(np.divide, 1, m.ufunc(np.sqrt, a)),
    clamp=lambda m, low, a, high: m.ufunc(np.minimum, m.ufunc(np.maximum, a, low), high),
    argmax=lambda m, a, *, axes, **_: m.argmax(a, *axes),
    argmin=lambda m, a, *, axes, **_: m.argmin(a, *axes),
    transpose=lambda m, a, *, permutation: a.view(permutation),
    squeeze=lambda m, a, *, dimensions: a.view([axis for axis in range(a.ndim) if axis not in dimensions]),
    concatenate=lambda m, *parts, dimension: shapes.concatenate(m.program, parts, dimension, m.dtype),
    stack=lambda m, *parts, axis: shapes.concatenate(m.program, [m.expand_dims(a, axis) for a in parts], axis, m.dtype),
    unstack=lambda m, a, *, axis: [m.getitem(a, *[slice(None)] * axis, at) for at in range(a.shape[axis])],
    rev=lambda m, a, *, dimensions: _reversed(m, a, dimensions),
)


@_primitive()
def rem(m: Jax, a: Value, b: Value) -> Value:
    m._refuse_zero_divisor(np.remainder, [a, b])
    return m.ufunc(np.fmod, a, b)


@_primitive()
def div(m: Jax, a: Value, b: Value) -> Value:
    if a.dtype.kind in "iu":
        return m.ufunc(np.floor_divide, m.ufunc(np.subtract, a, m.ufunc(np.fmod, a, b)), b)
    return m.ufunc(np.divide, a, b)


@_primitive("round")
def _round(m: Jax, a: Value, *, rounding_method: Any) -> Value:
    nearest_even = m.ufunc(np.rint, a)
    if rounding_method.name == "TO_NEAREST_EVEN":
        return nearest_even
    is_a_tie = m._apply(np.equal, m.ufunc(np.abs, m.ufunc(np.subtract, a, nearest_even)), 0.5)
    return m.where(is_a_tie, m.ufunc(np.add, m.ufunc(np.trunc, a), m.ufunc(np.sign, a)), nearest_even)


@_primitive()
def select_n(m: Jax, which: Value, first: Value, *others: Value) -> Value:
    for number, case in enumerate(others, 1):
        first = m.where(which if which.dtype.kind == "b" else m._apply(np.equal, which, number), case, first)
    return first


# Products and rankings


@_primitive()
def dot_general(m: Jax, left: Value, right: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    shared = dict(zip([*right_summed, *right_batch], [*left_summed, *left_batch]))
    labels = [range(left.ndim), [shared.get(axis, left.ndim + axis) for axis in range(right.ndim)]]
    free = [label for each in labels for label in each if label not in shared.values()]
    return contraction.product(m.program, [left, right], labels, [*left_batch, *free], m.dtype)


def _reversed(m: Jax, a: Value, axes: Sequence[int]) -> Value:
    return shapes.slice_of(m.program, a, {axis: range(a.shape[axis])[::-1] for axis in axes})


@_primitive()
def cumsum(m: Jax, a: Value, *, axis: int, reverse: bool) -> Value:
    return _reversed(m, m.cumsum(_reversed(m, a, [axis] * reverse), axis), [axis] * reverse)


@_primitive()
def top_k(m: Jax, a: Value, *, k: int, axis: int = -1, **_: Any) -> list[Value]:
    return [m.swapaxes(result, axis, -1) for result in ordered.top_k(m.program, m.swapaxes(a, axis, -1), k)]


# Shapes


@_primitive()
def broadcast_in_dim(m: Jax, a: Value, *, broadcast_dimensions: Sequence[int], **_: Any) -> Value:
    dims = list(broadcast_dimensions)
    a = a.view([dims.index(axis) if axis in dims else None for axis in range(len(m.shape))])
    sizes = [own if own.value == size else Size.fixed(size) for own, size in zip(a.sizes, m.shape)]
    return shapes.broadcast_to(m.program, a, sizes)


@_primitive()
def iota(m: Jax, *, dimension: int, **_: Any) -> Value:
    return broadcast_in_dim(m, shapes.iota(m.program, Size.fixed(m.shape[dimension])), broadcast_dimensions=[dimension])


@_primitive()
def reshape(m: Jax, a: Value, *, dimensions: Any = None, **_: Any) -> Value:
    return shapes.reshape(m.program, a if dimensions is None else a.view(dimensions), m.shape)


@_primitive()
def tile(m: Jax, a: Value, *, reps: Sequence[int]) -> Value:
    for axis, count in enumerate(reps):
        a = shapes.concatenate(m.program, [a] * max(count, 1), axis, a.dtype)
    return a


@_primitive("slice")
def _slice(m: Jax, a: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    return m.getitem(a, *map(slice, start_indices, limit_indices, strides or [1] * a.ndim))


@_primitive()
def split(m: Jax, a: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    ends = np.cumsum(sizes).tolist()
    return [shapes.slice_of(m.program, a, {axis: range(start, end)}) for start, end in zip([0, *ends], ends)]


@_primitive()
def pad(m: Jax, a: Value, fill: Value, *, padding_config: Any) -> Value:
    if any(interior for _, _, interior in padding_config):
        raise unsupported("padding between elements; assign with `.at[::step].set`")
    return shapes.pad(m.program, a, [widths[:2] for widths in padding_config], fill)


# Gathers and scatters


def _windows(
    m: Jax, array: Value, sizes: Sequence[Size], starts: dict[int, Value], axes: dict[int, int]
) -> tuple[list[int | Value], Value]:
    """The coordinates of windows into `array`, and whether each window lies inside it. If not, it is moved there.

    A selection has `sizes`. For an axis of `array`, `starts` may have where each window starts, and `axes` the axis of
    the selection that runs along the window.
    """
    coordinates: list[int | Value] = []
    is_inside = Value.constant(np.True_)
    for axis, length in enumerate(array.shape):
        width = sizes[axes[axis]].value if axis in axes else 1
        if axis not in starts:
            coordinates.append(axes.get(axis, Value.constant(0)))
            continue
        start = m._clamp(starts[axis], Value.constant(length - width + 1))
        is_inside = m._apply(np.logical_and, is_inside, m._apply(np.equal, start, starts[axis]))
        if width != 1:
            steps = shapes.iota(m.program, sizes[axes[axis]])
            start = m._apply(np.add, start, steps.view([0, *[None] * (len(sizes) - 1 - axes[axis])]))
        coordinates.append(axes[axis] if axis in axes and width == length else start)
    return coordinates, is_inside


def _indexed_windows(m: Jax, array: Value, ids: Value, shape: Sequence[int], numbers: Any) -> tuple[Any, ...]:
    """The sizes and the `_windows` of a gather or a scatter, whose dimension `numbers` have the same five fields."""
    window_axes, dropped, indexed, batched, batched_ids = numbers
    id_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    axes = dict(zip([axis for axis in range(array.ndim) if axis not in (*dropped, *batched)], window_axes))
    axes |= {axis: id_axes[id_axis] for axis, id_axis in zip(batched, batched_ids)}
    whole = {own: array.sizes[axis] for axis, own in axes.items() if array.shape[axis] == shape[own]}
    sizes = [
        ids.sizes[id_axes.index(at)] if at in id_axes else whole.get(at) or Size.fixed(shape[at])
        for at in range(len(shape))
    ]
    spread = [id_axes.index(axis) if axis in id_axes else None for axis in range(len(shape))]
    starts = {axis: ids.view(spread, {ids.ndim - 1: position}) for position, axis in enumerate(indexed)}
    return sizes, *_windows(m, array, sizes, starts, axes)


@_primitive()
def gather(m: Jax, a: Value, ids: Value, *, dimension_numbers: Any, mode: Any, fill_value: Any, **_: Any) -> Value:
    sizes, coordinates, is_inside = _indexed_windows(m, a, ids, m.shape, dimension_numbers)
    gathered = indexing.gather_at(m.program, a, sizes, coordinates)
    if mode.name != "FILL_OR_DROP":
        return gathered
    return m.where(is_inside, gathered, out_of_range_value(a.dtype) if fill_value is None else fill_value)


def _scatter(
    how: str, m: Jax, a: Value, ids: Value, new: Value, *, dimension_numbers: Any, mode: Any, **params: Any
) -> Value:
    sizes, coordinates, is_inside = _indexed_windows(m, a, ids, new.shape, dimension_numbers)
    places, new = indexing.places_at(m.program, a.placeholder(), sizes, coordinates), indexing.fit_to_sizes(new, sizes)
    is_active = None if mode.name == "CLIP" else is_inside
    if how == "set":
        if params["update_jaxpr"] is not None:
            raise unsupported("`.at[...].apply`; gather, apply the function, and `set`")
        return scatter.assign(m.program, a, places, new, is_active)
    how, new = ("add", m.ufunc(np.negative, new)) if how == "sub" else (how, new)
    return scatter.combine(m.program, a, places, how, new, is_active)


PRIMITIVES["scatter"] = functools.partial(_scatter, "set")
for _how in ("add", "sub", "min", "max"):
    PRIMITIVES[f"scatter-{_how}"] = PRIMITIVES[f"scatter_{_how}"] = functools.partial(_scatter, _how)


def _window_at(m: Jax, a: Value, sizes: Sequence[Size], starts: Sequence[Value]) -> list[int | Value]:
    return _windows(m, a, sizes, dict(enumerate(starts)), {axis: axis for axis in range(a.ndim)})[0]


@_primitive()
def dynamic_slice(m: Jax, a: Value, *starts: Value, slice_sizes: Sequence[int]) -> Value:
    sizes = shapes.fixed_sizes(slice_sizes)
    return indexing.gather_at(m.program, a, sizes, _window_at(m, a, sizes, starts))


@_primitive()
def dynamic_update_slice(m: Jax, a: Value, new: Value, *starts: Value) -> Value:
    places = indexing.places_at(m.program, a.placeholder(), new.sizes, _window_at(m, a, new.sizes, starts))
    return scatter.assign(m.program, a, places, new)
