"""Fits the IPU's five constants to every other published figure."""

import math
import tomllib
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from .published import POINTS, Product
from .simulate import Simulator

MACHINE = Path(__file__).parents[2] / "accelerators" / "machines" / "bow.toml"

# The least that each may be, and a step that shows its effect.
CONSTANTS = {
    "vector_slowdown": (1.0, 0.1),
    "exchange_slowdown": (1.0, 0.3),
    "block_cycles": (0.0, 60.0),
    "rearrange_piece_cycles": (0.0, 8.0),
    "rearrange_byte_cycles": (0.0, 2.0),
}


def fit(sparsec: str) -> dict[str, float]:
    """Takes each run's time as linear in the constants, around their present values, and minimises the errors.

    An error is a logarithm, over that of the point's tolerance, to the fourth power: the worst ones count most.
    """
    present, base, points = tomllib.loads(MACHINE.read_text()), Simulator(sparsec), POINTS[::2]
    moved = [Simulator(sparsec, [f"{key}={present[key] + step}"]) for key, (_, step) in CONSTANTS.items()]

    def rate(product: Product, widths: tuple[int, ...], steps: np.ndarray) -> float:
        best, width = base.best(product, widths)
        slopes = np.array([1 / own.tflops(product, width) - 1 / best for own in moved])
        return 1 / max(1 / best + float(slopes @ steps), 1e-9)

    def errors(steps: np.ndarray) -> list[float]:
        found = []
        for point in points:
            product, figure = point.product, rate(point.product, point.widths, steps)
            if point.is_relative:
                figure *= product.sparsity / rate(Product("dense", product.element), point.widths, steps)
            found.append((math.log(figure / point.figure) / math.log(1 + point.tolerance)) ** 2)
        return found

    lowest = [(least - present[key]) / step for key, (least, step) in CONSTANTS.items()]
    steps = least_squares(errors, np.full(len(lowest), 0.01), bounds=(lowest, np.inf)).x
    return {
        key: present[key] + step * float(own) for (key, (_, step)), own in zip(CONSTANTS.items(), steps, strict=True)
    }
