"""Converts PyTorch's dense and sparse tensors to native tensors and back.

On the host that goes through NumPy views of their memory, and on the GPU through `torch_gpu`.

A sparse tensor may be *batched*, with dense dimensions before the sparse ones, or *hybrid*, with dense dimensions after
them.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from .. import _native
from .._elements import BFLOAT16, DType
from .._native import DeviceTensor
from . import numpy, torch_gpu
from .gpu import GpuView, Native, on_gpu, read_sparse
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


def read(tensor: Any, copies_indices: bool) -> Native:
    if tensor.requires_grad:
        import torch

        if torch.is_grad_enabled():
            raise ValueError(
                "the tensor requires gradients, which sparsec does not compute; pass `tensor.detach()`, or call under "
                "`torch.no_grad()`"
            )
        tensor = tensor.detach()
    if not (is_cuda := tensor.is_cuda) and not tensor.is_cpu:
        raise ValueError(f"the tensor is on the device {tensor.device}; pass `tensor.cpu()`")
    if tensor.is_nested or (name := _name_of(tensor.layout)) not in _LAYOUTS:
        raise TypeError(f"sparsec does not take {'nested tensors' if tensor.is_nested else tensor.layout}")
    if name == "strided" or (layout := layout_of(tensor)) is None:
        dense = tensor if name == "strided" else tensor.to_dense()
        return torch_gpu.read_dense(dense) if is_cuda else numpy.read(_to_numpy(dense))
    return _read_on_gpu(tensor, layout) if is_cuda else _read_on_host(tensor, layout, copies_indices)


def _read_on_gpu(tensor: Any, layout: Layout) -> DeviceTensor:
    # The positions of a batch must be checked and joined, which is done on the host.
    if layout.batch and tensor.get_device() == 0:
        return on_gpu(_read_on_host(tensor, layout, False), torch_gpu.stream())
    values, *indices = _parts(tensor)
    block = values.shape[layout.batch + 1 :][: 2 * layout.has_blocks]

    def canonical_capsules() -> list[Any]:
        sizes = [size // side for size, side in zip(tensor.shape[: tensor.sparse_dim()], block or repeat(1))]
        parts = torch_gpu.canonical_parts(values, indices, sizes[:: -1 if layout.name.endswith("c") else 1])
        return list(map(torch_gpu.capsule, parts))

    return read_sparse(
        tensor.shape,
        layout.format(tensor.ndim, block),
        torch_gpu.stream(),
        capsules=list(map(torch_gpu.capsule, [*(indices[0] if layout.name == "coo" else indices), values])),
        canonical_capsules=canonical_capsules,
        read_on_host=lambda: _read_on_host(tensor, layout, False),
    )


def _read_on_host(tensor: Any, layout: Layout, copies_indices: bool) -> _native.Tensor:
    values, *parts = (part.cpu() for part in _parts(tensor))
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


def memory(tensor: Any) -> Sequence[Array | GpuView]:
    if tensor.is_cuda:
        return list(map(torch_gpu.view, _parts(tensor)))
    tensor = tensor.detach() if tensor.requires_grad else tensor
    # Undo a lazy conjugate or negation. `_to_numpy` would resolve it, which makes a copy.
    parts = (part.conj() if part.is_conj() else part for part in _parts(tensor))
    return [_to_numpy(part._neg_view() if part.is_neg() else part) for part in parts]


@cache
def _default_dtype_getter() -> Any:
    import torch

    return torch.get_default_dtype


def settings() -> Any:
    # Every call asks this, and an `import` statement would take longer than the rest.
    return _default_dtype_getter()()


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


def write_dense(tensor: Native) -> Any:
    if isinstance(tensor, DeviceTensor):
        shape = tensor.shape
        return torch_gpu.take(tensor, "dense")[0].reshape(shape)
    return _from_numpy(numpy.to_array(tensor))


def write_sparse(tensor: Native, layout: Layout | None = None) -> Any:
    if layout is None or layout.is_plain and not (layout.name == "bsc" and max(tensor.block_shape) > 1):
        is_compressed = len(tensor.shape) == 2 and (whole_blocks(tensor) or tensor.format in ("csr", "csc"))
        layout = Layout(tensor.format[:3] if is_compressed else "coo")
    return _write_as(tensor, layout)


def _write_as(tensor: Native, layout: Layout) -> Any:
    import torch

    shape, rank = tensor.shape, len(tensor.shape)
    batch, dense = shape[: layout.batch], shape[rank - layout.dense :]
    block = tensor.block_shape[layout.batch :][: 2 * layout.has_blocks]
    format, is_coo = layout.format(rank, block), layout.name == "coo"
    if not isinstance(tensor, DeviceTensor):
        tensor = tensor if format == tensor.format else tensor.to_format(format)
        host_indices, host_values = take_arrays(tensor.share() if batch else tensor, 64)
        *indices, values = map(_from_numpy, [*host_indices[is_coo:], host_values])
    elif batch:
        return _write_as(tensor.to_host(), layout).to(torch_gpu.DEVICE)
    else:
        *indices, values = torch_gpu.take(tensor, format, needs_wide_indices=is_coo)
    # Naming the device keeps `torch.set_default_device` from moving the result.
    options = {"device": values.device, "check_invariants": False}
    if is_coo:
        values = values.reshape(len(indices[0]), *dense)
        return torch.sparse_coo_tensor(torch.stack(indices), values, shape, is_coalesced=True, **options)
    positions, coordinates = indices
    if batch:
        major = int(layout.name.endswith("c"))
        rows = shape[layout.batch + major] // (block[major] if block else 1)
        positions = split_positions(positions.numpy(), math.prod(batch), rows)
        # PyTorch needs every matrix of a compressed batch to have the same number of entries. Otherwise use COO.
        if (positions[:, -1] != (count := positions[:, -1].max(initial=0))).any():
            return _write_as(tensor, Layout("coo", 0, layout.dense))
        positions, coordinates = _from_numpy(positions.reshape(*batch, rows + 1)), coordinates.reshape(*batch, count)
    arrays = (positions, coordinates, values.reshape(*coordinates.shape, *block, *dense))
    torch_layout = getattr(torch, f"sparse_{layout.name}")
    return torch.sparse_compressed_tensor(*arrays, shape, layout=torch_layout, **options)
