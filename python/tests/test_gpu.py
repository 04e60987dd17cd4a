"""Runs the tests in `gpu/` on the stand-in driver. They need a process of their own, since the library path is read
only when a process starts.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

TESTS = Path(__file__).parent
STAND_IN = Path(os.environ.get("CARGO_TARGET_DIR", TESTS.parents[1] / "target"), "debug/deps/libfake_cuda.so")


@pytest.mark.parametrize("library", ["cupy", "torch", "jax"])
def test_arrays_on_the_gpu(library: str, need: Any, tmp_path: Path) -> None:
    if library != "cupy":
        need(library)
    if not STAND_IN.exists():
        (pytest.fail if os.environ.get("SPARSEC_FORBID_SKIP") else pytest.skip)(
            "run `cargo build -p sparsec-fake-cuda`"
        )
    for name in ("libcuda.so", "libcusparse.so"):
        (tmp_path / name).symlink_to(STAND_IN.resolve())
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    command = [sys.executable, "-m", "pytest", "--quiet", "--capture=no", str(TESTS / "gpu" / f"with_{library}.py")]
    environment = {**os.environ, "LD_LIBRARY_PATH": path, "JAX_PLATFORMS": "cpu", "SPARSEC_GPU": "sm_75"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    # The stand-in prints each misuse, even one whose error code a destructor drops.
    assert run.returncode == 0 and "fake " not in run.stderr, run.stdout + run.stderr
