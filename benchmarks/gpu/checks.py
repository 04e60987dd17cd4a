"""Compares the GPU's results with the CPU's, and runs NVIDIA's sanitizer over some of the same kernels."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import generate
from .case import Case, Random
from .command import RunError, StagedCase, UnsupportedError, compare, stage

# Each family of random kernels: its name, its generator, and the targets that run it.
FAMILIES: list[tuple[str, Callable[[Random, int], Case], list[str]]] = [
    ("generated kernels", generate.any_kernel, ["cuda"]),
    ("library products", generate.library_product, ["cuda", "cusparse"]),
    ("2:4 products", generate.two_of_four_product, ["cuda"]),
]

# The tools of compute-sanitizer for each target. NVIDIA's reference warns of false reports of races in cuSPARSE.
SANITIZER_TOOLS = {"cuda": ["memcheck", "racecheck", "synccheck"], "cusparse": ["memcheck"]}


@dataclass(frozen=True)
class Checks:
    sparsec: str
    seed: int
    largest: int

    def run(self, cases: int, sanitized: int) -> bool:
        """Checks `cases` kernels of each family, and sanitizes the first `sanitized`. Returns whether none failed."""
        passed = self.check_families(cases, "agree with the CPU", compare_with_cpu)
        sanitizer = find_sanitizer()
        if sanitizer is None:
            print("compute-sanitizer was not found, and is left out")
            return passed

        def sanitize(staged: StagedCase, target: str) -> None:
            for tool in SANITIZER_TOOLS[target]:
                staged.call("run", f"--target={target}", wrapper=[sanitizer, "--tool", tool, "--error-exitcode", "1"])

        return self.check_families(sanitized, "pass compute-sanitizer", sanitize) and passed

    def check_families(self, count: int, claim: str, check: Callable[[StagedCase, str], None]) -> bool:
        """Runs `check` on `count` kernels of each family, and prints how many passed. Returns whether none failed."""
        failures = 0
        for family_index, (name, draw, targets) in enumerate(FAMILIES):
            for target in targets:
                passed, skip_reasons = 0, []
                for case_index in range(count):
                    case = draw(np.random.default_rng([self.seed, family_index, case_index]), self.largest)
                    try:
                        with stage(self.sparsec, case) as staged:
                            check(staged, target)
                        passed += 1
                    except UnsupportedError as error:
                        skip_reasons.append(str(error))
                    except RunError as error:
                        failures += 1
                        print(f"FAILED on {target}, number {case_index} of the {name}: {case}\n  {error}", flush=True)
                print(f"{passed} of {count} {name} on {target} {claim}", flush=True)
                for reason in sorted(set(skip_reasons)):
                    print(f"  {skip_reasons.count(reason)} skipped, with {reason}")
        return failures == 0


def compare_with_cpu(staged: StagedCase, target: str) -> None:
    compare(staged.run(target)[0], staged.run("cpu")[0], staged.case.tolerance)


def find_sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
