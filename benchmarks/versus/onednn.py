"""oneDNN's matmul, with a CSR or a dense left operand, through its C interface."""

import ctypes
import functools
import weakref
from typing import Any

import numpy as np

from inputs import zeros
from model import Array, Csr
from native import by_address, library

TYPES = {"uint16": 2, "float32": 3, "int32": 4, "int8": 5}  # A uint16 holds the bits of a bf16.
CPU, IN_ORDER, ROW_MAJOR = 1, 1, 3
ROLES = (1, 33, 17)  # The source, the weights and the destination.


class Argument(ctypes.Structure):
    """oneDNN's `dnnl_exec_arg_t`."""

    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


@functools.cache
def runtime() -> ctypes.CDLL:
    """The library."""
    return library("dnnl")


def version() -> str:
    """The version of the library."""
    runtime().dnnl_version.restype = ctypes.POINTER(ctypes.c_int)
    return ".".join(map(str, runtime().dnnl_version()[:3]))


def call(name: str, *arguments: Any) -> None:
    """Call dnnl_<name> and check its status."""
    if status := getattr(runtime(), f"dnnl_{name}")(*arguments):
        raise RuntimeError(f"dnnl_{name} returned {status}")


def destroy(handles: list[tuple[str, ctypes.c_void_p]]) -> None:
    """Free these objects, the newest first."""
    for kind, handle in reversed(handles):
        call(f"{kind}_destroy", handle)


class Matmul:
    """a @ b, bound to its operands. Calling it gives the result, in i32 for integers and else in f32."""

    def __init__(self, a: Csr | Array, b: Array) -> None:
        self.handles: list[tuple[str, ctypes.c_void_p]] = []
        weakref.finalize(self, destroy, self.handles)
        self.operands = (a, b, zeros(a.shape[0], b.shape[1], dtype=np.int32 if b.dtype == np.int8 else np.float32))
        self.engine = self.create("engine", "engine_create", CPU, ctypes.c_size_t(0))
        self.stream = self.create("stream", "stream_create", self.engine, IN_ORDER)
        (left, right, out), memories = zip(*map(self.bind, self.operands), strict=True)
        plan = self.create("primitive_desc", "matmul_primitive_desc_create", self.engine, left, right, None, out, None)
        self.primitive = self.create("primitive", "primitive_create", plan)
        self.arguments = (Argument * len(ROLES))(*map(Argument, ROLES, memories))

    def create(self, kind: str, function: str, *arguments: Any) -> ctypes.c_void_p:
        """An object that lasts as long as this one."""
        handle = ctypes.c_void_p()
        call(function, ctypes.byref(handle), *arguments)
        self.handles.append((kind, handle))
        return handle

    def bind(self, x: Csr | Array) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
        """The description of a matrix, and the memory object that views it."""
        arrays: tuple[Array, ...]
        rest: tuple[object, ...]
        if not isinstance(x, np.ndarray):
            form, arrays = "csr_encoding", (x.data, x.indices, x.indptr)
            rest = (ctypes.c_int64(x.nnz), TYPES[x.indices.dtype.name], TYPES[x.indptr.dtype.name])
        else:
            form, arrays, rest = "tag", (x,), (ROW_MAJOR,)
        shape, element = (ctypes.c_int64 * 2)(*x.shape), TYPES[x.dtype.name]
        description = self.create("memory_desc", f"memory_desc_create_with_{form}", 2, shape, element, *rest)
        pointers = (ctypes.c_void_p * len(arrays))(*by_address(*arrays))
        return description, self.create("memory", "memory_create_v2", description, self.engine, len(arrays), pointers)

    def __call__(self) -> Array:
        call("primitive_execute", self.primitive, self.stream, len(ROLES), self.arguments)
        call("stream_wait", self.stream)
        return self.operands[-1]
