"""Compares the cycles of `--machine reference` with the runs of STONNE that a folder's `cycles.csv` lists."""

import csv
import statistics
from collections import defaultdict
from pathlib import Path

from .simulate import print_row, simulate

# The problems that the model was calibrated on. The others are predictions.
CALIBRATED = ("c02", "c03", "c05", "c06", "c13", "c15", "c17", "c24")
# The columns of `cycles.csv` that are passed on as `--set` options.
SETTING_KEYS = ("dataflow", "multipliers", "dn_bw", "rn_bw", "mem_latency")
# Relative errors in cycles.
MEDIAN_GOAL, WORST_GOAL = 0.05, 0.15


def compare(sparsec: str, folder: Path) -> bool:
    """Prints the errors. Returns whether they meet the goals."""
    errors: dict[tuple[str, str], list[float]] = defaultdict(list)
    for run in csv.DictReader((folder / "cycles.csv").read_text().splitlines()):
        factors = [f"{name}={folder / run['case'] / name.upper()}.mtx" for name in "ab"]
        report = simulate(
            sparsec, *factors, "--machine=reference", *(f"--set={key}={run[key]}" for key in SETTING_KEYS)
        )
        role = "calibrated" if run["case"].startswith(CALIBRATED) else "predicted"
        errors[run["dataflow"], role].append(abs(report["cycles"] / int(run["cycles"]) - 1))
    print_row("Dataflow", "Problems", "Runs", "Exact", "Median error", "Worst error")
    print_row("---", "---", *["--:"] * 4)
    for (dataflow, role), group in sorted(errors.items()):
        print_row(dataflow, role, len(group), group.count(0), f"{statistics.median(group):.1%}", f"{max(group):.1%}")
    return all(statistics.median(group) <= MEDIAN_GOAL and max(group) <= WORST_GOAL for group in errors.values())
