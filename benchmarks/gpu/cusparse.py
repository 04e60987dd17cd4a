"""Calls cuSPARSE directly, on PyTorch's tensors, as favourably as its reference allows.

Each function returns one `Contestant` for each algorithm that takes the operands. Descriptors, workspaces, results and
the optional preprocessing are made ahead, so a timed call only computes. SpGEMM cannot do that, because its
workspaces and its result are sized by the call itself.
"""

from collections.abc import Callable, Iterator
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import torch

from . import libraries
from .command import RunError
from .measure import Contestant

# From cusparse.h and library_types.h.
PLAIN, TRANSPOSED, INDEX_32, ROW_MAJOR, R_32F = 0, 1, 2, 2, 0
VALUE_TYPES = {torch.float32: R_32F, torch.float16: 2, torch.bfloat16: 14}
SPMV_ALGORITHMS = {"CSR_ALG1": 2, "CSR_ALG2": 3}
SPMM_ALGORITHMS = {"CSR_ALG1": 4, "CSR_ALG2": 6, "CSR_ALG3": 12}
BLOCKED_ELL_ALG1, BSR_ALG1 = 13, 14
SPGEMM_ALGORITHMS = {"ALG1": 3, "ALG2": 4, "ALG3": 5}
# The share of the products that SpGEMM's ALG3 holds at once, as in NVIDIA's sample.
CHUNK_FRACTION = 0.2

ONE, ZERO = byref(c_float(1)), byref(c_float(0))


@cache
def library() -> Any:
    return libraries.load("cusparse", [12])


def call(function: str, *arguments: Any) -> None:
    words = [c_void_p(word.data_ptr()) if isinstance(word, torch.Tensor) else word for word in arguments]
    if status := getattr(library(), f"cusparse{function}")(*words):
        raise RunError(f"cusparse{function} failed with status {status}")


def create(what: str, sizes: tuple[int, ...] = (), *arguments: Any) -> c_void_p:
    made = c_void_p()
    call(what, byref(made), *map(c_int64, sizes), *arguments)
    return made


@cache
def handle() -> c_void_p:
    return create("Create")


def workspace(size: c_size_t) -> Any:
    return torch.empty(max(size.value, 1), dtype=torch.uint8, device="cuda")


def describe(x: Any) -> c_void_p:
    """The descriptor of a dense vector or matrix, or of a CSR or BSR matrix with 32-bit indices."""
    element = VALUE_TYPES[x.dtype]
    if x.layout == torch.strided:
        if x.ndim == 1:
            return create("CreateDnVec", x.shape, x, element)
        return create("CreateDnMat", (*x.shape, x.shape[1]), x, element, ROW_MAJOR)
    arrays = (x.crow_indices(), x.col_indices(), x.values(), INDEX_32, INDEX_32, 0, element)
    if x.layout == torch.sparse_csr:
        return create("CreateCsr", (*x.shape, len(x.values())), *arrays)
    count, height, width = x.values().shape
    return create("CreateBsr", (x.shape[0] // height, x.shape[1] // width, count, height, width), *arrays, ROW_MAJOR)


def prepared(routine: str, name: str, tensors: list[Any], *arguments: Any) -> Iterator[Contestant]:
    """Yields the call of `routine` with these `arguments`, unless the library refuses them.

    The call keeps `tensors` alive, since descriptors only borrow them. The first is its result.
    """
    size = c_size_t()
    try:
        call(f"{routine}_bufferSize", handle(), *arguments, byref(size))
        scratch = workspace(size)
        call(f"{routine}_preprocess", handle(), *arguments, scratch)
        call(routine, handle(), *arguments, scratch)
    except RunError:
        return

    def run() -> Any:
        call(routine, handle(), *arguments, scratch)
        return tensors[0]

    yield Contestant(f"cuSPARSE {name}", run)


def multiply(s: Any, x: Any) -> Iterator[Contestant]:
    """`s @ x`, for a dense vector or matrix `x`."""
    y = torch.empty(s.shape[0], *x.shape[1:], dtype=x.dtype, device="cuda")
    operands = (ONE, describe(s), describe(x), ZERO, describe(y), R_32F)
    if x.ndim == 1:
        for name, algorithm in SPMV_ALGORITHMS.items():
            yield from prepared("SpMV", name, [y, s, x], PLAIN, *operands, algorithm)
        return
    for name, algorithm in (SPMM_ALGORITHMS if s.layout == torch.sparse_csr else {"BSR_ALG1": BSR_ALG1}).items():
        yield from prepared("SpMM", name, [y, s, x], PLAIN, PLAIN, *operands, algorithm)
    if s.layout == torch.sparse_bsr:
        yield from multiply_blocked_ell(s, x, y)


def multiply_blocked_ell(s: Any, x: Any, y: Any) -> Iterator[Contestant]:
    """`y = s @ x`, with the BSR matrix `s` padded to blocked ELL, the format that has cuSPARSE's tensor-core code."""
    side, lengths = s.values().shape[1], s.crow_indices().diff()
    is_stored = torch.arange(int(lengths.max()), device="cuda") < lengths[:, None]
    columns = torch.full(is_stored.shape, -1, dtype=torch.int32, device="cuda")
    blocks = torch.zeros(*is_stored.shape, side, side, dtype=s.dtype, device="cuda")
    columns[is_stored], blocks[is_stored] = s.col_indices(), s.values()
    values, sizes = blocks.transpose(1, 2).contiguous(), (*s.shape, side, side * is_stored.shape[1])
    ell = create("CreateBlockedEll", sizes, columns, values, INDEX_32, 0, VALUE_TYPES[s.dtype])
    operands = (ONE, ell, describe(x), ZERO, describe(y), R_32F)
    yield from prepared("SpMM", "BLOCKED_ELL_ALG1", [y, columns, values, x], PLAIN, PLAIN, *operands, BLOCKED_ELL_ALG1)


def sample(s: Any, a: Any, b: Any) -> Iterator[Contestant]:
    """`a @ b.T` at the entries of `s`, whose values are not read."""
    y = s.clone()
    operands = (ONE, describe(a), describe(b), ZERO, describe(y), R_32F)
    yield from prepared("SDDMM", "SDDMM", [y, a, b], PLAIN, TRANSPOSED, *operands, 0)


def multiply_sparse(a: Any, b: Any) -> Iterator[Contestant]:
    """`a @ b`, for two CSR matrices."""
    for name, algorithm in SPGEMM_ALGORITHMS.items():
        run = spgemm(a, b, name, algorithm)
        try:
            run()
        except (RunError, torch.OutOfMemoryError):
            continue
        yield Contestant(f"cuSPARSE {name}", run)


def spgemm(a: Any, b: Any, name: str, algorithm: int) -> Callable[[], Any]:
    shape, factors = (a.shape[0], b.shape[1]), (describe(a), describe(b))

    def run() -> Any:
        positions = torch.empty(shape[0] + 1, dtype=torch.int32, device="cuda")
        result = create("CreateCsr", (*shape, 0), positions, None, None, INDEX_32, INDEX_32, 0, R_32F)
        state, sizes = create("SpGEMM_createDescr"), [c_size_t() for _ in range(3)]
        common = (handle(), PLAIN, PLAIN, ONE, *factors, ZERO, result, R_32F, algorithm, state)
        call("SpGEMM_workEstimation", *common, byref(sizes[0]), None)
        first = workspace(sizes[0])
        call("SpGEMM_workEstimation", *common, byref(sizes[0]), first)
        if name == "ALG1":
            call("SpGEMM_compute", *common, byref(sizes[1]), None)
        else:
            estimate = ("SpGEMM_estimateMemory", *common, c_float(CHUNK_FRACTION), byref(sizes[2]))
            call(*estimate, None, None)
            call(*estimate, workspace(sizes[2]), byref(sizes[1]))
        second, (rows, columns, count) = workspace(sizes[1]), (c_int64() for _ in range(3))
        call("SpGEMM_compute", *common, byref(sizes[1]), second)
        call("SpMatGetSize", result, byref(rows), byref(columns), byref(count))
        arrays = [torch.empty(count.value, dtype=dtype, device="cuda") for dtype in (torch.int32, torch.float32)]
        call("CsrSetPointers", result, positions, *arrays)
        call("SpGEMM_copy", *common)
        call("SpGEMM_destroyDescr", state)
        call("DestroySpMat", result)
        return torch.sparse_csr_tensor(positions, *arrays, shape, check_invariants=False)

    return run
