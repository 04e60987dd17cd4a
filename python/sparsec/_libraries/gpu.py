"""What the libraries' modules share in order to exchange GPU arrays with the native module, which they do by DLPack."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _native
from .._native import DeviceTensor

# A native tensor, on the host or on the GPU. The two classes have the same attributes.
Native = _native.Tensor | DeviceTensor
NATIVE_CLASSES = frozenset([_native.Tensor, DeviceTensor])

# A library's current stream on GPU 0: its handle, and any object that keeps it alive. `None` stands for a library that
# does not show its streams. Its work goes to the default stream.
Stream = tuple[int, Any] | None


def on_host(tensor: Native) -> _native.Tensor:
    return tensor.to_host() if isinstance(tensor, DeviceTensor) else tensor


def on_gpu(tensor: Native, stream: Stream) -> DeviceTensor:
    return tensor if isinstance(tensor, DeviceTensor) else DeviceTensor.upload(tensor, stream)


def read_sparse(
    shape: Sequence[int],
    format: str,
    stream: Stream,
    *,
    capsules: Sequence[Any],
    canonical_capsules: Callable[[], Sequence[Any]],
    read_on_host: Callable[[], _native.Tensor],
) -> DeviceTensor:
    """Validates and borrows a sparse array on the GPU. `capsules` has its arrays, as `DeviceTensor.sparse` takes them.

    If its entries are unsorted or repeated, `canonical_capsules` has the library mend a copy. That is safe only once the
    indices are known to be in range. Anything else goes to `read_on_host`, which either mends it or says what is wrong.
    """
    tensor = DeviceTensor.sparse(shape, format, capsules, stream)
    if tensor == "disordered":
        tensor = DeviceTensor.sparse(shape, format, canonical_capsules(), stream)
    return tensor if isinstance(tensor, DeviceTensor) else on_gpu(read_on_host(), stream)


class GpuView(NamedTuple):
    """Where a dense array lies in the GPU's memory. Its fields have the names and units of NumPy's."""

    address: int
    shape: Sequence[int]
    strides: Sequence[int]
    itemsize: int

    @property
    def bounds(self) -> range:
        """The addresses from the array's lowest byte to its highest."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.address + below, self.address + above + self.itemsize) if all(self.shape) else range(0)
