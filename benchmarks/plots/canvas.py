# Lets mypy run where matplotlib is not installed.
# mypy: disable-error-code="import-not-found"
"""The colours, fonts and layout that all the pictures share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

__all__ = ["BLUE", "DENSE", "GREEN", "NUMPY", "ORANGE", "Axes", "Figure", "legend", "log_axis", "panels", "save"]

# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
# The line styles of the two dense baselines.
NUMPY: dict[str, Any] = {"label": "NumPy dense, f32", "color": "black", "linestyle": ":", "marker": ""}
DENSE: dict[str, Any] = {"label": "sparsec dense", "color": "grey", "marker": ""}

matplotlib.rcParams.update(
    {
        "font.size": 9,
        "axes.titlesize": 9,
        "figure.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
        "lines.marker": "o",
        "lines.markersize": 3,
        "lines.linewidth": 1.3,
        "svg.fonttype": "none",  # Store text as text, which takes far less space than outlines.
        "svg.hashsalt": "sparsec",  # Fixes the ids, so that the same data give the same file.
    }
)


def panels(title: str, count: int = 1, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """A figure with panels side by side, which share their axes."""
    figure = Figure(figsize=(max(7, 1 + 3 * count), height), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(1, count, sharex=True, sharey=True, squeeze=False)[0])


def log_axis(axis: Any, ticks: Sequence[float] = (), labels: Sequence[str] | None = None) -> None:
    """Make an axis logarithmic, with plain numbers at the powers of two unless ticks are given."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log", base=2)
    axis.set_major_formatter("{x:g}")
    if ticks:
        axis.set_ticks(ticks, labels)


def legend(figure: Figure, columns: int) -> None:
    """One legend for the figure, from its first panel."""
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def save(figure: Figure, path: Path) -> None:
    """Write the picture in the format of its extension."""
    figure.savefig(path, dpi=130, metadata={"Date": None})
