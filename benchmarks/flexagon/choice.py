"""How close `dataflow=auto` comes to the best dataflow, on the default machine."""

import random
from collections import Counter
from pathlib import Path

from .simulate import simulate

# The goal: on 90% of the problems, `auto` takes at most 1.1 times the cycles of the best dataflow.
CLOSE_RATIO, GOAL_SHARE = 1.1, 0.9


def problems(count: int, folder: Path | None) -> list[list[str]]:
    """The command-line arguments for each problem in `folder`, and for `count` random problems.

    Random problems have sides from 16 to 2048, densities from 0.1% to 100%, and 100 to 20 million multiplications.
    """
    arguments = [
        [f"a={left}", f"b={left.with_name('B.mtx')}"] for left in sorted(folder.glob("*/A.mtx") if folder else [])
    ]
    rng, drawn = random.Random(1), 0
    while drawn < count:
        m, k, n = (round(2 ** rng.uniform(4, 11)) for _ in range(3))
        left, right = (10 ** rng.uniform(-3, 0) for _ in range(2))
        if 1e2 <= m * k * n * left * right <= 2e7:
            arguments.append([f"a=random:{left:.3g}", f"b=random:{right:.3g}", f"--dim=M={m},K={k},N={n}"])
            drawn += 1
    return arguments


def compare(sparsec: str, problem_arguments: list[list[str]]) -> bool:
    """Prints how often `auto` picks the best dataflow, or one close to it. Returns whether that meets the goal."""
    winners, ratios = Counter[str](), []
    for problem in problem_arguments:
        report = simulate(sparsec, *problem, "--set=compare=true")
        cycles, winner = min((counts["cycles"], name) for name, counts in report["compared"].items())
        winners[winner] += 1
        ratios.append(report["cycles"] / cycles)
    close = sum(ratio <= CLOSE_RATIO for ratio in ratios)
    wins = ", ".join(f"{dataflow} {count}" for dataflow, count in winners.items())
    print(f"`auto` is the best on {ratios.count(1)} of {len(ratios)} problems, and within 10% of it on {close}.")
    print(f"At worst it takes {max(ratios):.2f} times as long. Wins: {wins}.")
    return close >= GOAL_SHARE * len(ratios)
