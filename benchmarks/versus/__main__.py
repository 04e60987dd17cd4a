"""Time sparsec side by side with established libraries (its peers), and check a goal in each case.

    python benchmarks/versus --sparsec target/release/sparsec            every case: a few minutes
    python benchmarks/versus --sparsec target/release/sparsec '^spmm'    the cases whose name matches
    python benchmarks/versus gather                                      the peers alone

A ratio is the best peer's time over sparsec's, each the fastest call seen. Every result is checked first.
The exit status is 1 if a target is short of its goal, which a wrong result or an error always is.

benchmarks/README.md says how to install the peers and add a case.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path


def thread_counts(text: str) -> list[int]:
    """Parse a list such as 1,4."""
    return [int(count) for count in text.split(",")]


def make_parser() -> argparse.ArgumentParser:
    """Declare the command-line options."""
    parser = argparse.ArgumentParser("versus", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME_REGEX", help="run the cases whose name contains a match (default: all)")
    add("--sparsec", metavar="PATH", help="the executable; without it, only the peers are timed")
    add("--target", action="append", help="passed on to sparsec; repeat it to time several (default: cpu)")
    add("--threads", type=thread_counts, action="extend", metavar="N,...", help="one run for each (default: 1)")
    add("--only-threads", type=int, help=argparse.SUPPRESS)  # Tells a child process which thread count to run.
    add("--goal", type=float, metavar="RATIO", help="replace the goal of every case")
    add("--peers", default="", metavar="PREFIX,...", help="use only these peers, such as scipy,torch/csr")
    add("--vary", type=int, default=0, metavar="SEED", help="unless 0: other values, and sizes moved by up to 25%%")
    add("--data", type=Path, metavar="DIR", help="holds matrices/ and pruned/, for the real-* cases")
    add("--matrix", type=Path, action="append", default=[], metavar="FILE", help="add the real-* cases for a .mtx")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print a line of JSON for each run; progress goes to standard error")
    add("--markdown", action="store_true", help="print a Markdown table of the cases; progress goes to standard error")
    add("--list", action="store_true", help="print the cases and their goals")
    return parser


def validate(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    """Exit with status 2 on an argument that cannot work."""
    if any(count < 1 for count in args.threads or []) or args.vary < 0:
        parser.error("--threads must be positive, and --vary not negative")
    if args.goal is not None and not args.goal >= 0:  # Written so that NaN fails.
        parser.error("--goal must be 0 or more")
    if args.sparsec is not None and not shutil.which(args.sparsec):
        parser.error(f"{args.sparsec!r} is not an executable")
    if args.data and not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    for path in args.matrix:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    for pattern in args.names:
        try:
            re.compile(pattern)
        except re.error as error:
            parser.error(f"{pattern!r} is not a regular expression: {error}")


def limit_threads(count: int) -> None:
    """Cap every thread pool, and keep the peers and sparsec on the same cores."""
    for name in ("OMP", "MKL", "OPENBLAS", "BLIS"):
        os.environ[f"{name}_NUM_THREADS"] = str(count)
    # Idle workers spin for about 20 ms instead of 200, so that they are soon out of the next contestant's way.
    os.environ |= {"KMP_BLOCKTIME": "20", "OPENBLAS_THREAD_TIMEOUT": "25"}
    os.environ.pop("OPENBLAS_CORETYPE", None)  # It would hold a peer's BLAS to an older processor's code.
    os.environ["OMP_PROC_BIND"] = "false"  # Else LIBXSMM pins this thread, and with it sparsec, to one core.
    if hasattr(os, "sched_setaffinity"):  # XLA and `sparsec info` size their pools from this mask.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-count:])


def run(parser: argparse.ArgumentParser, args: argparse.Namespace, threads: int) -> int:
    """Run the chosen cases on this many threads; return the exit status."""
    limit_threads(threads)
    warnings.filterwarnings("ignore", message="Sparse .*")  # PyTorch's notices about beta features.

    # Imported late, because numpy reads the thread limits when it loads.
    import contest
    import libraries
    import report
    from cases import all_cases, find_data
    from product import Sparsec

    matrices, layers, missing_files = find_data(args.data) if args.data else ([], [], [])
    if not args.data:
        print("without --data, the cases on real matrices are left out", file=sys.stderr)
    for path in missing_files:
        print(f"MISSING {path}: its cases are left out", file=sys.stderr)
    cases = all_cases(matrices + args.matrix, layers)
    for pattern in args.names:
        if not any(re.search(pattern, case.name) for case in cases):
            parser.error(f"no case matches {pattern!r}; see --list")
    cases = [case for case in cases if any(re.search(pattern, case.name) for pattern in args.names or [""])]
    if args.goal is not None:
        cases = [replace(case, goal=args.goal) for case in cases]
    if args.list:
        print("\n".join(f"{case.name:30} {case.goal:.2f}" for case in cases))
        return 0

    prefixes = tuple(prefix for prefix in args.peers.split(",") if prefix) or libraries.NAMES
    wanted = [name for name in libraries.NAMES if any(name.startswith(p.split("/")[0]) for p in prefixes)]
    if not wanted:
        parser.error(f"--peers names none of {', '.join(libraries.NAMES)}")
    versions = libraries.load(wanted, threads)
    missing = [name for name in libraries.NAMES if name not in versions]
    targets = tuple(dict.fromkeys(args.target or ["cpu"]))
    sparsec = Sparsec(args.sparsec, targets, threads) if args.sparsec else None
    options = contest.Options(sparsec, threads, args.vary, frozenset(versions), prefixes)

    table = report.Table(sys.stderr if args.json or args.markdown else sys.stdout, options)
    table.begin(versions, missing)
    outcomes = []
    for case in cases:
        outcomes.append(contest.run(case, options))
        table.row(outcomes[-1])
    table.end(outcomes)
    if args.json:
        print(json.dumps(report.as_json(outcomes, options, versions, missing)))
    if args.markdown:
        print(report.as_markdown(outcomes, options, versions))
    return int(any(outcome.error or any(map(outcome.misses_goal, options.targets)) for outcome in outcomes))


def main() -> int:
    """Run once for each thread count; return the worst exit status."""
    parser = make_parser()
    args = parser.parse_intermixed_args()
    validate(parser, args)
    counts = [args.only_threads] if args.only_threads else list(dict.fromkeys(args.threads or [1]))
    if len(counts) == 1 or args.list:
        return run(parser, args, counts[0])
    # The libraries read their limits once, as they load, so each count needs a process of its own.
    commands = ([sys.executable, sys.argv[0], f"--only-threads={count}", *sys.argv[1:]] for count in counts)
    statuses = [subprocess.run(command, check=False).returncode for command in commands]
    return max(1 if status < 0 else status for status in statuses)  # A negative status is a signal.


if __name__ == "__main__":
    sys.exit(main())
