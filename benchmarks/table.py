"""Print one Markdown table from the lines of `versus --json`, with columns for each thread count."""

import json
import sys
from typing import Any


def cells(case: dict[str, Any]) -> list[str]:
    """The best peer, the time of the first target, and its ratio, in bold if that is short of the goal."""
    target = next(iter(case["targets"].values()))
    if not target["timing"]:
        return ["-", "-", "failed"]
    ratio = f"{target['ratio']:.2f}"
    return [
        case["best_peer"].split("/")[0],
        f"{target['timing']['min_ms']:.3g}",
        f"**{ratio}**" if target["short"] else ratio,
    ]


def table(runs: list[dict[str, Any]]) -> list[list[str]]:
    """The rows, from the header to the geometric mean."""
    header, mean = ["Case", "Goal"], ["Geometric mean", ""]
    for run in runs:
        header += [f"Best peer, {run['threads']} thread{'s' * (run['threads'] > 1)}", "Our ms", "Ratio"]
        mean += ["", "", f"{next(iter(run['targets'].values()))['geomean']:.2f}"]
    rows = [
        [f"`{cases[0]['name']}`", f"{cases[0]['goal']:g}", *(cell for case in cases for cell in cells(case))]
        for cases in zip(*(run["cases"] for run in runs), strict=True)
    ]
    return [header, ["---", "--:", *["---", "--:", "--:"] * len(runs)], *rows, mean]


if __name__ == "__main__":
    for row in table([json.loads(line) for line in sys.stdin]):
        print(f"| {' | '.join(row)} |")
