"""Check `--target cuda` and `--target cusparse` on this machine's GPU, and time them beside NVIDIA's libraries.

The exit status is 1 if a check fails, or a goal is missed or cannot be measured.
"""

import argparse
import sys

import numpy as np

from .case import dense, sparse
from .checks import Checks
from .command import RunError, stage
from .timings import Timings
from .workloads import SPMM, f32_case


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def require_gpu(sparsec: str) -> None:
    """Runs one tiny kernel, so that an unusable GPU raises one error instead of failing every case."""
    random = np.random.default_rng(0)
    with stage(sparsec, f32_case(SPMM, s=sparse(random, "f32", 8, 8, 0.5), c=dense(random, "f32", 8, 8))) as staged:
        staged.run("cuda")


def main() -> int:
    parser = argparse.ArgumentParser("gpu", description=__doc__)
    parser.add_argument("--sparsec", default="sparsec", metavar="PATH", help="the executable")
    parser.add_argument("--only", choices=["checks", "timings"], help="leave the other part out")
    parser.add_argument("--seed", type=positive, default=1, metavar="N", help="for kernels and operands")
    parser.add_argument("--cases", type=positive, default=60, metavar="N", help="kernels to check in each family")
    parser.add_argument("--sanitized", type=positive, default=5, metavar="N", help="kernels to sanitize in each family")
    parser.add_argument("--largest", type=positive, default=300, metavar="N", help="the largest size in a check")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each workload for")
    parser.add_argument("--shrink", type=positive, default=1, metavar="N", help="divide the workloads' sizes by this")
    options = parser.parse_args()
    passed = True
    try:
        require_gpu(options.sparsec)
        if options.only != "timings":
            passed &= Checks(options.sparsec, options.seed, options.largest).run(options.cases, options.sanitized)
            print()
        if options.only != "checks":
            passed &= Timings(options.sparsec, options.seconds).run(options.seed, options.shrink)
    except (RunError, OSError) as error:
        sys.exit(f"{options.sparsec} cannot run: {error}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
