"""Check the Flexagon simulator's choice of dataflow and, with --runs, its cycles against STONNE's.

The exit status is 1 if a goal is missed.
"""

import argparse
import sys
from pathlib import Path

from . import choice, reference


def main() -> int:
    parser = argparse.ArgumentParser("flexagon", description=__doc__)
    parser.add_argument("--sparsec", default="sparsec", metavar="PATH", help="the executable")
    parser.add_argument("--runs", type=Path, metavar="FOLDER", help="holds cycles.csv, and CASE/A.mtx and B.mtx")
    parser.add_argument("--problems", type=int, default=200, metavar="N", help="how many random problems to draw")
    options = parser.parse_args()
    agrees = options.runs is None or reference.compare(options.sparsec, options.runs)
    print()
    return 0 if choice.compare(options.sparsec, choice.problems(options.problems, options.runs)) and agrees else 1


if __name__ == "__main__":
    sys.exit(main())
