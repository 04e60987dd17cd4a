"""The `sparsec` command. It runs the Rust command line in this process, so the wheel needs no second binary."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # Let Ctrl-C kill the process. Python's handler would not run until the Rust code had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["sparsec", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
