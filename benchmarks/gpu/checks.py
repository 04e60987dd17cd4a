"""Compares the GPU's results with the CPU's, and runs NVIDIA's sanitizer over some of the same kernels."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from . import generate
from .case import Case, Random
from .command import RunError, StagedCase, UnsupportedError, compare, stage

# Each family of random kernels: its name, its generator, and the targets that run it.
FAMILIES: list[tuple[str, Callable[[Random, int], Case], list[str]]] = [
    ("generated kernels", generate.any_kernel, ["cuda"]),
    ("library products", generate.library_product, ["cuda", "cusparse"]),
    ("tensor-core products", generate.tensor_core_product, ["cuda"]),
    ("kernels on skewed graphs", generate.skewed_kernel, ["cuda"]),
]

# The tools of compute-sanitizer for each target. NVIDIA's reference warns of false reports of races in cuSPARSE.
SANITIZER_TOOLS = {"cuda": ["memcheck", "racecheck", "synccheck"], "cusparse": ["memcheck"]}

# Most of a check's time goes into starting the driver, so several run at once. Each holds a context on the GPU.
MAX_PROCESSES = 12


@dataclass(frozen=True)
class Checks:
    sparsec: str
    seed: int
    largest: int

    def run(self, cases: int, sanitized: int) -> bool:
        """Checks `cases` kernels of each family, and sanitizes the first `sanitized`. Returns whether none failed."""
        # An unusable GPU raises one error here, instead of failing every case.
        with stage(
            self.sparsec, Case("kernel k(x: f32[N]) -> (out: f32[N]) { out = -x }", {"x": np.ones(8)}, 0)
        ) as tiny:
            tiny.run("cuda")
        passed = self.check_families(cases, "agree with the CPU", compare_with_cpu)
        sanitizer = find_sanitizer()
        if sanitizer is None or not sanitized:
            print("compute-sanitizer is left out" if sanitizer else "compute-sanitizer was not found, and is left out")
            return passed

        def sanitize(staged: StagedCase, target: str) -> None:
            for tool in SANITIZER_TOOLS[target]:
                staged.call("run", f"--target={target}", wrapper=[sanitizer, "--tool", tool, "--error-exitcode", "1"])

        return self.check_families(sanitized, "pass compute-sanitizer", sanitize) and passed

    def check_families(self, count: int, claim: str, check: Callable[[StagedCase, str], None]) -> bool:
        """Runs `check` on `count` kernels of each family, and prints how many passed. Returns whether none failed."""

        def attempt(family_index: int, target: str, case_index: int) -> RunError | None:
            name, draw, _ = FAMILIES[family_index]
            case = draw(np.random.default_rng([self.seed, family_index, case_index]), self.largest)
            try:
                with stage(self.sparsec, case) as staged:
                    check(staged, target)
            except RunError as error:
                if not isinstance(error, UnsupportedError):
                    print(f"FAILED on {target}, number {case_index} of the {name}: {case}\n  {error}", flush=True)
                return error
            return None

        failures = 0
        for family_index, (name, _, targets) in enumerate(FAMILIES):
            for target in targets:
                with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_PROCESSES)) as pool:
                    errors = list(pool.map(partial(attempt, family_index, target), range(count)))
                passed = errors.count(None)
                skip_reasons = [str(error) for error in errors if isinstance(error, UnsupportedError)]
                failures += count - passed - len(skip_reasons)
                print(f"{passed} of {count} {name} on {target} {claim}", flush=True)
                for reason in sorted(set(skip_reasons)):
                    print(f"  {skip_reasons.count(reason)} skipped, with {reason}")
        return failures == 0


def compare_with_cpu(staged: StagedCase, target: str) -> None:
    compare(staged.run(target), staged.run("cpu"), staged.case.tolerance)


def find_sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
