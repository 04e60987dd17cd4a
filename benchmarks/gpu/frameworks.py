"""Passes the GPU arrays of PyTorch, CuPy and JAX to jitted functions, and compares the results with SciPy's."""

import importlib.util
import os
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import sparsec

from .case import Array, Random, dense, uneven_rows
from .command import compare

# Enough that a kernel is still running when the host goes on, so that a missing order between streams shows.
SIZE, ROUNDS = 3000, 5


class Framework(NamedTuple):
    # Each of these takes a SciPy matrix, and gives one of the library's kinds of sparse array on the GPU.
    layouts: list[Callable[[sp.csr_array], Any]]
    upload: Callable[[Array], Any]
    # Gives an array of the library, which must be on the GPU, as a dense NumPy array.
    download: Callable[[Any], Array]
    new_stream: Callable[[], AbstractContextManager[Any]]


def torch_framework() -> Framework:
    import torch

    def upload(array: Array) -> Any:
        return torch.from_numpy(array).cuda()

    def download(tensor: Any) -> Any:
        assert tensor.is_cuda
        return tensor.to_dense().cpu().numpy()

    def layout(name: Any, blocks: tuple[int, int] | None = None) -> Callable[[sp.csr_array], Any]:
        return lambda matrix: upload(matrix.toarray()).to_sparse(layout=name, blocksize=blocks)

    layouts = [*map(layout, (torch.sparse_csr, torch.sparse_csc, torch.sparse_coo)), layout(torch.sparse_bsr, (4, 4))]
    return Framework(layouts, upload, download, lambda: torch.cuda.stream(torch.cuda.Stream()))


def cupy_framework() -> Framework:
    import cupy
    from cupyx.scipy import sparse

    def download(array: Any) -> Any:
        return (array.toarray() if sparse.issparse(array) else array).get()

    layouts = [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix]
    return Framework(layouts, cupy.asarray, download, lambda: cupy.cuda.Stream(non_blocking=True))


def jax_framework() -> Framework:
    # JAX would otherwise take most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    from jax.experimental.sparse import BCOO, BCSR, todense

    def download(array: Any) -> Any:
        assert {device.platform for device in todense(array).devices()} == {"gpu"}
        return np.asarray(todense(array))

    return Framework([BCSR.from_scipy_sparse, BCOO.from_scipy_sparse], jax.numpy.asarray, download, nullcontext)


def check(framework: Framework, random: Random) -> None:
    product, double = sparsec.jit(lambda a, x: a @ x), sparsec.jit(lambda a: a * 2)
    matrix, start = uneven_rows(random, "f32", SIZE, SIZE) / 32, dense(random, "f32", SIZE, 64)
    expected = start
    for _ in range(ROUNDS):
        expected = matrix @ (expected + 1)
    for layout in framework.layouts:
        with framework.new_stream():
            a = layout(matrix)
            for operand in (a, sparsec.asarray(a)):
                # The library's own additions alternate with the kernels, and nothing waits in between.
                x = framework.upload(start)
                for _ in range(ROUNDS):
                    x = product(operand, x + 1)
                compare(framework.download(x), expected, 1e-4)
            doubled = double(a)
            assert type(doubled) is type(a)
            compare(framework.download(doubled), 2 * matrix.toarray(), 0)


def run(seed: int) -> bool:
    """Checks each library that is installed. Returns whether none failed."""
    passed = True
    for name, load in {"torch": torch_framework, "cupy": cupy_framework, "jax": jax_framework}.items():
        if importlib.util.find_spec(name) is None:
            print(f"{name} was not found, and is left out")
            continue
        try:
            check(load(), np.random.default_rng(seed))
            print(f"the arrays of {name} go in and out", flush=True)
        except Exception:  # noqa: BLE001
            passed = False
            print(f"FAILED with {name}: {traceback.format_exc()}", flush=True)
    return passed
