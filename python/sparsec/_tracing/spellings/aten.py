"""`Shadow`, the tensor on which PyTorch runs a call in order to break it down. This module imports PyTorch.

Each operator that reaches a shadow is looked up in `aten_operators`, or else in PyTorch's own decompositions. The same
operator on `meta` tensors gives the shape and the type of the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table

from ..._elements import DType
from ..._libraries import TORCH, ArrayKind
from ..._libraries.torch import numpy_dtype, torch_dtype
from ..._trees import leaves_of, map_leaves
from .. import elementwise, registry
from ..errors import TraceError, no_contents, unsupported
from ..meanings.torch import Torch
from ..probe import Outcome
from ..program import Program
from ..traced import is_traced
from ..value import Value
from ..variable import STALE_VIEW
from .aten_operators import OPERATORS

_COPIES = ("_to_copy", "clone", "convert_element_type", "detach")


@dataclass(eq=False)
class _Storage:
    """Stands for the memory that a tensor and its views share."""

    changes: int = 0


class Shadow(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    title: str
    program: Program
    value: Value
    storage: _Storage
    # The count of the storage's changes at which `value` was right.
    changes: int

    def current(self) -> Value:
        if self.changes != self.storage.changes:
            raise TraceError(f"in {self.title}, {STALE_VIEW}")
        return self.value

    def __repr__(self) -> str:
        return f"Shadow({list(self.shape)})"

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _dispatch(operator, args, kwargs or {})


def _shape(value: Value) -> tuple[int, ...]:
    """A size that depends on the data is given as 2. Only operators that go element by element then accept it."""
    return tuple(2 if size.selected else size.value for size in value.sizes)


def _require_known_shapes(title: str, values: Sequence[Value]) -> None:
    if not all(value.has_known_shape for value in values):
        raise unsupported(f"{title} of a selection by a mask; select last, or keep the shape with `torch.where`")


def shadow(title: str, program: Program, value: Value, storage: _Storage | None = None) -> Any:
    program.reads_a_shape = True
    tensor = torch.Tensor._make_wrapper_subclass(Shadow, _shape(value), dtype=torch_dtype(value.dtype), device="cpu")
    tensor.title, tensor.program, tensor.value, tensor.storage = title, program, value, storage or _Storage()
    tensor.changes = tensor.storage.changes
    return tensor


def default_float() -> DType:
    return numpy_dtype(torch.get_default_dtype())


def is_real_tensor(operand: Any) -> bool:
    return not is_traced(operand) and isinstance(operand, torch.Tensor) and not isinstance(operand, Shadow)


def is_sparse_tensor(operand: Any) -> bool:
    return is_real_tensor(operand) and operand.layout != torch.strided


def _dispatch(operator: Any, args: Any, kwargs: Any) -> Any:
    first = next(leaf for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Shadow))
    name, title = operator.overloadpacket.__name__, first.title
    if name in ("_local_scalar_dense", "item", "is_nonzero", "equal"):
        raise TraceError(f"in {title}, {no_contents('become a Python number')}")
    if torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in name:
        raise unsupported(f"the random numbers in {title}; call `eval()`, or draw them outside and pass them in")
    if torch.Tag.pointwise not in operator.tags and name not in _COPIES:
        _require_known_shapes(title, [leaf.value for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Shadow)])
    if operator._schema.is_mutable:
        return _in_place(operator, first, args, kwargs)
    if spelled := OPERATORS.get(name if operator.namespace == "aten" else f"{operator.namespace}.{name}"):
        return _trace(operator, spelled, first, args, kwargs)
    result = decomposition_table.get(operator, operator.decompose)(*args, **kwargs)
    if result is NotImplemented:
        raise unsupported(title if name in title else f"{title}, which needs PyTorch's `{name}`")
    return result


def _in_place(operator: Any, first: Shadow, args: Any, kwargs: Any) -> Any:
    name, target = operator.overloadpacket.__name__, args[0]
    pure = getattr(torch.ops.aten, name[:-1], None) if name.endswith("_") else None
    if pure is None or torch.Tag.inplace_view in operator.tags:
        raise unsupported(f"{first.title} in place; write `x = f(x)`")
    if not isinstance(target, Shadow):
        raise TraceError(f"{first.title} writes traced values to a tensor that is not traced; write `x = x + y`")
    result = pure(*args, **kwargs)
    if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
        raise TraceError(f"the result of {first.title} does not fit the tensor that it changes; write `x = x + y`")
    target.value = elementwise.astype(target.program, result.current(), target.value.dtype)
    target.changes = target.storage.changes = target.storage.changes + 1
    return target


def _as_meta(leaf: Any) -> Any:
    return torch.empty(leaf.shape, dtype=leaf.dtype, device="meta") if isinstance(leaf, torch.Tensor) else leaf


def _trace(operator: Any, spelled: registry.Spelled, first: Shadow, args: Any, kwargs: Any) -> Any:
    program = first.program
    options = {name: arg for name, arg in kwargs.items() if name not in ("device", "pin_memory", "memory_format")}
    moves = str(kwargs.get("device") or "cpu") != "cpu" and not program.is_on_gpu
    if options.pop("layout", None) not in (None, torch.strided) or moves:
        raise unsupported(f"{first.title} with another device or layout; convert the result after the call")
    meta_args, meta_options = map_leaves(_as_meta, (args, options))
    has_device = any(argument.name == "device" for argument in operator._schema.arguments)
    try:
        described = operator(*meta_args, **meta_options, **({"device": "meta"} if has_device else {}))
    except NotImplementedError:
        raise unsupported(f"{first.title}, whose shape depends on values; select with `x[mask]`") from None
    metas = list(described) if isinstance(described, tuple | list) else [described]

    def to_value(leaf: Any) -> Any:
        if isinstance(leaf, Shadow):
            return leaf.current()
        if not isinstance(leaf, torch.Tensor):
            return program.capture(leaf) if type(leaf) is complex else leaf
        is_a_number = not leaf.ndim and not leaf.is_complex()
        return Value.constant(numpy_dtype(leaf.dtype).type(leaf.item())) if is_a_number else program.capture(leaf)

    def promoted() -> DType:
        return numpy_dtype(torch.result_type(*meta_args[:2]))

    # The result's type is in `meanings`, so the operators need not take it.
    options = {name: arg for name, arg in options.items() if name not in ("dtype", "non_blocking")}
    meanings = Torch(program, Outcome(ArrayKind(TORCH), numpy_dtype(metas[0].dtype), tuple(metas[0].shape)), promoted)
    value_args, value_options = map_leaves(to_value, (args, options))
    computed = registry.call(first.title, spelled, meanings, *value_args, **value_options)
    results = []
    for value, meta in zip(computed if isinstance(computed, tuple | list) else [computed], metas, strict=True):
        if value.has_known_shape:
            _require_known_shapes(first.title, [leaf for leaf in leaves_of(value_args) if isinstance(leaf, Value)])
        if _shape(value) != tuple(meta.shape):
            raise unsupported(f"{first.title} of tensors with these shapes")
        is_view = operator.is_view or operator.overloadpacket is torch.ops.aten._unsafe_view
        storage = args[0].storage if is_view and isinstance(args[0], Shadow) else None
        value = elementwise.astype(program, value, np.dtype(numpy_dtype(meta.dtype)))
        results.append(shadow(first.title, program, value, storage))
    return type(described)(results) if isinstance(described, tuple | list) else results[0]
