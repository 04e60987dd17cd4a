"""Times calls on the GPU with CUDA events."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from .command import RunError

BATCHES = 5
MAX_CALLS_IN_A_BATCH = 200


@dataclass(frozen=True)
class Contestant:
    name: str
    # Starts the work on PyTorch's current stream, and returns the result.
    run: Callable[[], Any]


def batch_ms(run: Callable[[], object], calls: int) -> float:
    """The mean time of `calls` calls in a row. If the host cannot keep the GPU busy, its time counts."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / calls


def median_ms(run: Callable[[], object], seconds: float) -> float:
    """The median, over a few batches that take about `seconds` in all, of the time of a warm call."""
    run()
    calls = min(int(1e3 * seconds / BATCHES / batch_ms(run, 1)), MAX_CALLS_IN_A_BATCH)
    return statistics.median(batch_ms(run, max(calls, 1)) for _ in range(BATCHES if calls else 1))


def fastest(contestants: Iterable[Contestant], seconds: float = 0.02) -> tuple[Contestant, float]:
    """The fastest of `contestants`, and its time."""
    timed = [(contestant, median_ms(contestant.run, seconds)) for contestant in contestants]
    if not timed:
        raise RunError("the library takes these operands with none of its algorithms")
    return min(timed, key=lambda pair: pair[1])
