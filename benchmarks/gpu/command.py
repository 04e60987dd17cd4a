"""Runs a case through the `sparsec` command."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.sparse as sp

from . import libraries
from .case import Case, Operand

TIMEOUT_S = 300

# Matches sparsec's error when the GPU or cuSPARSE is too old for one kernel, but not when it is too old for all.
UNSUPPORTED = re.compile(r"(has compute capability|cuSPARSE has version) [\d.]+, but (?!sparsec )")


class RunError(Exception):
    """A run that failed, or whose result is wrong."""


class UnsupportedError(RunError):
    """A run that needs a newer GPU or a newer cuSPARSE."""


@dataclass(frozen=True)
class StagedCase:
    """A case whose operands are in files."""

    sparsec: str
    case: Case
    arguments: list[str]
    result: Path

    def call(self, *words: str, wrapper: Sequence[str] = ()) -> str:
        """Runs the subcommand `words[0]` on this case, inside the `wrapper` command if any. Returns its output."""
        command = [*wrapper, self.sparsec, words[0], *self.arguments, *words[1:]]
        try:
            process = subprocess.run(
                command, capture_output=True, text=True, timeout=TIMEOUT_S, env=libraries.environment(), check=False
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"it took over {TIMEOUT_S} s") from None
        if process.returncode:
            kind = UnsupportedError if UNSUPPORTED.search(process.stderr) else RunError
            raise kind(f"exit status {process.returncode}: {(process.stderr + process.stdout).strip()}")
        return process.stdout

    def run(self, target: str) -> Operand:
        self.call("run", f"--target={target}", "-o", f"out={self.result}")
        result = sp.csr_array(sp.load_npz(self.result)) if self.case.is_sparse else np.load(self.result)
        self.result.unlink()
        return result


@contextmanager
def stage(sparsec: str, case: Case) -> Iterator[StagedCase]:
    """Writes the kernel and its operands to a temporary folder, which lasts as long as the `with` block."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "k.sparse").write_text(case.source)
        sources = [f"{name}={write(folder / name, operand)}" for name, operand in case.operands.items()]
        result = folder / ("out.npz" if case.is_sparse else "out.npy")
        yield StagedCase(sparsec, case, [str(folder / "k.sparse"), *sources], result)


def write(stem: Path, operand: Operand) -> Path:
    if sp.issparse(operand):
        sp.save_npz(stem, operand, compressed=False)
        return stem.with_suffix(".npz")
    np.save(stem, operand)
    return stem.with_suffix(".npy")


def compare(actual: Any, expected: Any, tolerance: float) -> None:
    """Raises `RunError` unless the two results have the same shape and pattern, and values within `tolerance`."""
    if actual.shape != expected.shape:
        raise RunError(f"the shape is {actual.shape}, not {expected.shape}")
    if sp.issparse(expected):
        if not (np.array_equal(actual.indptr, expected.indptr) and np.array_equal(actual.indices, expected.indices)):
            raise RunError(f"the pattern differs: {actual.nnz} entries, where the CPU has {expected.nnz}")
        actual, expected = actual.data, expected.data
    wide = np.result_type(expected, np.float64)
    errors, largest = np.abs(actual.astype(wide) - expected), np.abs(expected.astype(wide)).max(initial=0)
    # Written so that NaN fails.
    if wrong := np.count_nonzero(~(errors <= tolerance * largest)):
        raise RunError(f"{wrong} of {errors.size} values differ, by up to {errors.max():.3g} in {largest:.3g}")
