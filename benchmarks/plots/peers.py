"""Draws the best peer's time over sparsec's for every case of `versus`, beside the case's goal."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plots import canvas


class ReportError(Exception):
    """The file is not the output of `versus --json`."""


@dataclass(frozen=True)
class Bar:
    """One case in one run. A case that failed has no ratio."""

    ratio: float | None
    goal: float
    misses_goal: bool


@dataclass(frozen=True)
class Run:
    """The results of one target at one thread count, by the name of the case."""

    title: str
    bars: dict[str, Bar]


def parse_run(report: dict[str, Any], target: str) -> Run:
    """Extract one target's results from a line of `versus --json`."""
    threads, mean = report["threads"], report["targets"][target]["geomean"]
    outcomes = ((case, case["targets"][target]) for case in report["cases"])
    bars = {case["name"]: Bar(outcome["ratio"], case["goal"], outcome["short"]) for case, outcome in outcomes}
    title = f"{target}, {threads} thread{'s' if threads > 1 else ''}: geomean {mean:.2f}"
    return Run(title + (f"\nwithout {', '.join(report['missing'])}" if report["missing"] else ""), bars)


def read(path: Path) -> list[Run]:
    """Every run in the file."""
    try:
        reports = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
        runs = [parse_run(report, target) for report in reports for target in report["targets"]]
    except (ValueError, KeyError, TypeError) as error:
        raise ReportError(f"{path} is not the output of `versus --json`: {error!r}") from None
    if not runs:
        raise ReportError(f"{path} holds no timings of sparsec")
    return runs


def draw_run(axes: canvas.Axes, run: Run, names: list[str]) -> None:
    """Draw a bar for each case, starting from a ratio of 1, and write the ratio in the margin."""
    rows = {names.index(name): bar for name, bar in run.bars.items()}
    for row, bar in rows.items():
        color = canvas.ORANGE if bar.misses_goal else canvas.BLUE
        if bar.ratio:
            axes.barh(row, bar.ratio - 1, left=1, height=0.7, color=color)
        text = f"{bar.ratio:.2f}" if bar.ratio else "failed"
        axes.text(1.01, row, text, color=color, va="center", size=8, transform=axes.get_yaxis_transform())
    for label, color in (("meets its goal", canvas.BLUE), ("short of it", canvas.ORANGE)):
        axes.plot([], [], "s", color=color, markersize=7, label=label)
    axes.plot([bar.goal for bar in rows.values()], list(rows), "k|", markersize=9, label="goal")
    axes.axvline(1, color="grey", linewidth=0.8, marker="")
    axes.set(title=run.title, xlabel="best peer's time over sparsec's")
    axes.grid(False, axis="y")
    axes.use_sticky_edges = False


def draw(path: Path) -> canvas.Figure:
    """Draw a panel for each target and thread count in the file."""
    runs = read(path)
    names = list(dict.fromkeys(name for run in runs for name in run.bars))
    figure, panels = canvas.panels("sparsec against the best peer", len(runs), height=1.4 + 0.15 * len(names))
    for axes, run in zip(panels, runs, strict=True):
        draw_run(axes, run, names)
    canvas.log_axis(panels[0].xaxis)
    panels[0].set_yticks(range(len(names)), names, size=8)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    canvas.legend(figure, columns=3)
    return figure
