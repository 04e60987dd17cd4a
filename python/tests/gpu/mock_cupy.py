"""As much of CuPy as sparsec uses, over the stand-in's memory. Importing this installs it as `cupy`."""

import sys
import threading
from types import SimpleNamespace
from typing import Any, Self

import driver
import numpy as np
import scipy.sparse

_current = threading.local()


class Stream:
    def __init__(self) -> None:
        self.ptr = driver.create_stream()

    def __enter__(self) -> Self:
        self._outer, _current.stream = get_current_stream(0), self
        return self

    def __exit__(self, *_: object) -> None:
        _current.stream, self._outer = self._outer, None

    def __del__(self) -> None:
        driver.call("cuStreamDestroy_v2", self.ptr)


def get_current_stream(device_id: int) -> Any:
    return getattr(_current, "stream", SimpleNamespace(ptr=0))


class ndarray:
    """A view of GPU memory. `model` is a view of the same kind of `base`, a host array as large as that memory."""

    gpu = 0

    def __init__(self, owner: Any, address: int, base: Any, model: Any) -> None:
        self._owner, self._address, self._base, self._model = owner, address, base, model
        self.data = SimpleNamespace(ptr=address + model.ctypes.data - base.ctypes.data)
        for name in ("shape", "strides", "dtype", "ndim", "itemsize", "flags"):
            setattr(self, name, getattr(model, name))

    def viewed(self, view: Any) -> "ndarray":
        return ndarray(self._owner, self._address, self._base, view(self._model))

    def get(self) -> Any:
        data = driver.read(self._address, self._base.nbytes, get_current_stream(0).ptr)
        self._base[...] = np.frombuffer(data, self.dtype).reshape(self._base.shape)
        return self._model.copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        self.get()
        self._model[key] = values.get() if isinstance(values, ndarray) else values
        driver.write(self._address, self._base.tobytes(), get_current_stream(0).ptr)

    def copy(self, order: str = "C") -> "ndarray":
        return asarray(self.get())

    def __dlpack__(self, stream: int) -> Any:
        assert stream == -1
        return driver.capsule(self, self.data.ptr, self.dtype, self.shape, self.strides, self.gpu)


def asarray(array: Any) -> ndarray:
    base, stream = np.array(array, order="C"), get_current_stream(0)
    memory = driver.Allocation(base.tobytes(), stream.ptr, stream)
    return ndarray(memory, memory.address, base, base)


def from_dlpack(producer: Any) -> ndarray:
    taken = driver.Consumed(producer, get_current_stream(0).ptr)
    base = np.empty(taken.shape, taken.dtype)
    return ndarray(taken, taken.address, base, base)


class _Sparse:
    format: str
    ndim = 2

    def __init__(self, arrays: Any, shape: tuple[int, int]) -> None:
        self.shape, self.data, self.dtype = shape, arrays[0], arrays[0].dtype
        if self.format == "coo":
            self.row, self.col = arrays[1]
        else:
            self.indices, self.indptr = arrays[1:]

    def get(self) -> Any:
        """A SciPy array with the same arrays, which are not checked."""
        array = getattr(scipy.sparse, type(self).__name__)(self.shape, dtype=self.dtype)
        array.data, array.has_canonical_format = self.data.get(), False
        if self.format == "coo":
            array.coords = self.row.get(), self.col.get()
        else:
            array.indices, array.indptr = self.indices.get(), self.indptr.get()
        return array

    def tocoo(self, copy: bool) -> Any:
        return to_gpu(self.get().tocoo())

    def asformat(self, format: str) -> Any:
        return to_gpu(self.get().asformat(format))

    def sum_duplicates(self) -> None:
        (array := self.get()).sum_duplicates()
        vars(self).update(vars(to_gpu(array)))


sparse = SimpleNamespace(sparray=type("sparray", (_Sparse,), {}), spmatrix=type("spmatrix", (_Sparse,), {}))
for _format in ("csr", "csc", "coo"):
    for _family, _base in (("array", sparse.sparray), ("matrix", sparse.spmatrix)):
        setattr(sparse, _name := f"{_format}_{_family}", type(_name, (_base,), {"format": _format}))


def to_gpu(array: Any) -> Any:
    """The CuPy array that corresponds to a NumPy or SciPy one."""
    if not scipy.sparse.issparse(array):
        return asarray(array)
    indices = (
        [tuple(map(asarray, array.coords))] if array.format == "coo" else map(asarray, (array.indices, array.indptr))
    )
    return getattr(sparse, type(array).__name__)((asarray(array.data), *indices), shape=array.shape)


cuda = SimpleNamespace(get_current_stream=get_current_stream, Device=lambda number: f"GPU {number}")
_cupyx: Any = SimpleNamespace(scipy=SimpleNamespace(sparse=sparse))
sys.modules.update(
    {"cupy": sys.modules[__name__], "cupyx": _cupyx, "cupyx.scipy": _cupyx.scipy, "cupyx.scipy.sparse": sparse}
)
