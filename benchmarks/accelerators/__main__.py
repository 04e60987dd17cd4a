"""Print the simulators' figures beside the published ones, as Markdown tables.

    python -m benchmarks.accelerators --sparsec target/release/sparsec          all of them
    python -m benchmarks.accelerators --sparsec target/release/sparsec --fit    new values for the IPU's constants

The exit status is 1 if a figure is outside its tolerance, or if the simulator and the published figures disagree on
which of two products is faster.
"""

import argparse
import sys
from dataclasses import replace

from .published import BY_SIDE, POINTS, SIDES, WIDTHS, Product
from .simulate import Simulator

GATHER = "kernel embed(table: f32[V, E], ids: i32[N]) -> (rows: f32[N, E]) { rows = take(table, ids) }"
# The time of that kernel on a TPU 7x, from JAX's guide to SparseCores.
PUBLISHED_GATHER_MS = 4.05


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare_figures(simulator: Simulator) -> bool:
    """Prints each published figure beside the simulated one. Returns whether all are within their tolerance."""
    print_row("Product", "n", "Unit", "Published", "Simulated", "Error", "Role")
    print_row("---", "--:", "---", "--:", "--:", "--:", "---")
    all_fit = True
    for point_index, point in enumerate(POINTS):
        figure, width = simulator.figure(point)
        error = figure / point.figure - 1
        fits = abs(error) <= point.tolerance
        all_fit &= fits
        print_row(
            point.product,
            f"best: {width}" if len(point.widths) > 1 else width,
            "x dense" if point.is_relative else "TFLOP/s",
            f"{point.figure:.3g}",
            f"{figure:.3g}",
            f"{error:+.0%}" if fits else f"**{error:+.0%}**",
            "predicted" if point_index % 2 else "fitted",
        )
    return all_fit


def compare_winners(simulator: Simulator) -> bool:
    """Prints which products are faster, and returns whether that is as published.

    Static must always beat dynamic, and unblocked static must beat dense at densities of 1/32 and below only.
    """
    dynamic = [point for point in POINTS if point.product.mode == "dynamic"]
    wins = sum(
        simulator.best(replace(point.product, mode="static"), point.widths)
        > simulator.best(point.product, point.widths)
        for point in dynamic
    )
    print(f"\nStatic beats dynamic at {wins} of {len(dynamic)} points.\n")
    sparsities, agrees = (64, 32, 16, 8), wins == len(dynamic)
    print_row("f16 static, b = 1, over dense", *(f"d = 1/{sparsity}" for sparsity in sparsities))
    print_row("---", *["--:"] * len(sparsities))
    for name, widths in (("n = 1024", (1024,)), ("best n", WIDTHS)):
        dense = simulator.best(Product("dense", "f16"), widths)[0]
        speedups = [
            sparsity * simulator.best(Product("static", "f16", 1, sparsity), widths)[0] / dense
            for sparsity in sparsities
        ]
        agrees &= [speedup > 1 for speedup in speedups] == [True, True, False, False]
        print_row(name, *(f"{speedup:.2f}" for speedup in speedups))
    return agrees


def compare_smaller_matrices(simulator: Simulator) -> None:
    """Prints the figures for sizes that the constants were not fitted to."""
    print()
    print_row("f16, b = 16, d = 1/16: simulated / published", *(f"m = k = {side}" for side in SIDES))
    print_row("---", *["--:"] * len(SIDES))
    for mode, published in BY_SIDE.items():
        rates = [simulator.best(Product(mode, "f16", 16, 16, side), WIDTHS)[0] for side in SIDES]
        print_row(mode, *(f"{rate:.3g} / {figure}" for rate, figure in zip(rates, published, strict=True)))


def compare_gather(simulator: Simulator) -> None:
    """Prints the time of the published SparseCore gather, which divides its rows among the 16 tiles of one core."""
    machine = ("--target=sparsecore", "--machine=7x", "--set=tiles=16")
    report = simulator.run(GATHER, "table=random", "ids=random", "--dim=V=4096,E=128,N=4194304", *machine)
    print(f"\nSparseCore gather on 7x: {1e3 * report['seconds']:.2f} ms simulated, {PUBLISHED_GATHER_MS} ms published.")


def main() -> int:
    parser = argparse.ArgumentParser("accelerators", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sparsec", default="sparsec", metavar="PATH", help="the executable")
    parser.add_argument("--fit", action="store_true", help="fit the constants; this needs SciPy")
    options = parser.parse_args()
    if options.fit:
        from .fit import fit

        print("".join(f"{key} = {value:.2f}\n" for key, value in fit(options.sparsec).items()), end="")
        return 0
    simulator = Simulator(options.sparsec)
    agrees = all([compare_figures(simulator), compare_winners(simulator)])
    compare_smaller_matrices(simulator)
    print(f"\nThe longest of these runs took {simulator.longest_seconds:.0f} s on the host.")
    compare_gather(simulator)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
