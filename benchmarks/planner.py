"""Scores the planner: how far its schedules are from the best, and whether its times change smoothly with the operands.

    python3 benchmarks/planner.py --sparsec target/release/sparsec regret
    python3 benchmarks/planner.py --sparsec target/release/sparsec sweep

The exit status is 1 if a goal is missed.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

MEDIAN_REGRET_GOAL, WORST_REGRET_GOAL = 1.1, 1.5
# Between neighbouring points, the time may grow this many times as much as the multiply-adds, and fall to this share.
GROWTH_GOAL, FALL_GOAL = 1.5, 2 / 3

DENSITIES = [0.001, 0.002, 0.004, 0.008, 0.016, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0]


class Case(NamedTuple):
    name: str
    source: str
    sizes: dict[str, int]
    density: float


def spmm(layout: str = "csr", static: str = "", element: str = "f32") -> str:
    return f"kernel k({static} a: {element}[M, K] {layout}, b: {element}[K, N]) -> (y: {element}[M, N]) {{ y = a @ b }}"


SPMV = "kernel k(a: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) { y = a @ x }"
SDDMM = "kernel k(a: f32[M, K] csr, u: f32[M, N], v: f32[K, N]) -> (y: f32[M, K] csr) { y = a * (u @ v.T) }"
CHAIN = """kernel k(a: f32[M, K] csr, u: f32[M, N], v: f32[K, N], w: f32[K, N]) -> (y: f32[M, N]) {
    y = (a * (u @ v.T)) @ w
}"""
LAYER = """kernel k(static a: f32[M, K] csr, b: f32[K, N], bias: f32[M]) -> (y: f32[M, N]) {
    y[m, n] = tanh(sum[k](a[m, k] * b[k, n]) + bias[m])
}"""

CASES = [
    Case("spmv", SPMV, {"M": 20_000, "K": 20_000}, 0.001),
    Case("spmv-long-rows", SPMV, {"M": 2048, "K": 4096}, 0.05),
    Case("spmm-graph", spmm(), {"M": 20_000, "K": 20_000, "N": 64}, 0.0005),
    Case("spmm-narrow", spmm(), {"M": 8192, "K": 8192, "N": 6}, 0.005),
    Case("spmm-1/64", spmm(), {"M": 2048, "K": 2048, "N": 256}, 1 / 64),
    Case("spmm-1/8", spmm(), {"M": 2048, "K": 2048, "N": 256}, 1 / 8),
    Case("spmm-f64", spmm(element="f64"), {"M": 2048, "K": 2048, "N": 100}, 0.03),
    Case("pruned-0.02", spmm(static="static"), {"M": 2048, "K": 512, "N": 256}, 0.02),
    Case("pruned-0.1", spmm(static="static"), {"M": 2048, "K": 512, "N": 256}, 0.1),
    Case("pruned-0.5", spmm(static="static"), {"M": 1024, "K": 512, "N": 256}, 0.5),
    Case("pruned-layer", LAYER, {"M": 3072, "K": 768, "N": 32}, 0.1),
    Case("block4", spmm("bsr<4, 4>"), {"M": 2048, "K": 2048, "N": 256}, 1 / 16),
    Case("block16", spmm("bsr<16, 16>"), {"M": 2048, "K": 2048, "N": 256}, 1 / 16),
    Case("dense", spmm(""), {"M": 512, "K": 512, "N": 512}, 1),
    Case("sddmm-graph", SDDMM, {"M": 20_000, "K": 20_000, "N": 64}, 0.0005),
    Case("sddmm-0.01", SDDMM, {"M": 1024, "K": 1024, "N": 1024}, 0.01),
    Case("sddmm-0.1", SDDMM, {"M": 1024, "K": 1024, "N": 256}, 0.1),
    Case("chain", CHAIN, {"M": 4096, "K": 4096, "N": 64}, 0.01),
]


def run(options: argparse.Namespace, command: str, case: Case, seconds: float) -> Any:
    parameters = re.findall(r"(\w+):", case.source.partition("->")[0])
    sources = [f"{name}=random" + f":{case.density}" * (name == "a" and case.density < 1) for name in parameters]
    if "csr" in case.source and case.density == 1:
        sources[0] += ":1"
    sizes = ",".join(f"{name}={size}" for name, size in case.sizes.items())
    settings = ["--dim", sizes, "--threads", "1", "--cache", "none", "--seconds", str(seconds), "--json"]
    words = [options.sparsec, command, "-", *sources, *settings, "--target", options.target]
    return json.loads(subprocess.run(words, input=case.source, stdout=subprocess.PIPE, text=True, check=True).stdout)


def regret(options: argparse.Namespace) -> bool:
    """Tunes each case, as it is and with each size moved by up to a quarter. Regret is planned time over tuned time."""
    rng, regrets = random.Random(options.seed), []
    for case in CASES:
        moved = {name: max(1, round(size * rng.uniform(0.75, 1.25))) for name, size in case.sizes.items()}
        for sizes in (case.sizes, moved) if re.search(options.only, case.name) else ():
            found = run(options, "tune", case._replace(sizes=sizes), options.seconds or 3)
            regrets.append(found["planned_ms"] / found["tuned_ms"])
            shape = " x ".join(map(str, sizes.values()))
            print(f"{case.name:15} {shape:22} {found['planned_ms']:8.3f} ms {regrets[-1]:5.2f}", flush=True)
            if regrets[-1] > MEDIAN_REGRET_GOAL:
                for label, schedule in ("planned", found["trials"][0]["schedule"]), ("tuned", found["schedule"]):
                    print(f"    {label:8}", "; ".join(schedule.splitlines()))
    median, worst = statistics.median(regrets), max(regrets)
    print(f"regret: median {median:.2f} (goal {MEDIAN_REGRET_GOAL}), worst {worst:.2f} (goal {WORST_REGRET_GOAL})")
    return median <= MEDIAN_REGRET_GOAL and worst <= WORST_REGRET_GOAL


def sweeps() -> Iterator[tuple[str, list[tuple[float, Case]]]]:
    """Each sweep's name and points. A point has a number to which its multiply-adds are proportional."""
    for name, source in ("spmm", spmm()), ("static-spmm", spmm(static="static")), ("sddmm", SDDMM):
        yield f"{name}-width", [(n, Case(name, source, {"M": 2048, "K": 1024, "N": n}, 0.05)) for n in range(1, 131)]
        yield f"{name}-density", [(d, Case(name, source, {"M": 2048, "K": 1024, "N": 64}, d)) for d in DENSITIES]


def sweep(options: argparse.Namespace) -> bool:
    is_smooth = True
    for name, points in sweeps():
        if re.search(options.only, name):
            times = [(work, run(options, "bench", case, options.seconds or 0.05)["min_ms"]) for work, case in points]
            print(name, " ".join(f"{work}:{time:.3g}" for work, time in times))
            for (work, time), (next_work, next_time) in pairwise(times):
                if not FALL_GOAL <= next_time / time <= GROWTH_GOAL * next_work / work:
                    print(f"    CLIFF from {work} to {next_work}: {time:.3g} ms to {next_time:.3g} ms", flush=True)
                    is_smooth = False
    return is_smooth


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["regret", "sweep"])
    parser.add_argument("only", nargs="?", default="", help="run only what has this regular expression in its name")
    parser.add_argument("--sparsec", default="sparsec", help="the command to time")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--seconds", type=float, help="for each case [default: 3 to tune, 0.05 to time]")
    parser.add_argument("--seed", type=int, default=0, help="for the moved sizes")
    options = parser.parse_args()
    return int(not {"regret": regret, "sweep": sweep}[options.measure](options))


if __name__ == "__main__":
    sys.exit(main())
