"""Load the optional libraries, and move operands and results in and out of their types."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
import scipy.sparse as sp

import amd_aocl
import fbgemm
import intel_mkl
import libxsmm
import mlir
import onednn
from inputs import entry_rows, with_values
from model import Array, Csr, Peer, Run

NAMES = ("numpy", "scipy", "mkl", "aocl", "onednn", "libxsmm", "torch", "fbgemm", "jax", "graphblas", "mlir")


@functools.cache
def torch() -> Any:
    """The torch module."""
    return importlib.import_module("torch")


@functools.cache
def jax() -> Any:
    """The jax module, on the CPU."""
    module = importlib.import_module("jax")
    module.config.update("jax_platforms", "cpu")
    importlib.import_module("jax.experimental.sparse")
    return module


@functools.cache
def graphblas() -> Any:
    """The graphblas module, in blocking mode."""
    module = importlib.import_module("graphblas")
    module.init("suitesparse", blocking=True)
    return module


def load(names: list[str], threads: int) -> dict[str, str]:
    """Load these libraries; return the version of each one that is present."""
    mmread_backend: Any = importlib.import_module("scipy.io._fast_matrix_market")
    mmread_backend.PARALLELISM = threads
    loaders: dict[str, Callable[[], str]] = {
        "numpy": lambda: np.__version__,
        "scipy": lambda: scipy.__version__,
        "mkl": intel_mkl.version,
        "aocl": amd_aocl.version,
        "onednn": onednn.version,
        "libxsmm": libxsmm.version,
        "torch": lambda: torch().__version__,
        "fbgemm": fbgemm.version,
        "jax": lambda: jax().__version__,
        "graphblas": lambda: ".".join(map(str, graphblas().ss.about["library_version"])),
        "mlir": mlir.load,
    }
    versions = {}
    for name in names:
        try:
            versions[name] = loaders[name]()
        except (ImportError, OSError):
            continue
    return versions


def plain(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Peer:
    """A peer that needs no set-up."""
    return lambda: functools.partial(function, *arguments, **keywords)


def with_torch(function: Callable[..., Any], *operands: Any) -> Peer:
    """A peer that applies `function` to torch tensors, which share the operands' memory."""

    def convert(x: Any) -> Any:
        if not sp.issparse(x):
            return torch().from_numpy(x)
        make = torch().sparse_bsr_tensor if x.format == "bsr" else torch().sparse_csr_tensor
        return make(*map(torch().from_numpy, (x.indptr, x.indices, x.data)), size=x.shape)

    return lambda: functools.partial(function, *map(convert, operands))


def with_jax(function: Callable[..., Any], *operands: Any, layout: str = "BCOO") -> Peer:
    """A peer that applies jitted `function` to JAX arrays."""

    def set_up() -> Run:
        make = getattr(jax().experimental.sparse, layout).from_scipy_sparse
        arguments = [make(x) if sp.issparse(x) else jax().numpy.asarray(x) for x in operands]
        jitted = jax().jit(function)
        return lambda: jitted(*arguments).block_until_ready()

    return set_up


def with_graphblas(function: Callable[..., Any], *operands: Any) -> Peer:
    """A peer that evaluates the GraphBLAS expression `function` and finishes pending work, such as sorting."""

    def convert(x: Any) -> Any:
        if not sp.issparse(x):
            return graphblas().Vector.from_dense(x)
        out = graphblas().io.from_scipy_sparse(x)
        out.ss.config["sparsity_control"] = "sparse"
        return out

    def set_up() -> Run:
        arguments = list(map(convert, operands))
        return lambda: function(*arguments).new().wait()

    return set_up


def rounding(x: Any) -> float:
    """The relative error that the element type of a peer's result forces on it, if it is narrower than f32."""
    return 2.0**-8 if str(getattr(x, "dtype", "")) == "torch.bfloat16" else 0.0


def to_host(x: Any, reference: Array | Csr) -> Array | Csr:
    """Convert a peer's result to the reference's type. A peer may give a sparse result as its values, or as dense."""
    library = type(x).__module__.split(".")[0]
    if isinstance(x, intel_mkl.Matrix | amd_aocl.Matrix | mlir.SparseResult):
        return x.export()
    if library == "torch" and x.is_sparse_csr:
        return Csr((x.values().numpy(), x.col_indices().numpy(), x.crow_indices().numpy()), shape=tuple(x.shape))
    if library == "torch" and x.is_sparse:
        return Csr((x.values().numpy(), tuple(x.indices().numpy())), shape=tuple(x.shape))
    if library == "torch" and rounding(x):
        return x.float().numpy()
    if library == "graphblas" and x.ndim == 0:
        return np.asarray(x.get(0))
    if library == "graphblas":
        return x.to_dense(0) if x.ndim == 1 else Csr(x.to_csr()[::-1], shape=x.shape)
    if sp.issparse(x):
        return x
    x = np.asarray(x)
    if not isinstance(reference, np.ndarray):
        return with_values(reference, x if x.ndim == 1 else x[entry_rows(reference), reference.indices])
    return x
