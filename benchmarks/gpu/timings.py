"""Times each workload in sparsec and in the libraries, compares their results, and says which goals are met."""

import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import sparsec

from .command import RunError
from .measure import fastest, median_ms
from .workloads import Workload, workloads

# For each family, the lowest acceptable geometric mean of the library's time over sparsec's.
GOALS = {"SpMV": 1, "SpMM": 1.5, "SDDMM": 1.5, "Chain": 2, "Attention": 2, "SpGEMM": 1, "2:4": 1}

# The error allowed, relative to the largest value. Both sides round, and the libraries' long sums lose more.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3}


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def prepare(workload: Workload) -> Callable[[], Any]:
    """The call of sparsec's kernel. Its sparse operands are validated ahead, since the libraries never do that."""
    operands = [
        sparsec.asarray(operand, workload.format) if place == 0 or operand.layout != torch.strided else operand
        for place, operand in enumerate(workload.operands)
    ]
    return partial(sparsec.compile(workload.source), *operands)


def compare(actual: Any, expected: Any) -> None:
    actual = actual.to_torch() if isinstance(actual, sparsec.Tensor) else actual
    if expected.layout != torch.strided:
        for indices in (torch.Tensor.crow_indices, torch.Tensor.col_indices):
            if not torch.equal(indices(actual).long(), indices(expected).long()):
                raise RunError("the pattern differs from the library's")
        actual, expected = actual.values(), expected.values()
    error, largest = ((actual.float() - expected).abs().max(), expected.abs().max())
    if not error <= TOLERANCES[expected.dtype] * largest:
        raise RunError(f"a value differs from the library's by {error:.3g} in {largest:.3g}")


def time_workload(workload: Workload, seconds: float) -> float:
    """Prints one workload's row, and returns the library's time over sparsec's."""
    (rival, theirs), call = fastest(workload.rivals(*workload.operands), seconds), prepare(workload)
    compare(call(), rival.run())
    ours = median_ms(call, seconds)
    print_row(workload.family, workload.name, f"{ours:.3g}", rival.name, f"{theirs:.3g}", f"{theirs / ours:.2f}")
    return theirs / ours


def run(seed: int, files: Sequence[Path], seconds: float) -> bool:
    """Prints the tables of timings. Returns whether every result is right and every goal is met."""
    warnings.filterwarnings("ignore", "Sparse .* tensor support is in beta")
    torch.manual_seed(seed)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print_row("Family", "Operands", "sparsec ms", "Library", "Its ms", "Ratio")
    print_row("---", "---", "--:", "---", "--:", "--:")
    ratios, passed = defaultdict[str, list[float]](list), True
    for workload in workloads(np.random.default_rng(seed), files):
        try:
            ratios[workload.family].append(time_workload(workload, seconds))
        except RunError as error:
            passed = False
            print_row(workload.family, workload.name, f"FAILED: {error}")
    print()
    print_row("Family", "Worst", "Geometric mean", "Best", "Goal")
    print_row("---", "--:", "--:", "--:", "--:")
    for family, values in ratios.items():
        mean = statistics.geometric_mean(values)
        passed &= mean >= GOALS.get(family, 0)
        print_row(family, *(f"{ratio:.2f}" for ratio in (min(values), mean, max(values))), GOALS.get(family, ""))
    return passed
