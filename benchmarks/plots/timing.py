"""Time a kernel through `sparsec bench`, and NumPy's dense product."""

import json
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MIN_CALLS = 3


class BenchError(Exception):
    """`sparsec bench` failed."""


@dataclass(frozen=True)
class Timer:
    """Times each point for `seconds`, with the executable at `path`. Pictures divide their sizes by `shrink`."""

    path: str
    seconds: float
    shrink: int = 1

    def sparsec(self, kernel: str, operands: dict[str, float], sizes: dict[str, int]) -> float:
        """The milliseconds of the fastest call on random operands. `operands` maps each name to a density."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "kernel.sparse")
            source.write_text(kernel + "\n")
            command = [self.path, "bench", str(source), "--json", "--threads", "1", "--seconds", str(self.seconds)]
            command += [f"{name}=random:{density}" for name, density in operands.items()]
            command += ["--dim", ",".join(f"{name}={size}" for name, size in sizes.items())]
            process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode:
            raise BenchError(f"sparsec exited with {process.returncode} on `{kernel}`: {process.stderr.strip()}")
        return float(json.loads(process.stdout)["min_ms"])

    def numpy(self, m: int, k: int, n: int) -> float:
        """The milliseconds of the fastest dense product into a reused buffer. It is in f32, as NumPy's f16 is slow."""
        rng = np.random.default_rng(0)
        a, b, out = (rng.random(shape, np.float32) for shape in ((m, k), (k, n), (m, n)))
        times: list[float] = []
        end = time.perf_counter() + self.seconds
        while len(times) < MIN_CALLS or time.perf_counter() < end:
            start = time.perf_counter()
            np.matmul(a, b, out=out)
            times.append(time.perf_counter() - start)
        return min(times) * 1e3
