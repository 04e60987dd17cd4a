"""Summarise the output of `versus --json` as the Markdown table in docs/performance.md.

    python3 benchmarks/table.py < versus.json

Single ratios are noisy, so the table has one row for each family of cases, and rounds to two digits. It describes the
first target of the run. `versus --markdown` prints every case instead.
"""

import json
import statistics
import sys
from collections import Counter
from typing import Any

Case = dict[str, Any]
Run = dict[str, Any]  # One line of the input: every case at one thread count.

# The label of each family of `versus/cases.py`.
FAMILIES = {
    "spmv": "SpMV",
    "spmm": "SpMM",
    "pruned": "Pruned layers: elements, blocks and 2:4",
    "sddmm": "SDDMM",
    "spgemm": "SpGEMM",
    "triangles": "Counting triangles",
    "gather": "Gathers and embedding bags",
    "elementwise": "Sum, product, transpose and softmax",
    "fused": "SDDMM into SpMM, and MTTKRP",
    "files": "Reading a Matrix Market file",
}


def two_digits(ratio: float) -> str:
    """Rounds to two significant digits, as in 0.98, 1.0 and 14."""
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:.0f}" if rounded >= 10 else f"{rounded:#.2g}"


def summarise(ratios: list[float | None]) -> str:
    """The geometric mean and the range. `None` is a failed case, and then the cell only counts the failures."""
    measured = [ratio for ratio in ratios if ratio is not None]
    if len(measured) < len(ratios):
        return f"{len(ratios) - len(measured)} failed"
    if not measured:
        return "-"
    mean, lowest, highest = map(two_digits, (statistics.geometric_mean(measured), min(measured), max(measured)))
    return mean if lowest == highest else f"{mean} ({lowest} to {highest})"


def first_target(case: Case) -> dict[str, Any]:
    """The results of the target that came first on the command line."""
    return next(iter(case["targets"].values()))


def usual_best_peer(cases: list[Case]) -> str:
    """The library that is the best peer in most of these cases, or all that tie for that."""
    wins = Counter(case["best_peer"].split("/")[0] for case in cases if case["best_peer"])
    return ", ".join(sorted(library for library, count in wins.items() if count == max(wins.values()))) or "-"


def cranelift_ratios(cases: list[Case]) -> list[float | None]:
    """SciPy's best time over Cranelift's, in each case that SciPy ran. `None` means that Cranelift failed.

    This is the speed-up for a user who has neither LLVM nor any library but SciPy.
    """
    ratios = []
    for case in cases:
        timing = case["targets"]["cranelift"]["timing"]
        if scipy_times := [peer["min_ms"] for name, peer in case["peers"].items() if name.startswith("scipy/")]:
            ratios.append(min(scipy_times) / timing["min_ms"] if timing else None)
    return ratios


def row(label: str, cases_by_run: list[list[Case]], *, has_cranelift: bool) -> list[str]:
    """The cells for one group of cases. The best peer and the Cranelift column come from the first run."""
    first_run = cases_by_run[0]
    cells = [label, str(len(first_run)), usual_best_peer(first_run)]
    cells += [summarise([first_target(case)["ratio"] for case in cases]) for cases in cases_by_run]
    cells.append(", ".join(str(sum(first_target(case)["short"] for case in cases)) for cases in cases_by_run))
    return [*cells, summarise(cranelift_ratios(first_run))] if has_cranelift else cells


def table(runs: list[Run]) -> list[list[str]]:
    """The header, a row for each family, and a last row for all the cases."""
    has_cranelift = "cranelift" in runs[0]["targets"]
    thread_columns = [f"Ratio, {run['threads']} thread{'s' * (run['threads'] > 1)}" for run in runs]
    header = ["Family", "Cases", "Usual best peer", *thread_columns, "Below goal"]
    if has_cranelift:
        header.append("Cranelift against SciPy")
    rows = [header, ["---", "--:", *["---"] * (len(header) - 2)]]
    for family in dict.fromkeys(case["family"] for case in runs[0]["cases"]):
        members = [[case for case in run["cases"] if case["family"] == family] for run in runs]
        rows.append(row(FAMILIES[family], members, has_cranelift=has_cranelift))
    return [*rows, row("All", [run["cases"] for run in runs], has_cranelift=has_cranelift)]


if __name__ == "__main__":
    for cells in table([json.loads(line) for line in sys.stdin]):
        print(f"| {' | '.join(cells)} |")
