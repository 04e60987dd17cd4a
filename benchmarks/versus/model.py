"""The types that the other modules share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

Array = np.ndarray
Csr: TypeAlias = sp.csr_array
Run = Callable[[], Any]  # One timed call, which returns its result.
Peer = Callable[[], Run]  # A competing implementation. Calling it does the untimed set-up, and returns the call.
Peers = dict[str, Peer]  # Keyed by "library/method".


@dataclass(frozen=True)
class Coo3:
    """A sparse 3-D tensor, sorted and free of duplicates."""

    shape: tuple[int, int, int]
    coords: tuple[Array, Array, Array]
    data: Array


Operand: TypeAlias = Array | Csr | Coo3


@dataclass(frozen=True)
class Kernel:
    """A job for `sparsec bench`: the text of a kernel with one result, and its operands by name."""

    text: str
    operands: dict[str, Operand]
    result: str = "out"
    dims: dict[str, int] = field(default_factory=dict)  # The sizes that no operand fixes.


@dataclass(frozen=True)
class Problem:
    """What sparsec and the peers must compute. If `job` is a path, the task is to read that file."""

    job: Kernel | Path
    reference: Array | Csr
    peers: Peers


@dataclass(frozen=True)
class Timing:
    """Times in milliseconds. Only sparsec reports `compile_ms` and `prepare_ms`."""

    min_ms: float
    median_ms: float
    compile_ms: float | None = None
    prepare_ms: float | None = None
