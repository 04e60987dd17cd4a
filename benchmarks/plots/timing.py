"""Time a kernel through `sparsec bench`, and NumPy's dense product."""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LEAST_CALLS = 3


class BenchError(Exception):
    """`sparsec bench` failed."""


@dataclass(frozen=True)
class Timer:
    """The executable, how long each point is timed, and what every size is divided by."""

    path: str
    seconds: float
    shrink: int = 1

    def sparsec(self, kernel: str, operands: dict[str, float], sizes: dict[str, int]) -> float:
        """The milliseconds of one call on random operands, each of the given density."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "kernel.sparse")
            source.write_text(kernel + "\n")
            command = [self.path, "bench", str(source), "--json", "--threads", "1", "--seconds", str(self.seconds)]
            command += [f"{name}=random:{density}" for name, density in operands.items()]
            command += ["--dim", ",".join(f"{name}={size}" for name, size in sizes.items())]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise BenchError(f"sparsec exited with {done.returncode} on `{kernel}`: {done.stderr.strip()}")
        return float(json.loads(done.stdout)["min_ms"])

    def numpy(self, m: int, k: int, n: int) -> float:
        """The milliseconds of one product, in f32 because NumPy has no fast one in f16. The result is reused."""
        rng = np.random.default_rng(0)
        a, b, out = (rng.random(shape, np.float32) for shape in ((m, k), (k, n), (m, n)))
        times: list[float] = []
        end = time.perf_counter() + self.seconds
        while len(times) < LEAST_CALLS or time.perf_counter() < end:
            start = time.perf_counter()
            np.matmul(a, b, out=out)
            times.append(time.perf_counter() - start)
        return min(times) * 1e3
