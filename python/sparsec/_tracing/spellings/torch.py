"""Traces a call of PyTorch's. Those of `torch.sparse` are written here, since they depend on a pattern.

Any other call is run on *shadows*: dense tensors that have a shape, a type and a `Value`, but no memory. PyTorch breaks
the call down into its operators, and passes each to `aten`. So one small table serves thousands of names.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..._libraries import TORCH, ArrayKind
from ..._libraries.layout import Layout
from ..._libraries.torch import numpy_dtype
from ..._trees import leaves_of, map_leaves
from .. import contraction, elementwise, indexing, ordered, registry, shapes, updates
from ..attributes import shape_of
from ..errors import unsupported
from ..kinds import result_of
from ..program import Program
from ..traced import is_traced, make_proxy, stored
from ..value import Value
from ..variable import Alias, Variable
from . import numpy
from .lifting import dtype_of, lift, program_of, variables_of

# The functions that give no tensor, and whose answer for a shadow is right for the real tensor too.
_QUERIES = {"numel", "nelement", "element_size", "is_floating_point", "is_complex", "is_signed", "result_type"}
_MOVES = {"cpu", "cuda", "to"}

_SPARSE: dict[str, registry.Spelled] = {}
# Registers a function under the names that PyTorch passes to `__torch_function__`.
_spelled = partial(registry.entry, _SPARSE)


def decompose(title: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    from . import aten

    name, program = getattr(function, "__name__", ""), program_of((args, kwargs))
    if name == "where" and len(args) == 1 and not kwargs:
        return _nonzero(args[0], as_tuple=True)
    if name in _SPARSE:
        return registry.call(title, _SPARSE[name], *args, **kwargs)
    if name in ("requires_grad_", "backward", "numpy") or name in _MOVES and program.is_on_gpu:
        raise unsupported(title)
    operands = [leaf for leaf in leaves_of((args, kwargs)) if is_traced(leaf) or aten.is_sparse_tensor(leaf)]
    variables = variables_of(*operands)
    if name in _QUERIES:
        for variable in variables:
            shape_of(variable)
    floats = [
        each.last_value.dtype for each in variables if not each.kind.is_number and each.last_value.dtype.kind == "f"
    ]
    shadows: dict[int, Any] = {}
    for operand, variable in zip(operands, variables):
        value = variable.value
        # A Python number becomes a tensor, so give it the type that it would have taken.
        if variable.kind.is_number and value.dtype.kind == "f":
            value = elementwise.astype(program, value, max(floats, default=aten.default_float()))
        shadows.setdefault(id(operand), aten.shadow(title, program, value))
    call_args, call_kwargs = map_leaves(lambda leaf: shadows.get(id(leaf), leaf), (tuple(args), dict(kwargs)))
    returned = function(*call_args, **call_kwargs)
    changed = {}
    for operand, variable in zip(operands, variables):
        if (shadow := shadows[id(operand)]).storage.changes and id(shadow) not in changed:
            updates.store(variable, Variable(program, shadow.current(), variable.kind), title)
            changed[id(shadow)] = operand

    def wrap(result: Any) -> Any:
        if id(result) in changed or result is None or name in _QUERIES or aten.is_real_tensor(result):
            return changed.get(id(result), result)
        if not isinstance(result, aten.Shadow):
            raise unsupported(title)
        bases = (variable for each, variable in zip(operands, variables) if shadows[id(each)].storage is result.storage)
        # Beside a dense first operand, PyTorch keeps only a product sparse.
        may_be_sparse = variables[0].pattern_kind or name.strip("_") in ("mul", "rmul", "multiply")
        value = result.current() if may_be_sparse else result.current().as_dense()
        return _wrap(program, variables, value, next(bases, None))

    return type(returned)(list(map(wrap, returned))) if issubclass(type(returned), tuple | list) else wrap(returned)


registry.DECOMPOSERS["Torch"] = decompose


def _wrap(program: Program, operands: Sequence[Variable], value: Value, shares: Variable | None = None) -> Any:
    """A tensor for `value`. Of a COO operand it is COO, since the other layouts lack many methods."""
    layout = next((operand.kind.layout for operand in operands if operand.kind.layout), None)
    is_coo = layout == Layout("coo") and value.is_sparse and value.ndim
    variable = result_of(program, operands, shapes.in_format(program, value, "coo") if is_coo else value, shares)
    variable.kind = ArrayKind(TORCH, Layout("coo") if is_coo else variable.kind.layout)
    return make_proxy(variable)


def _lift(work: Any, *operands: Any) -> Any:
    variables = variables_of(*operands)
    return _wrap(variables[0].program, variables, work(variables[0].program, *(each.value for each in variables)))


def _require_plain_sparse(tensor: Any, name: str) -> None:
    if not (layout := variables_of(tensor)[0].kind.layout) or layout.dense:
        raise unsupported(f"`{name}` of a dense or hybrid tensor; pass a sparse one")


def _in_layout(name: str, tensor: Any) -> Any:
    (source,) = variables_of(tensor)
    if source.kind.layout and not source.kind.layout.is_plain or name != "coo" and source.last_value.ndim != 2:
        raise unsupported("a change of layout of a batched or hybrid tensor; pass `out_format=` to `jit`")
    value = source.value if source.kind.layout else elementwise.drop_zeros(source.program, source.value)
    return make_proxy(
        Variable(source.program, shapes.in_format(source.program, value, name), ArrayKind(TORCH, Layout(name)))
    )


_SPARSE.update({f"to_sparse_{name}": partial(_in_layout, name) for name in ("coo", "csr", "csc")})


@_spelled("to_sparse")
def _to_sparse(tensor: Any, *, layout: Any = None) -> Any:
    name = str(layout or "coo").removeprefix("torch.sparse_")
    if name not in ("coo", "csr", "csc"):
        raise unsupported(f"a conversion to {layout}; pass `out_format=` to `jit`")
    return _in_layout(name, tensor)


def _coordinates(tensor: Any) -> list[Value]:
    """The coordinates of the entries, in the order in which a coalesced COO or a CSR tensor has them."""
    variable: Variable = tensor._variable
    if variable.kind.layout not in (Layout("coo"), Layout("csr")) or not variable.value.is_sparse:
        raise unsupported("the entries of this tensor; convert it with `to_sparse_coo()`")
    return shapes.nonzero(variable.program, elementwise.stored(variable.program, variable.value))


def _vector(tensor: Any, value: Value) -> Any:
    return make_proxy(Variable(tensor._variable.program, value.as_dense(), ArrayKind(TORCH), Alias(tensor._variable)))


@_spelled("values")
def _values(tensor: Any) -> Any:
    program, value = tensor._variable.program, tensor._variable.value
    gathered = indexing.read(program, indexing.select(program, value, _coordinates(tensor)))
    return _vector(tensor, elementwise.densify(program, gathered))


class _Indices(list[Any]):
    """`.indices()`, as a list of its rows, since their length depends on the data and so they cannot be stacked."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"`.{name}` of `indices()`; take its rows, as in `rows, columns = a.indices()`")

    def _refuse(self, *_: Any) -> NoReturn:
        self.__getattr__("this operation")

    __add__ = __mul__ = __rmul__ = __eq__ = __ne__ = _refuse


@_spelled("indices")
def _indices(tensor: Any) -> Any:
    return _Indices(_vector(tensor, ids) for ids in _coordinates(tensor))


@_spelled("nonzero")
def _nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    if not as_tuple:
        raise unsupported("`nonzero` as a matrix; pass `as_tuple=True`")
    return lift(shapes.nonzero, input)


@_spelled("masked_select")
def _masked_select(input: Any, mask: Any) -> Any:
    return make_proxy(variables_of(input, mask)[0])[mask]


@_spelled("bincount")
def _bincount(input: Any, weights: Any = None, minlength: int = 0) -> Any:
    counts = numpy.bincount(input, weights, minlength)
    return counts.float() if weights is not None and dtype_of(weights) == np.float32 else counts


registry.attribute(registry.PROPERTIES, "Torch", "data")(lambda tensor: tensor.detach())


@_spelled("coalesce")
def _coalesce(tensor: Any) -> Any:
    layout = tensor._variable.kind.layout
    return _in_layout("coo", tensor) if layout and layout.is_plain else tensor.clone()


@registry.function("torch")
def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    check_invariants: Any = None,
    is_coalesced: Any = None,
) -> Any:
    import torch

    if size is None:
        raise unsupported("`sparse_coo_tensor` with no `size`; pass one, since values cannot decide a shape")

    variables = variables_of(values if is_traced(values) else torch.as_tensor(values), *indices)
    program, (terms, *coordinates) = variables[0].program, (variable.value for variable in variables)
    terms = elementwise.astype(program, terms, numpy_dtype(dtype) if dtype else terms.dtype)
    value = shapes.in_format(program, shapes.from_coordinates(program, terms, coordinates, size), "coo")
    return make_proxy(Variable(program, value, ArrayKind(TORCH, Layout("coo"))))


def _on_pattern_of(program: Program, mask: Value, values: Value) -> Value:
    if mask.shape != values.shape:
        raise ValueError(f"a mask of shape {mask.shape} does not fit a tensor of shape {values.shape}")
    zero = Value.constant(values.dtype.type(0).real)
    result = elementwise.where(program, elementwise.stored(program, mask), values, zero, values.dtype)
    return replace(result, format=mask.matching_format(), has_dense_factor=False)


@_spelled("sparse_mask")
def _sparse_mask(tensor: Any, mask: Any) -> Any:
    return _lift(_on_pattern_of, mask, tensor)


@_spelled("sparse_sampled_addmm")
def _sampled_addmm(input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    input = make_proxy(variables_of(input, mat1, mat2)[0])
    return _lift(_on_pattern_of, input, np.add(np.multiply(alpha, mat1 @ mat2), np.multiply(beta, input)))


@_spelled("_sparse_mm")
def _mm(sparse: Any, dense: Any, reduce: str = "sum") -> Any:
    sparse, dense = map(make_proxy, variables_of(sparse, dense))
    if reduce == "sum":
        return sparse.mm(dense)
    _require_plain_sparse(sparse, "torch.sparse.mm")
    is_stored = stored(sparse)
    counts = np.sum(is_stored, axis=1, keepdims=True)
    if reduce == "mean":
        return sparse.mm(dense) / np.maximum(counts, 1).to(dense.dtype)
    if reduce not in ("amax", "max", "amin", "min"):
        raise ValueError(f"`reduce` must be 'sum', 'mean', 'amax' or 'amin', not {reduce!r}")
    extreme, nothing = (np.max, -np.inf) if reduce.endswith("max") else (np.min, np.inf)
    terms = np.where(np.expand_dims(is_stored, 2), np.multiply(np.expand_dims(sparse, 2), dense), nothing)
    return _lift(elementwise.densify, np.where(np.greater(counts, 0), extreme(terms, axis=1), 0))


@_spelled("_sparse_addmm")
def _addmm(mat: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    import torch

    return torch.addmm(mat, mat1, mat2, beta=beta, alpha=alpha)


@_spelled("_sparse_sum")
def _sum(input: Any, dim: Any = None, *, dtype: Any = None) -> Any:
    _require_plain_sparse(input, "torch.sparse.sum")

    def work(program: Program, value: Value) -> Value:
        total = contraction.reduce(program, "sum", value, dim, dtype and numpy_dtype(dtype), False)
        return replace(total, fill_value=total.dtype.type(0)) if total.ndim else total

    return _lift(work, input)


@_spelled("_sparse_softmax")
def _softmax(input: Any, dim: int, dtype: Any = None) -> Any:
    _require_plain_sparse(input, "torch.sparse.softmax")
    input = input if dtype is None else input.to(dtype)
    return _lift(lambda program, value: ordered.softmax_of_entries(program, value, dim, value.dtype), input)


@_spelled("_sparse_log_softmax")
def _log_softmax(input: Any, dim: int, dtype: Any = None) -> Any:
    _require_plain_sparse(input, "torch.sparse.log_softmax")
    input = input if dtype is None else input.to(dtype)
    scores = np.where(stored(input), input, -np.inf)
    top = np.max(scores, axis=dim, keepdims=True)
    total = np.sum(np.where(stored(input), np.exp(np.subtract(input, top)), 0), axis=dim, keepdims=True)
    return _lift(_on_pattern_of, input, np.subtract(np.subtract(input, top), np.log(total)))


@_spelled("linear")
def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """PyTorch would reshape a batch into a matrix, which hides the product from the compiler."""
    product = input @ (weight.t() if weight.ndim == 2 else weight)
    return product if bias is None else product + bias


@_spelled("embedding_bag")
def _embedding_bag(
    input: Any,
    weight: Any,
    offsets: Any = None,
    *,
    norm_type: Any = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
) -> Any:
    import torch

    input, weight = map(make_proxy, variables_of(input, weight))
    rows = weight[input.long()]
    rows = rows if per_sample_weights is None else rows * per_sample_weights[..., None]
    reduction = {"sum": "sum", "mean": "mean", "max": "amax"}[mode]
    if input.ndim == 2:
        return getattr(rows, reduction)(1)
    # An element's bag is the number of later bags that start at or before it. The extra bag takes what is left over.
    count, length = len(offsets) - include_last_offset, len(input)
    starts = input.new_zeros(length + 1).long().index_add(0, offsets[1:].long(), torch.ones(len(offsets) - 1).long())
    bags = starts.cumsum(0)[:length, None].expand_as(rows)
    return rows.new_zeros(count + 1, rows.shape[1]).scatter_reduce(0, bags, rows, reduction, include_self=False)[:count]
