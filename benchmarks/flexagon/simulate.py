"""Runs the `sparsec` command on its Flexagon simulator."""

import json
import subprocess
from typing import Any

KERNEL = "kernel spgemm(a: f32[M, K] csr, b: f32[K, N] csr) -> (c: f32[M, N] csr) { c = a @ b }"


def simulate(sparsec: str, *arguments: str) -> dict[str, Any]:
    """Returns the report of `sparsec run --json` on `KERNEL`, without using the cache of results."""
    command = [sparsec, "run", "-", "--target=flexagon", "--cache=none", "--json", *arguments]
    process = subprocess.run(command, input=KERNEL, stdout=subprocess.PIPE, text=True, check=True)
    report: dict[str, Any] = json.loads(process.stdout)
    return report


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
