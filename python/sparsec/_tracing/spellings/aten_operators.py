"""The operators to which PyTorch's decompositions reduce every call.

Each takes `meanings`, which knows the type and the shape of the result, and then the operator's own arguments.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from .. import contraction, elementwise, indexing, ordered, scatter, shapes
from ..errors import unsupported
from ..meanings.numpy import COMPARISONS, FLOAT32, Numpy
from ..meanings.torch import Torch
from ..registry import Spelled, entry
from ..value import Size, Value, is_half
from ..variable import value_of

OPERATORS: dict[str, Spelled] = {}
_operator = partial(entry, OPERATORS)


# Element by element

_SAME_NAMES = """abs ceil copysign cos cosh exp exp2 expm1 floor floor_divide fmax fmin fmod hypot isinf isnan log log10
log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum reciprocal remainder signbit sin
sinh sqrt tan tanh trunc bitwise_and bitwise_or bitwise_xor bitwise_not acos acosh asin asinh atan atan2 atanh pow"""

_UFUNCS: dict[str, np.ufunc] = {
    **{name: getattr(np, name) for name in _SAME_NAMES.split()},
    **COMPARISONS,
    "mul": np.multiply,
    "neg": np.negative,
    "_conj": np.conjugate,
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "sigmoid": scipy.special.expit,
}
for _name, _ufunc in _UFUNCS.items():
    OPERATORS[_name] = lambda m, *operands, _ufunc=_ufunc: m.ufunc(_ufunc, *operands)

OPERATORS.update(
    dict.fromkeys(["_to_copy", "alias", "clone", "detach", "lift_fresh", "lift_fresh_copy"], lambda m, a: a),
    add=lambda m, a, b, alpha=1: m.add(a, b, alpha=alpha),
    sub=lambda m, a, b, alpha=1: m.sub(a, b, alpha=alpha),
    rsub=lambda m, a, b, alpha=1: m.sub(b, a, alpha=alpha),
    relu=lambda m, a: m.ufunc(np.maximum, a, 0),
    rsqrt=lambda m, a: m.ufunc(np.divide, 1, m.ufunc(np.sqrt, a)),
    sign=lambda m, a: elementwise.where(
        m.program, m._apply(np.isnan, a), Value.constant(0), m.ufunc(np.sign, a), m.dtype
    ),
    clamp=Numpy.clip,
    round=Torch.round,
    where=Numpy.where,
    mm=lambda m, a, b: m.ufunc(np.matmul, a, b),
    argmax=lambda m, a, dim=None, keepdim=False: m.argmax(a, dim, keepdims=keepdim),
    argmin=lambda m, a, dim=None, keepdim=False: m.argmin(a, dim, keepdims=keepdim),
    cumsum=lambda m, a, dim: m.cumsum(a, dim) if a.ndim else a,
    t=Numpy.T,
    transpose=Torch.transpose,
    permute=lambda m, a, dims: a.view([dim % a.ndim for dim in dims]),
    unsqueeze=Torch.unsqueeze,
    tril=lambda m, a, diagonal=0: shapes.triangle(m.program, "tril", a, diagonal),
    triu=lambda m, a, diagonal=0: shapes.triangle(m.program, "triu", a, diagonal),
    diagonal=lambda m, a, offset=0, dim1=0, dim2=1: shapes.diagonal(m.program, a, offset, (dim1, dim2)),
    **{name: getattr(Torch, name) for name in ("sum", "prod", "mean", "amax", "amin", "any", "all", "max", "min")},
)
OPERATORS.update(dict.fromkeys(["bmm", "mv", "dot"], OPERATORS["mm"]))
OPERATORS["prims.convert_element_type"] = lambda m, a, dtype: a


@_operator()
def div(m: Torch, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode != "trunc":
        return m.ufunc(np.floor_divide if rounding_mode else np.divide, a, b)
    if m.dtype is not None and m.dtype.kind in "iu":
        return m.ufunc(np.floor_divide, m.ufunc(np.subtract, a, m.ufunc(np.fmod, a, b)), b)
    return m.ufunc(np.trunc, m.ufunc(np.divide, a, b))


# Reductions


@_operator()
def var_mean(
    m: Torch, a: Value, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> list[Value]:
    if a.dtype.kind == "c":
        raise unsupported("the variance of complex numbers; add those of `.real` and `.imag`")
    dim, unbiased = (None, dim) if type(dim) is bool else (dim, unbiased)
    wide, axes = Numpy(m.program, None, lambda: None), contraction.reduced_axes(a, dim or None)
    a = m._cast(a, FLOAT32) if is_half(a.dtype) else a
    squares = wide.ufunc(np.square, wide.ufunc(np.subtract, a, wide.mean(a, axes, keepdims=True)))
    count = math.prod(a.shape[axis] for axis in axes) - (unbiased if correction is None else correction)
    variance = wide.ufunc(np.divide, wide.sum(squares, axes, keepdims=keepdim), max(count, 0))
    return [variance, wide.mean(a, axes, keepdims=keepdim)]


OPERATORS["var"] = lambda *args, **kwargs: var_mean(*args, **kwargs)[0]


@_operator()
def topk(m: Torch, a: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    def mirrored(value: Value) -> Value:
        return value if largest else m._apply(np.invert if value.dtype.kind in "biu" else np.negative, value)

    if not largest and a.dtype.kind in "fV":
        # NaN would come first, whereas PyTorch puts it last.
        contraction.raise_if_any(m.program, m._apply(np.isnan, a), ValueError, "the least elements include a NaN")
    values, indices = ordered.top_k(m.program, mirrored(m.swapaxes(a, dim, -1)), k)
    return [m.swapaxes(result, dim, -1) for result in (mirrored(values), indices)]


# Shapes


def _sizes(m: Torch, like: Value) -> list[Size]:
    """The result's sizes. Those that `like` has in the same place, counting from the end, stay symbolic."""
    own = dict(enumerate(like.sizes, len(m.shape) - like.ndim))
    return [own[at] if at in own and own[at].value == size else Size.fixed(size) for at, size in enumerate(m.shape)]


@_operator("view", "_unsafe_view", "squeeze")
def _reshape(m: Torch, a: Value, shape: Any = None) -> Value:
    if not isinstance(shape, int | list | tuple | None):
        raise unsupported("a view as another type; convert with `.to`")
    return shapes.reshape(m.program, a, m.shape)


@_operator()
def expand(m: Torch, a: Value, size: Any, implicit: bool = False) -> Value:
    return shapes.broadcast_to(m.program, a, _sizes(m, a))


@_operator("prims.broadcast_in_dim")
def _broadcast_in_dim(m: Torch, a: Value, shape: Any, dims: Sequence[int]) -> Value:
    return expand(m, a.view([dims.index(axis) if axis in dims else None for axis in range(len(shape))]), shape)


@_operator("copy", "fill")
def _fill(m: Torch, a: Value, value: Any, non_blocking: bool = False) -> Value:
    assert m.dtype is not None
    m.program.require_range(value_of(value), m.dtype)
    return shapes.broadcast_to(m.program, m._cast(value_of(value), m.dtype).as_dense(), _sizes(m, a))


for _name, _number in {"zeros": 0, "empty": 0, "ones": 1}.items():
    OPERATORS[f"{_name}_like"] = OPERATORS[f"new_{_name}"] = lambda m, a, size=(), _n=_number: _fill(m, a, _n)
OPERATORS.update(zero=OPERATORS["zeros_like"], full_like=_fill, new_full=lambda m, a, size, value: _fill(m, a, value))


def _at(a: Value, dim: int, item: Any) -> list[Any]:
    """The subscript that applies `item` to the axis `dim`."""
    return [*[slice(None)] * (dim % a.ndim), item]


OPERATORS.update(
    slice=lambda m, a, dim=0, start=None, end=None, step=1: m.getitem(a, *_at(a, dim, slice(start, end, step))),
    select=lambda m, a, dim, index: m.getitem(a, *_at(a, dim, index)),
    flip=lambda m, a, dims: shapes.slice_of(m.program, a, {dim % a.ndim: range(a.shape[dim])[::-1] for dim in dims}),
    constant_pad_nd=lambda m, a, pad, value=0: shapes.pad(
        m.program, a, [*[(0, 0)] * (a.ndim - len(pad) // 2), *zip(pad[-2::-2], pad[::-2])], value_of(value)
    ),
)


@_operator()
def cat(m: Torch, tensors: Sequence[Value], dim: int = 0) -> Value:
    assert m.dtype is not None
    return shapes.concatenate(m.program, [part for part in tensors if part.ndim == len(m.shape)], dim, m.dtype)


@_operator("split_with_sizes", "split", "unsafe_split")
def _split(m: Torch, a: Value, sizes: Any, dim: int = 0) -> list[Value]:
    length = a.shape[dim]
    ends = [*range(sizes, length, sizes), length] if isinstance(sizes, int) else np.cumsum(sizes).tolist()
    return [m.getitem(a, *_at(a, dim, slice(start, end))) for start, end in zip([0, *ends], ends)]


# Gathers and scatters


def _key(indices: Sequence[Value | None]) -> list[Any]:
    return [slice(None) if ids is None else ids for ids in indices]


def _along(index: Value, dim: int) -> list[int | Value]:
    return [index if axis == dim % index.ndim else axis for axis in range(index.ndim)]


OPERATORS.update(
    index=lambda m, a, indices: Numpy(m.program, None, lambda: None).getitem(a, *_key(indices)),
    index_select=lambda m, a, dim, index: m.getitem(a, *_at(a, dim, shapes.flatten(m.program, index))),
    embedding=lambda m, weight, indices, padding_idx=-1, by_frequency=False, sparse=False: m.getitem(weight, indices),
    gather=lambda m, a, dim, index, sparse_grad=False: indexing.gather_at(
        m.program, a, index.sizes, _along(index, dim)
    ),
)


def _reduce_into(m: Torch, a: Value, places: indexing.Places, terms: Any, reduce: str | None, includes: bool) -> Value:
    """`a` with `terms` reduced into `places`, or assigned. Unless it `includes` them, the old values there are lost."""
    program, terms = m.program, indexing.fit_to_sizes(m._cast(value_of(terms), a.dtype), places.sizes)
    if reduce is None:
        return scatter.assign(program, a, places, terms)
    if (how := {"sum": "add", "add": "add", "mean": "add", "amax": "max", "amin": "min"}.get(reduce)) is None:
        raise unsupported(f"a scatter that reduces by {reduce!r}; it has 'sum', 'mean', 'amax' and 'amin'")
    start = a if includes else scatter.assign(program, a, places, scatter.identity(how, a.dtype))
    total = scatter.combine(program, start, places, how, terms)
    if reduce != "mean":
        return total
    counts = shapes.full(program, a.sizes, Value.constant(np.int64(includes)))
    counts = m._apply(np.maximum, scatter.combine(program, counts, places, "add", Value.constant(1)), 1)
    return m._apply(np.floor_divide if a.dtype.kind in "iu" else np.divide, total, counts, dtype=a.dtype)


@_operator("scatter", "scatter_reduce")
def _scatter(
    m: Torch, a: Value, dim: int, index: Value, src: Any, reduce: Any = None, include_self: bool = True
) -> Value:
    if isinstance(src, Value) and src.ndim:
        longer = {axis: range(size) for axis, size in enumerate(index.shape) if size != src.shape[axis]}
        src = shapes.slice_of(m.program, src, longer)
    places = indexing.places_at(m.program, a.placeholder(), index.sizes, _along(index, dim))
    return _reduce_into(m, a, places, src, reduce, include_self)


@_operator()
def index_reduce(
    m: Torch, a: Value, dim: int, index: Value, source: Any, reduce: Any, include_self: bool = True
) -> Value:
    places = indexing.select(m.program, a.placeholder(), _at(a, dim, shapes.flatten(m.program, index))).places()
    return _reduce_into(m, a, places, source, reduce, include_self)


@_operator()
def index_put(m: Torch, a: Value, indices: Any, values: Value, accumulate: bool = False) -> Value:
    places = indexing.select(m.program, a.placeholder(), _key(indices)).places()
    return _reduce_into(m, a, places, values, "sum" if accumulate else None, True)


OPERATORS.update(
    scatter_add=lambda m, a, dim, index, src: _scatter(m, a, dim, index, src, "sum"),
    index_add=lambda m, a, dim, index, source, alpha=1: index_reduce(m, a, dim, index, m.scale(source, alpha), "sum"),
    index_copy=lambda m, a, dim, index, source: index_reduce(m, a, dim, index, source, None),
    index_fill=lambda m, a, dim, index, value: index_reduce(m, a, dim, index, value, None),
)
