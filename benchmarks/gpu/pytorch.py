"""The workloads in PyTorch, where that is installed with CUDA."""

import importlib
import warnings
from collections.abc import Callable
from typing import Any

import scipy.sparse as sp

from .case import Case
from .command import compare
from .measure import fastest_ms

# A workload in PyTorch. Its arguments are the `torch` module, and then the operands by name.
Function = Callable[..., Any]


def load() -> Any | None:
    """The `torch` module, or `None` if it is not installed or cannot use a GPU."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
    return torch if torch.cuda.is_available() else None


def sddmm(torch: Any, s: Any, a: Any, b: Any) -> Any:
    return torch.sparse.sampled_addmm(s, a, b.T, beta=0)


def spmm(_torch: Any, s: Any, c: Any) -> Any:
    return s @ c


def chain(torch: Any, s: Any, a: Any, b: Any, c: Any) -> Any:
    scores = sddmm(torch, s, a, b)
    scores.values().mul_(s.values())
    return scores @ c


def dense_product(torch: Any, a: Any, b: Any, c: Any) -> Any:
    return torch.addmm(c, a, b)


def time_ms(torch: Any, function: Function, case: Case, expected: Any, seconds: float) -> float:
    """Checks PyTorch's result against `expected`, and returns the time of its fastest call."""

    def upload(operand: Any) -> Any:
        if not sp.issparse(operand):
            return torch.from_numpy(operand).cuda()
        arrays = map(upload, (operand.indptr, operand.indices, operand.data))
        return torch.sparse_csr_tensor(*arrays, operand.shape)

    operands = {name: upload(operand) for name, operand in case.operands.items()}
    actual = function(torch, **operands)
    actual, expected = (actual.values(), expected.data) if case.is_sparse else (actual, expected)
    # The tolerance is wider because PyTorch may round partial sums to the operands' type.
    compare(actual.cpu().numpy(), expected, 8 * case.tolerance)
    return fastest_ms(lambda: function(torch, **operands), torch.cuda.synchronize, seconds)
