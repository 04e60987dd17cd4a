"""Converts PyTorch's dense and sparse tensors to native tensors and back, through NumPy views of their memory.

A sparse tensor may be *batched*, with dense dimensions before the sparse ones, or *hybrid*, with dense dimensions after
them.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from .. import _native
from .._elements import BFLOAT16, DType
from . import numpy
from .layout import Layout
from .numpy import DENSE, Array, coo_levels, from_levels, split_positions, take_arrays, whole_blocks

_LAYOUTS = ("strided", "coo", "csr", "csc", "bsr", "bsc")


@cache
def _name_of(layout: Any) -> str:
    """The short name of a `torch.layout`: "csr" for `torch.sparse_csr`."""
    return str(layout).removeprefix("torch.").removeprefix("sparse_")


def _to_numpy(tensor: Any) -> Array:
    import torch

    tensor = tensor.resolve_conj().resolve_neg()
    return tensor.view(torch.int16).numpy().view(BFLOAT16) if tensor.dtype == torch.bfloat16 else tensor.numpy()


def _from_numpy(array: Array) -> Any:
    import torch

    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def read(tensor: Any, copies_indices: bool) -> _native.Tensor:
    if tensor.requires_grad:
        raise ValueError("the tensor requires gradients, which sparsec does not compute; pass `tensor.detach()`")
    if not tensor.is_cpu:
        raise ValueError(f"the tensor is on the device {tensor.device}; pass `tensor.cpu()`")
    if tensor.is_nested or (name := _name_of(tensor.layout)) not in _LAYOUTS:
        raise TypeError(f"sparsec does not take {'nested tensors' if tensor.is_nested else tensor.layout}")
    if name == "strided" or (layout := layout_of(tensor)) is None:
        return numpy.read(_to_numpy(tensor if name == "strided" else tensor.to_dense()))
    values, *parts = _parts(tensor)
    values, indices = _to_numpy(values), [part.numpy() for part in parts]
    if layout.name == "coo":
        levels = [*coo_levels(list(indices[0])), *[DENSE] * layout.dense]
        return from_levels(tensor.shape, layout.format(tensor.ndim), levels, values, copies_indices)
    positions, coordinates = indices
    block = values.shape[layout.batch + 1 :][: 2 * layout.has_blocks]
    level = (_join_positions(positions, coordinates.shape[-1]) if layout.batch else positions, coordinates)
    levels = [*[DENSE] * (layout.batch + 1), level, *[DENSE] * (len(block) + layout.dense)]
    return from_levels(tensor.shape, layout.format(tensor.ndim, block), levels, values, copies_indices)


def layout_of(tensor: Any) -> Layout | None:
    if (name := _name_of(tensor.layout)) == "strided" or not (sparse := tensor.sparse_dim()):
        return None
    dense = tensor.dense_dim()
    return Layout(name, tensor.ndim - sparse - dense, dense)


def _parts(tensor: Any) -> list[Any]:
    """The tensors that make up `tensor`: its values, and then any index arrays."""
    match _name_of(tensor.layout):
        case "coo":
            return [tensor._values(), tensor._indices()]
        case "csr" | "bsr":
            return [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
        case "csc" | "bsc":
            return [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]
    return [tensor]


def memory(tensor: Any) -> list[Array]:
    # Undo a lazy conjugate or negation. `_to_numpy` would resolve it, which makes a copy.
    parts = (part.conj() if part.is_conj() else part for part in _parts(tensor))
    return [_to_numpy(part._neg_view() if part.is_neg() else part) for part in parts]


def settings() -> Any:
    import torch

    return torch.get_default_dtype()


def numpy_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def torch_dtype(dtype: DType) -> Any:
    import torch

    return getattr(torch, dtype.name)


def sample(dense: Array, layout: Layout | None) -> Any:
    """A sample with the shape and dtype of `dense`. A sparse sample stores a 1 at every coordinate."""
    if layout is None:
        return _from_numpy(dense)
    layout = layout._replace(name="csr") if layout.name == "dia" else layout
    stored = numpy.read(np.ones_like(dense)).to_format(layout.format(dense.ndim, (1, 1)))
    return _write_as(stored, layout)


def _join_positions(positions: Array, count: int) -> Array:
    """Concatenates the positions of a batch of matrices, each with `count` entries, into those of one level."""
    if (positions[..., :1] != 0).any() or (positions[..., -1:] != count).any():
        raise ValueError(f"the positions of each matrix in the batch must go from 0 to {count}")
    starts = np.arange(math.prod(positions.shape[:-1])).reshape(*positions.shape[:-1], 1) * count
    return np.append(positions[..., :-1] + starts, starts.size * count)


def write_dense(tensor: _native.Tensor) -> Any:
    return _from_numpy(numpy.to_array(tensor))


def write_sparse(tensor: _native.Tensor, layout: Layout | None = None) -> Any:
    if layout is None or layout.is_plain and not (layout.name == "bsc" and max(tensor.block_shape) > 1):
        is_compressed = len(tensor.shape) == 2 and (whole_blocks(tensor) or tensor.format in ("csr", "csc"))
        layout = Layout(tensor.format[:3] if is_compressed else "coo")
    return _write_as(tensor, layout)


def _write_as(tensor: _native.Tensor, layout: Layout) -> Any:
    import torch

    shape, rank = tensor.shape, len(tensor.shape)
    batch, dense = shape[: layout.batch], shape[rank - layout.dense :]
    block = tensor.block_shape[layout.batch :][: 2 * layout.has_blocks]
    if (format := layout.format(rank, block)) != tensor.format:
        tensor = tensor.to_format(format)
    indices, values = take_arrays(tensor.share() if batch else tensor, 64)
    if layout.name == "coo":
        arrays = map(_from_numpy, (np.stack(indices[1:]), values.reshape(len(indices[1]), *dense)))
        return torch.sparse_coo_tensor(*arrays, shape, is_coalesced=True, check_invariants=False)
    positions, coordinates = indices
    if batch:
        major = int(layout.name.endswith("c"))
        rows = shape[layout.batch + major] // (block[major] if block else 1)
        positions = split_positions(positions, math.prod(batch), rows)
        # PyTorch needs every matrix of a compressed batch to have the same number of entries. Otherwise use COO.
        if (positions[:, -1] != (count := positions[:, -1].max(initial=0))).any():
            return _write_as(tensor, Layout("coo", 0, layout.dense))
        positions, coordinates = positions.reshape(*batch, rows + 1), coordinates.reshape(*batch, count)
    arrays = map(_from_numpy, (positions, coordinates, values.reshape(*coordinates.shape, *block, *dense)))
    torch_layout = getattr(torch, f"sparse_{layout.name}")
    return torch.sparse_compressed_tensor(*arrays, shape, layout=torch_layout, check_invariants=False)
