"""PyTorch's dense and sparse tensors."""

import math
from typing import Any

import numpy as np

from .. import _native
from .._elements import BFLOAT16
from . import numpy
from .numpy import DENSE, Array, format_of, from_levels, listed, take_signed, whole_blocks


def _to_numpy(tensor: Any) -> Array:
    import torch

    tensor = tensor.resolve_conj().resolve_neg()
    return tensor.view(torch.int16).numpy().view(BFLOAT16) if tensor.dtype == torch.bfloat16 else tensor.numpy()


def _from_numpy(array: Array) -> Any:
    import torch

    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def read(tensor: Any, keeps: bool) -> _native.Tensor:
    if tensor.requires_grad:
        raise ValueError("the tensor requires gradients, which sparsec does not compute; pass `tensor.detach()`")
    if not tensor.is_cpu:
        raise ValueError(f"the tensor is on the device {tensor.device}; pass `tensor.cpu()`")
    match layout := str(tensor.layout).removeprefix("torch."):
        case "strided":
            return numpy.read(_to_numpy(tensor))
        case "sparse_coo":
            return _read_listed(tensor, keeps)
        case "sparse_csr" | "sparse_bsr":
            return _read_compressed(tensor, layout, tensor.crow_indices(), tensor.col_indices(), keeps)
        case "sparse_csc" | "sparse_bsc":
            return _read_compressed(tensor, layout, tensor.ccol_indices(), tensor.row_indices(), keeps)
    raise TypeError(f"sparsec does not take the layout {tensor.layout}")


def _read_listed(tensor: Any, keeps: bool) -> _native.Tensor:
    sparse, dense = tensor.sparse_dim(), tensor.dense_dim()
    if not sparse:
        return read(tensor.to_dense(), keeps)
    kinds = ["compressed(nonunique)", *["singleton(nonunique)"] * (sparse - 1)]
    kinds[-1:] = [kinds[-1].removesuffix("(nonunique)"), *["dense"] * dense]
    format = format_of(tensor.ndim, (f"d{axis} : {kind}" for axis, kind in enumerate(kinds))) if dense else "coo"
    levels = [*listed(tensor._indices().numpy()), *[DENSE] * dense]
    return from_levels(tensor.shape, format, levels, _to_numpy(tensor._values()), keeps)


def _read_compressed(tensor: Any, layout: str, positions: Any, coordinates: Any, keeps: bool) -> _native.Tensor:
    positions, coordinates, values = positions.numpy(), coordinates.numpy(), _to_numpy(tensor.values())
    batch = positions.ndim - 1
    axes, inner = [f"d{batch}", f"d{batch + 1}"], [f"d{axis}" for axis in range(batch + 2, tensor.ndim)]
    if layout.startswith("sparse_b"):
        blocks = list(zip(axes, values.shape[batch + 1 :]))
        axes = [f"{axis} floordiv {side}" for axis, side in blocks]
        inner[:0] = [f"{axis} mod {side}" for axis, side in blocks]
    major, minor = axes if layout.endswith("r") else reversed(axes)
    outer = [*(f"d{axis}" for axis in range(batch)), major]
    texts = [*(f"{own} : dense" for own in outer), f"{minor} : compressed", *(f"{own} : dense" for own in inner)]
    level = (_joined(positions, coordinates.shape[-1]) if batch else positions, coordinates)
    levels = [*[DENSE] * len(outer), level, *[DENSE] * len(inner)]
    return from_levels(tensor.shape, format_of(tensor.ndim, texts), levels, values, keeps)


def _joined(positions: Array, count: int) -> Array:
    """The positions of a batch of matrices, each with `count` entries, as one array."""
    if (positions[..., :1] != 0).any() or (positions[..., -1:] != count).any():
        raise ValueError(f"the positions of each matrix in the batch must go from 0 to {count}")
    starts = np.arange(math.prod(positions.shape[:-1])).reshape(*positions.shape[:-1], 1) * count
    return np.append(positions[..., :-1] + starts, starts.size * count)


def write_dense(tensor: _native.Tensor) -> Any:
    return _from_numpy(numpy.to_array(tensor))


def write_sparse(tensor: _native.Tensor) -> Any:
    import torch

    shape, format, blocks = tensor.shape, tensor.format, whole_blocks(tensor)
    if len(shape) != 2 or not (blocks or format in ("csr", "csc")):
        (_, *coordinates), values = take_signed(tensor.to_format("coo") if format != "coo" else tensor, 64)
        arrays = map(_from_numpy, (np.stack(coordinates), values))
        return torch.sparse_coo_tensor(*arrays, shape, is_coalesced=True, check_invariants=False)
    indices, values = take_signed(tensor, 64)
    arrays = map(_from_numpy, (*indices, values.reshape(-1, *blocks or ())))
    layout = getattr(torch, f"sparse_{format[:3]}")
    return torch.sparse_compressed_tensor(*arrays, shape, layout=layout, check_invariants=False)
