"""Time sparsec on one thread, and draw the pictures for the docs.

    python benchmarks/plots --sparsec target/release/sparsec --out docs/pictures            all but `peers`
    python benchmarks/plots --sparsec target/release/sparsec --out docs/pictures spmm       one of them
    python benchmarks/plots --out docs/pictures --versus versus.json peers                  from `versus --json`

Each time is that of the fastest call seen.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

NAMES = ("sddmm", "spmm", "two-of-four", "peers")


def parse_arguments() -> argparse.Namespace:
    """Parse the command line. An argument that cannot work exits with status 2."""
    parser = argparse.ArgumentParser("plots", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)} (default: all; peers only with --versus)")
    add("--sparsec", metavar="PATH", help="the executable")
    add("--out", type=Path, required=True, metavar="DIR", help="where the pictures go")
    add("--versus", type=Path, metavar="FILE", help="the output of `benchmarks/versus --json`")
    add("--seconds", type=float, default=0.2, metavar="S", help="how long to time each point (default: 0.2)")
    add("--quick", action="store_true", help="sizes a quarter as long and short timings, to try the drawing")
    add("--format", choices=("svg", "png"), default="svg", help="(default: svg)")
    args = parser.parse_intermixed_args()
    args.names = args.names or [name for name in NAMES if name != "peers" or args.versus]
    if unknown := [name for name in args.names if name not in NAMES]:
        parser.error(f"there is no picture {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if "peers" in args.names and not (args.versus and args.versus.is_file()):
        parser.error("peers needs --versus with a file")
    if set(args.names) != {"peers"} and not (args.sparsec and shutil.which(args.sparsec)):
        parser.error("--sparsec must name an executable")
    if not args.seconds > 0:  # Written so that NaN fails.
        parser.error("--seconds must be positive")
    return args


def main() -> None:
    """Draw each chosen picture, and print its path."""
    args = parse_arguments()
    os.environ |= {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
    sys.path[0] = str(Path(__file__).resolve().parent.parent)  # Running a folder does not make it a package.

    # Imported late, because numpy reads the thread limits when it loads.
    from plots import canvas, peers, sddmm, spmm, two_of_four
    from plots.timing import BenchError, Timer

    timer = Timer(args.sparsec, 0.01, shrink=4) if args.quick else Timer(args.sparsec, args.seconds)
    timed = {"sddmm": sddmm.draw, "spmm": spmm.draw, "two-of-four": two_of_four.draw}
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        try:
            figure = peers.draw(args.versus) if name == "peers" else timed[name](timer)
        except (BenchError, peers.ReportError) as error:
            sys.exit(f"{name}: {error}")
        path = args.out / f"{name}.{args.format}"
        canvas.save(figure, path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
