"""Times a library call as `sparsec bench` times a kernel: from the call until the GPU is idle, with no transfers."""

import time
from collections.abc import Callable

MIN_CALLS = 3


def fastest_ms(call: Callable[[], object], wait: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    call()
    wait()
    end = time.perf_counter() + seconds
    while len(times) < MIN_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3
