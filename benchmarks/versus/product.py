"""Drive the sparsec command through files, as a user would."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from measure import check, measure
from model import Array, Coo3, Csr, Kernel, Operand, Problem, Timing

TIMEOUT_S = 60
# A tuned schedule or stored code would change what is timed.
WITHOUT_CACHE = os.environ | {"SPARSEC_CACHE": "none"}


def write_operand(stem: Path, operand: Operand) -> Path:
    """Write .npy, uncompressed CSR .npz, or .tns with MLIR's header; return the path."""
    if isinstance(operand, Coo3):
        path = stem.with_suffix(".tns")
        entries = zip(*((axis + 1).tolist() for axis in operand.coords), operand.data.tolist(), strict=True)
        with path.open("w") as file:
            file.write(f"# extended FROSTT format\n3 {len(operand.data)}\n{' '.join(map(str, operand.shape))}\n")
            file.writelines(f"{i} {j} {k} {value:.9g}\n" for i, j, k, value in entries)
    elif sp.issparse(operand):
        path = stem.with_suffix(".npz")
        sp.save_npz(path, operand, compressed=False)
    else:
        path = stem.with_suffix(".npy")
        np.save(path, operand)
    return path


def check_file(path: Path, reference: Array | Csr) -> None:
    """Check a written result and remove it, so that a later run that writes nothing cannot pass."""
    result = sp.load_npz(path).tocsr() if sp.issparse(reference) else np.load(path)
    path.unlink()
    check(result, reference)


@dataclass(frozen=True)
class Sparsec:
    """The executable, the targets to time, and the threads that each gets."""

    path: str
    targets: tuple[str, ...]
    threads: int

    def call(self, *arguments: str | Path) -> str:
        """Run a subcommand; return its standard output."""
        command = [self.path, *arguments]
        try:
            process = subprocess.run(
                command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False, env=WITHOUT_CACHE
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"sparsec {arguments[0]} took over {TIMEOUT_S} s") from None
        if process.returncode:
            raise RuntimeError(f"sparsec {arguments[0]} exited with {process.returncode}: {process.stderr}")
        return process.stdout

    def prepare(self, problem: Problem, folder: Path) -> Callable[[str], Timing]:
        """Write the problem's files; return a function that times one target once and checks its result."""
        result = folder / ("result.npz" if sp.issparse(problem.reference) else "result.npy")
        if isinstance(problem.job, Kernel):
            kernel, source = problem.job, folder / "k.sparse"
            source.write_text(kernel.text + "\n")
            operands = [f"{name}={write_operand(folder / name, x)}" for name, x in kernel.operands.items()]
            dims = [f"--dim={name}={size}" for name, size in kernel.dims.items()]
            arguments = [str(source), *operands, *dims, "-o", f"{kernel.result}={result}"]
            return partial(self.bench, arguments, result, problem.reference)
        matrix = problem.job
        return lambda _target: self.read(matrix, result, problem.reference)

    def bench(self, arguments: list[str], result: Path, reference: Array | Csr, target: str) -> Timing:
        """The times that `sparsec bench` reports."""
        output = self.call("bench", *arguments, "--threads", str(self.threads), "--target", target, "--json")
        check_file(result, reference)
        report = json.loads(output)
        timing = Timing(*(float(report[key]) for key in ("min_ms", "median_ms", "compile_ms", "prepare_ms")))
        if not timing.min_ms > 0:
            raise ValueError(f"min_ms is {timing.min_ms}")
        return timing

    def read(self, source: Path, result: Path, reference: Array | Csr) -> Timing:
        """The wall time of `sparsec info`. That prints only a summary, so the reader is checked through `convert`."""
        self.call("convert", source, result)
        check_file(result, reference)
        return measure(partial(self.call, "info", source), seconds=0.25, calls=3)
