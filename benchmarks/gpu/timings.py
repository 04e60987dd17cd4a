"""Times each workload in sparsec and in the libraries, checks the results, and says whether the goal is met."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import cublas, pytorch
from .case import Case
from .command import RunError, compare, stage
from .workloads import Workload, workloads


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


@dataclass(frozen=True)
class Timings:
    sparsec: str
    seconds: float

    def run(self, seed: int, shrink: int) -> bool:
        """Prints the table of timings. Returns whether every goal is met."""
        torch, notes = pytorch.load(), list[str]()
        if torch is None:
            notes.append("PyTorch with CUDA was not found, and is left out")
        print_row("Workload", "`cuda` ms", "Library", "Its ms", "PyTorch ms", "Ratio", "Goal", "Met")
        print_row("---", "--:", "---", "--:", "--:", "--:", "--:", "---")
        met = [
            self.time_workload(workload, torch, notes) for workload in workloads(np.random.default_rng(seed), shrink)
        ]
        print("", *notes, f"{sum(met)} of {len(met)} goals are met", sep="\n")
        return all(met)

    def time_workload(self, workload: Workload, torch: Any | None, notes: list[str]) -> bool:
        """Prints one workload's row, and adds any failures to `notes`. Returns whether its goal is met."""

        def attempt(name: str, measure: Callable[[], float]) -> float | None:
            try:
                return measure()
            # PyTorch raises `RuntimeError`.
            except (RunError, OSError, RuntimeError) as error:
                notes.append(f"{workload.name}: no time for {name}: {error}")
                return None

        case, calls = workload.case, workload.cusparse_calls
        expected = self.cpu_result(case)
        ours = attempt("cuda", lambda: self.time_ms(case, "cuda", expected))
        if calls:
            name = "cuSPARSE" if len(calls) == 1 else f"cuSPARSE, {len(calls)} calls"
            theirs = attempt(name, lambda: sum(self.time_ms(call, "cusparse", self.cpu_result(call)) for call in calls))
        else:
            name, (a, b, c) = "dense cuBLAS", case.operands.values()
            theirs = attempt(name, lambda: cublas.time_ms(a, b, c, expected, self.seconds))
        pytorch_ms = None
        if torch is not None:
            function = workload.pytorch_function
            pytorch_ms = attempt("PyTorch", lambda: pytorch.time_ms(torch, function, case, expected, self.seconds))

        # PyTorch calls the same libraries, so the ratio uses the faster of the direct call and PyTorch's.
        best = min((time for time in (theirs, pytorch_ms) if time is not None), default=None)
        ratio = best / ours if best is not None and ours is not None else None
        verdict = "not measured" if ratio is None else "yes" if ratio >= workload.goal else "**no**"
        cells = ["-" if figure is None else f"{figure:.3g}" for figure in (ours, theirs, pytorch_ms, ratio)]
        print_row(workload.name, cells[0], name, *cells[1:], f"{workload.goal:g}", verdict)
        return verdict == "yes"

    def cpu_result(self, case: Case) -> Any:
        with stage(self.sparsec, case) as staged:
            return staged.run("cpu")[0]

    def time_ms(self, case: Case, target: str, expected: Any) -> float:
        with stage(self.sparsec, case) as staged:
            actual, timings = staged.run(target, self.seconds)
        compare(actual, expected, case.tolerance)
        return float(timings["min_ms"])
