"""Memory, streams and DLPack capsules on the stand-in driver, from which the tests build mock GPU libraries."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

_CUDA = ctypes.CDLL("libcuda.so")
_CUDA.fakeCudaCallCount.restype = c_uint64
# The stand-in has one pool, under this handle.
_POOL = 0xB0


def call(name: str, *args: Any) -> None:
    """Calls the driver on any thread. Every integer is passed in 64 bits."""
    context = c_void_p()
    assert not _CUDA.cuInit(0) and not _CUDA.cuDevicePrimaryCtxRetain(byref(context), 0)
    assert not _CUDA.cuCtxSetCurrent(context)
    assert not getattr(_CUDA, name)(*(c_uint64(arg) if isinstance(arg, int) else arg for arg in args)), name


def calls_in(work: Callable[[], Any], *names: str) -> list[int]:
    """How often `work` calls each of the driver's functions with these names."""
    before = [_CUDA.fakeCudaCallCount(name.encode()) for name in names]
    work()
    return [_CUDA.fakeCudaCallCount(name.encode()) - count for name, count in zip(names, before)]


def create_stream() -> int:
    call("cuStreamCreate", byref(handle := c_size_t()), 1)
    return handle.value


def order_after(stream: int, other: int) -> None:
    call("cuEventCreate", byref(event := c_size_t()), 2)
    call("cuEventRecord", event, other)
    call("cuStreamWaitEvent", stream, event, 0)


def write(address: int, data: bytes, stream: int) -> None:
    if data:
        call("cuMemcpyHtoDAsync_v2", address, data, len(data), stream)


def read(address: int, count: int, stream: int) -> bytes:
    """Reads without telling the stand-in that the host has waited, so that it hides no missing wait in sparsec."""
    buffer = ctypes.create_string_buffer(count)
    if count:
        call("cuMemcpyDtoHAsync_v2", buffer, address, count, stream)
    return buffer.raw


class Allocation:
    """A copy of `data` on the GPU. It is freed in the order of its stream, as PyTorch's and CuPy's memory is."""

    # An attribute would not do, since the garbage collector finalises the objects of a cycle in any order.
    _stream_owners: ClassVar[dict[int, Any]] = {}

    def __init__(self, data: bytes, stream: int, stream_owner: Any = None) -> None:
        call("cuMemAllocFromPoolAsync", byref(address := c_uint64()), max(len(data), 1), _POOL, stream)
        self.address, self.stream = address.value, stream
        write(self.address, data, stream)
        self._stream_owners[self.address] = stream_owner

    def __del__(self) -> None:
        call("cuMemFreeAsync", self.address, self.stream)
        del self._stream_owners[self.address]


_Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class _ManagedTensor(ctypes.Structure):
    _fields_ = (
        *[("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)],
        *[("context", c_void_p), ("deleter", _Deleter)],
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new_capsule = _python_function("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, _Deleter)
_capsule_pointer = _python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
_rename_capsule = _python_function("PyCapsule_SetName", c_int32, ctypes.py_object, c_char_p)
_NAME, _USED_NAME = b"dltensor", b"used_dltensor"
# DLPack's code for each of NumPy's kinds. That of `bfloat16` is "V".
_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}

# What each live capsule keeps alive, by the capsule's address.
lent: dict[int, Any] = {}
_destroy = _Deleter(lambda address: lent.pop(address) and None)


def capsule(owner: Any, address: int, dtype: Any, shape: Sequence[int], strides: Sequence[int], gpu: int = 0) -> Any:
    """A capsule for a consumer that does not rename it. The strides are in bytes."""
    sizes, steps = ((c_int64 * len(shape))(*items) for items in (shape, [step // dtype.itemsize for step in strides]))
    managed = _ManagedTensor(address, 2, gpu, len(shape), _CODES[dtype.kind], 8 * dtype.itemsize, 1, sizes, steps)
    made = _new_capsule(ctypes.addressof(managed), _NAME, _destroy)
    lent[id(made)] = owner, managed
    return made


class Consumed:
    """An array that has been taken over from `producer` by DLPack, for use on `stream`."""

    def __init__(self, producer: Any, stream: int) -> None:
        assert producer.__dlpack_device__() == (2, 0)
        taken = producer.__dlpack__(stream=stream or 1, max_version=(1, 0), copy=None)
        self._managed = managed = _ManagedTensor.from_address(_capsule_pointer(taken, _NAME))
        _rename_capsule(taken, _USED_NAME)
        kind = next(kind for kind, code in _CODES.items() if code == managed.code)
        self.dtype = np.dtype(ml_dtypes.bfloat16 if kind == "V" else f"{kind}{managed.bits // 8}")
        self.address, self.shape = managed.data + managed.byte_offset, tuple(managed.shape[: managed.ndim])
        model = np.empty(self.shape, self.dtype)
        assert not model.size or managed.strides[: managed.ndim] == [step // model.itemsize for step in model.strides]

    def to_numpy(self, stream: int) -> Any:
        data = read(self.address, int(np.prod(self.shape)) * self.dtype.itemsize, stream)
        return np.frombuffer(data, self.dtype).reshape(self.shape).copy()

    def __del__(self) -> None:
        self._managed.deleter(ctypes.addressof(self._managed))
