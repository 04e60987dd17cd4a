"""Dense `c + a @ b` in f16 through cuBLAS, which is called directly so that PyTorch is not needed."""

from contextlib import ExitStack
from ctypes import CDLL, byref, c_float, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from . import libraries
from .case import TOLERANCES, Array
from .command import RunError, compare
from .measure import fastest_ms

# From cublas_api.h and library_types.h.
OP_N, R_16F, COMPUTE_32F, GEMM_DEFAULT = 0, 2, 68, -1


def call(library: CDLL, function: str, *arguments: object) -> None:
    if status := getattr(library, function)(*arguments):
        raise RunError(f"{function} failed with status {status}")


def time_ms(a: Array, b: Array, c: Array, expected: Array, seconds: float) -> float:
    """Checks cuBLAS's result, and returns the time of its fastest call. Raises `OSError` if there is no cuBLAS."""
    cuda, cublas = libraries.load("cuda", [1]), libraries.load("cublas", [13, 12, 11])
    device, context, handle = c_int(), c_void_p(), c_void_p()
    call(cuda, "cuInit", 0)
    call(cuda, "cuDeviceGet", byref(device), 0)
    call(cuda, "cuDevicePrimaryCtxRetain", byref(context), device)
    call(cuda, "cuCtxSetCurrent", context)
    with ExitStack() as cleanup:

        def upload(array: Array) -> c_uint64:
            address, host = c_uint64(), np.ascontiguousarray(array, np.float16)
            call(cuda, "cuMemAllocAsync", byref(address), c_size_t(host.nbytes), None)
            cleanup.callback(cuda.cuMemFreeAsync, address, None)
            call(cuda, "cuMemcpyHtoD_v2", address, c_void_p(host.ctypes.data), c_size_t(host.nbytes))
            return address

        call(cublas, "cublasCreate_v2", byref(handle))
        cleanup.callback(cublas.cublasDestroy_v2, handle)
        (m, k), n, one = a.shape, b.shape[1], c_float(1)
        left, right, sums = upload(a), upload(b), upload(c)
        # cuBLAS is column-major, so the row-major a @ b is passed as b.T @ a.T.
        factors = (byref(one), right, R_16F, n, left, R_16F, k)
        arguments = (handle, OP_N, OP_N, n, m, k, *factors, byref(one), sums, R_16F, n, COMPUTE_32F, GEMM_DEFAULT)

        call(cublas, "cublasGemmEx", *arguments)
        actual = np.empty((m, n), np.float16)
        call(cuda, "cuMemcpyDtoH_v2", c_void_p(actual.ctypes.data), sums, c_size_t(actual.nbytes))
        # The tolerance is wider because cuBLAS may round partial sums to f16.
        compare(actual, expected, 8 * TOLERANCES["f16"])
        return fastest_ms(
            lambda: call(cublas, "cublasGemmEx", *arguments), lambda: call(cuda, "cuCtxSynchronize"), seconds
        )
