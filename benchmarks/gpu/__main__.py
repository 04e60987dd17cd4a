"""Check `--target cuda` and `--target cusparse` on this machine's GPU, or time them beside NVIDIA's libraries.

The exit status is 1 if a check fails, or a goal is missed.
"""

import argparse
import sys
from pathlib import Path

from .checks import Checks
from .command import RunError


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser("gpu", description=__doc__)
    parser.add_argument("--seed", type=positive, default=1, metavar="N", help="for kernels and operands")
    parts = parser.add_subparsers(dest="part", required=True)
    checks = parts.add_parser("checks", help="compare random kernels with the CPU")
    checks.add_argument("--sparsec", default="sparsec", metavar="PATH", help="the executable")
    checks.add_argument("--cases", type=positive, default=60, metavar="N", help="kernels to check in each family")
    checks.add_argument("--sanitized", type=int, default=5, metavar="N", help="kernels to sanitize in each family")
    checks.add_argument("--largest", type=positive, default=300, metavar="N", help="the largest size in a check")
    parts.add_parser("frameworks", help="pass arrays of PyTorch, CuPy and JAX in and out")
    timings = parts.add_parser("timings", help="time kernels beside cuSPARSE and cuBLAS")
    timings.add_argument("matrices", nargs="*", type=Path, metavar="MATRIX.mtx", help="more matrices to time")
    timings.add_argument("--seconds", type=float, default=0.1, help="how long to time each call for")
    options = parser.parse_args()
    # The other parts are imported only when they are asked for, since the checks need neither PyTorch nor the wheel.
    match options.part:
        case "timings":
            from . import timings as part

            passed = part.run(options.seed, options.matrices, options.seconds)
        case "frameworks":
            from . import frameworks

            passed = frameworks.run(options.seed)
        case _:
            try:
                passed = Checks(options.sparsec, options.seed, options.largest).run(options.cases, options.sanitized)
            except (RunError, OSError) as error:
                sys.exit(f"{options.sparsec} cannot run: {error}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
