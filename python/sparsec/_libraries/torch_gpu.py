"""Passes the dense parts of PyTorch's CUDA tensors to the native module and back, without copying them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from .._elements import DTYPES
from .._native import DeviceTensor
from .gpu import GpuView, Stream

DEVICE = "cuda:0"


class _Functions(NamedTuple):
    """The functions that every call needs. Importing and finding them each time would cost more than calling them."""

    to_capsule: Callable[[Any], Any]
    stream_handle: Callable[[int], int]


@cache
def _functions() -> _Functions:
    import torch

    # `Tensor.__dlpack__` and `current_stream` take microseconds. PyTorch's own generated code uses this private function.
    fast_handle = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return _Functions(
        torch.utils.dlpack.to_dlpack, fast_handle or (lambda device: torch.cuda.current_stream(device).cuda_stream)
    )


def stream() -> Stream:
    # PyTorch never destroys its streams, so nothing need keep this one alive.
    return _functions().stream_handle(0), None


def capsule(tensor: Any) -> Any:
    """A DLPack capsule of a dense tensor in row-major order."""
    return _functions().to_capsule(tensor.resolve_conj().resolve_neg().contiguous())


def read_dense(tensor: Any) -> DeviceTensor:
    to_capsule, stream_handle = _functions()
    # DLPack cannot express a lazy conjugate or negation.
    is_lazy = tensor.is_conj() or tensor.is_neg()
    native = None if is_lazy else DeviceTensor.dense(to_capsule(tensor), (stream_handle(0), None))
    native = native or DeviceTensor.dense(capsule(tensor), stream())
    assert native
    return native


def view(tensor: Any) -> GpuView:
    return GpuView(
        tensor.data_ptr(), tensor.shape, [step * tensor.itemsize for step in tensor.stride()], tensor.itemsize
    )


@cache
def allocator(element: str) -> Callable[[Sequence[int]], tuple[Any, Any]]:
    """A function that makes a tensor of a given shape for a kernel to write, and returns it with its capsule.

    A result in PyTorch's own memory is an ordinary tensor: `record_stream`, for one, does nothing on any other.
    """
    import torch

    empty, to_capsule = torch.empty, _functions().to_capsule
    dtype, device = getattr(torch, DTYPES[element].name), torch.device(DEVICE)

    def allocate(shape: Sequence[int]) -> tuple[Any, Any]:
        tensor = empty(shape, dtype=dtype, device=device)
        return tensor, to_capsule(tensor)

    return allocate


def take(tensor: DeviceTensor, format: str, needs_wide_indices: bool = False) -> list[Any]:
    """Converts `tensor` to `format`, and moves its arrays into flat tensors."""
    import torch

    # A user who moves these to another stream would tell PyTorch's allocator, and not sparsec.
    arrays = tensor.take(format, stream(), stays_on_stream=False, needs_wide_indices=needs_wide_indices)
    return [torch.from_dlpack(array) for array in arrays]


def canonical_parts(values: Any, indices: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
    """Sorts a sparse tensor's entries and sums its duplicates. Returns the new indices, and then the values.

    `indices` is one matrix of COO coordinates, or positions and coordinates. `sizes` are those of the sparse levels.
    """
    import torch

    is_compressed = len(indices) == 2
    if is_compressed:
        positions, coordinates = (array.long() for array in indices)
        rows = torch.arange(len(positions), device=values.device)
        indices = [torch.stack([rows[:-1].repeat_interleave(positions.diff()), coordinates])]
    shape = (*sizes, *values.shape[1:])
    merged = torch.sparse_coo_tensor(indices[0], values, shape, device=values.device, check_invariants=False).coalesce()
    keys = list(merged.indices())
    if is_compressed:
        keys[0] = torch.searchsorted(keys[0], rows)
    return [*keys, merged.values()]
