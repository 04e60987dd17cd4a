"""N:M sparsity, with the interface of JAX's former `jax.experimental.sparse.nm`."""

from collections.abc import Sequence
from typing import Any

from . import _native
from ._elements import BFLOAT16, element_of
from ._libraries.gpu import on_host
from ._libraries.torch import numpy_dtype
from ._tensor import deliver, read


def nm_pack(mask: Any, n: int = 2, m: int = 4) -> Any:
    """Packs a `bool` mask, which keeps `n` of every `m` elements along its last axis, into `uint16` metadata."""
    operand = on_host(read(mask))
    return deliver(_native.nm_pack(operand, n, m), [mask], [operand])


def nm_spmm(
    lhs: Any,
    rhs: Any,
    metadata: Any,
    dimension_numbers: Sequence[Sequence[Sequence[int]]] = (((1,), (0,)), ((), ())),
    sparse_operand_idx: int = 0,
    output_dtype: Any = BFLOAT16,
) -> Any:
    """A product in which one operand is 2:4 sparse. It holds only its kept values, and `metadata` says where they go.

    `dimension_numbers` are those of `jax.lax.dot_general`, with one contracting dimension.
    """
    contracting, batch = (list(zip(*pair, strict=True)) for pair in dimension_numbers)
    if len(contracting) != 1 or sparse_operand_idx not in (0, 1):
        raise ValueError("`nm_spmm` takes one contracting dimension, and a `sparse_operand_idx` of 0 or 1")
    element = element_of(numpy_dtype(output_dtype) if type(output_dtype).__module__ == "torch" else output_dtype)
    arrays = [lhs, rhs, metadata]
    operands = [on_host(read(array)) for array in arrays]
    return deliver(_native.nm_spmm(operands, contracting[0], batch, not sparse_operand_idx, element), arrays, operands)
