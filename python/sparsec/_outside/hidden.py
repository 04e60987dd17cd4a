"""Passes outside arrays and numbers to a kernel as hidden arguments, so that a change to them needs no new trace.

```text
lambda x: w * x   ->   kernel traced(x: f64[N], outside: f64[N]) -> (out: f64[N]) { out[i] = outside[i] * x[i] }
```

Where the function needs an array's contents while it is traced, as in `np.linalg.inv(w)`, the array is frozen instead:
the function gets a copy, and each call compares the array with that copy.
"""

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._libraries import ArrayKind, library_key, library_of
from .._tensor import read
from .._tracing import Argument, parameter
from .._tracing.traced import Traced, make_proxy
from .classify import is_array
from .guards import Check
from .recorder import Recorder, Unwatchable

# The largest array that is frozen. Above this, tracing again costs less than keeping a copy and comparing it.
_MAX_FROZEN_BYTES = 64 << 20


class Hidden(NamedTuple):
    """The placeholder for a hidden argument in `Trace.captured`. Each call replaces it with the current value."""

    value_id: int
    # The cache key and the shape of the value with which the function was traced.
    kind: Hashable
    shape: tuple[int, ...]

    def fits(self, value: Any, operand: Any, needs_shape: bool) -> bool:
        """Whether the trace holds for `value`, which was read as `operand`."""
        return (operand.kind, library_key(value)) == self.kind and (not needs_shape or operand.shape == self.shape)


def hide(any_proxy: Traced, value_id: int, value: Any, operand: Any) -> Traced:
    """Adds `value` as a parameter to the program that `any_proxy` belongs to, and returns a proxy for it."""
    program = any_proxy._variable.program
    name = "outside" if is_array(value) else "number"
    variable = parameter(program, Argument(name, operand, False, array=value))
    program.captured.append(Hidden(value_id, (operand.kind, library_key(value)), operand.shape))
    return make_proxy(variable)


def _has_users_attributes(array: Any) -> bool:
    """Whether the user has set attributes on `array`, which a comparison of its contents would not cover."""
    names = {name for name in getattr(array, "__dict__", ()) if not name.startswith("_")}
    if not names or (library := library_of(type(array))) is None:  # type: ignore[arg-type]
        return False
    sample = ArrayKind.of(array, library).sample(np.dtype("f4"), array.shape)
    return not names.issubset(getattr(sample, "__dict__", ()))


def freeze(recorder: Recorder, array: Any) -> tuple[Any, Check]:
    """Returns a copy of `array` for the function to use, and a check that an array has the same contents."""

    def matches_snapshot(current: Any) -> bool:
        try:
            return library_key(current) == library_key(snapshot) and read(current).is_identical_to(read(snapshot))
        except (TypeError, ValueError):
            return False

    try:
        recorder.require(read(array).bytes <= _MAX_FROZEN_BYTES)
    except (TypeError, ValueError):
        raise Unwatchable from None
    recorder.require(not _has_users_attributes(array))
    snapshot = copy.deepcopy(array)
    recorder.write_detectors.append(lambda: () if matches_snapshot(array) else [snapshot])
    return snapshot, matches_snapshot
