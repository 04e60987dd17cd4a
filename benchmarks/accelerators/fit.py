"""Fits five constants of the IPU model to half of the published figures, which leaves the rest to test it."""

import math
import tomllib
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from .published import POINTS, Product
from .simulate import Simulator

MACHINE = Path(__file__).parents[2] / "accelerators" / "machines" / "bow.toml"

# For each constant: its lower bound, and the step by which it is changed to measure its effect.
CONSTANTS = {
    "vector_slowdown": (1.0, 0.1),
    "exchange_slowdown": (1.0, 0.3),
    "block_cycles": (0.0, 60.0),
    "rearrange_piece_cycles": (0.0, 8.0),
    "rearrange_byte_cycles": (0.0, 2.0),
}


def fit(sparsec: str) -> dict[str, float]:
    """Returns the values of the constants that minimise the errors against the published figures.

    Simulating is slow, so each run's time is taken as linear in the constants around their current values. A point's
    error is (log(simulated / published) / log(1 + tolerance))^4, so that the worst points count most.
    """
    current, base, points = tomllib.loads(MACHINE.read_text()), Simulator(sparsec), POINTS[::2]
    perturbed = [Simulator(sparsec, [f"{key}={current[key] + step}"]) for key, (_, step) in CONSTANTS.items()]

    def rate(product: Product, widths: tuple[int, ...], steps: np.ndarray) -> float:
        """The estimated TFLOP/s when each constant is changed by its number of `steps`."""
        best, width = base.best(product, widths)
        slopes = np.array([1 / simulator.tflops(product, width) - 1 / best for simulator in perturbed])
        return 1 / max(1 / best + float(slopes @ steps), 1e-9)

    def errors(steps: np.ndarray) -> list[float]:
        residuals = []
        for point in points:
            product, figure = point.product, rate(point.product, point.widths, steps)
            if point.is_relative:
                figure *= product.sparsity / rate(Product("dense", product.element), point.widths, steps)
            residuals.append((math.log(figure / point.figure) / math.log(1 + point.tolerance)) ** 2)
        return residuals

    lowest = [(least - current[key]) / step for key, (least, step) in CONSTANTS.items()]
    steps = least_squares(errors, np.full(len(lowest), 0.01), bounds=(lowest, np.inf)).x
    return {
        key: current[key] + step * float(step_count)
        for (key, (_, step)), step_count in zip(CONSTANTS.items(), steps, strict=True)
    }
