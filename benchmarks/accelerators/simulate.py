"""Runs the `sparsec` command on its simulators."""

import json
import subprocess
import time
from dataclasses import dataclass, field
from typing import Any

from .published import Point, Product


@dataclass
class Simulator:
    """Simulates products with these `--set` options, and remembers each rate so that nothing is simulated twice."""

    sparsec: str
    settings: list[str] = field(default_factory=list)
    longest_seconds: float = 0.0
    _rates: dict[tuple[Product, int], float] = field(default_factory=dict)

    def run(self, kernel: str, *arguments: str) -> dict[str, Any]:
        """Returns the report of `sparsec run --json` on the source text `kernel`."""
        start = time.perf_counter()
        command = [self.sparsec, "run", "-", "--json", *arguments]
        process = subprocess.run(command, input=kernel, capture_output=True, text=True, check=False)
        if process.returncode != 0:
            raise RuntimeError(f"{kernel}\n{process.stderr}")
        self.longest_seconds = max(self.longest_seconds, time.perf_counter() - start)
        report: dict[str, Any] = json.loads(process.stdout)
        return report

    def tflops(self, product: Product, width: int) -> float:
        if (product, width) not in self._rates:
            mode, element, block = product.mode, product.element, product.block
            layout = "" if mode == "dense" else "csr" if block == 1 else f"bsr<{block}, {block}>"
            weights = f"{'static' if mode == 'static' else ''} w: {element}[M, K] {layout}"
            kernel = f"kernel spmm({weights}, x: {element}[K, N]) -> (y: {element}[M, N]) {{ y = w @ x }}"
            # The published dynamic runs kept their partial sums in f32.
            settings = self.settings + ([] if mode == "dynamic" else [f"partials={element}"])
            sizes = f"--dim=M={product.side},K={product.side},N={width}"
            arguments = [
                f"w=random:{1 / product.sparsity}",
                "x=random",
                sizes,
                *(f"--set={setting}" for setting in settings),
            ]
            self._rates[product, width] = self.run(kernel, "--target=ipu", *arguments)["tflops"]
        return self._rates[product, width]

    def best(self, product: Product, widths: tuple[int, ...]) -> tuple[float, int]:
        """The highest TFLOP/s, and the width that gives it."""
        return max((self.tflops(product, width), width) for width in widths)

    def figure(self, point: Point) -> tuple[float, int]:
        """The simulated counterpart of `point.figure`, and the width that gives it."""
        rate, width = self.best(point.product, point.widths)
        if point.is_relative:
            rate *= point.product.sparsity / self.best(Product("dense", point.product.element), point.widths)[0]
        return rate, width
