"""Outside arrays and numbers as further parameters of a kernel, and what takes their place where they cannot be."""

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._libraries import Kind, library_key, library_of
from .._tensor import read
from .._tracing import Argument, parameter
from .._tracing.traced import Traced, stand_in
from .classify import is_array
from .guards import Check
from .mirror import Mirror, Unwatchable

# Past this size, to trace again costs less than to keep a copy of an array and compare it.
_MOST_COPIED_BYTES = 64 << 20


class Hidden(NamedTuple):
    """Stands among what a trace has captured for the outside value at a place, and says what the trace took that to be."""

    place: int
    kind: Hashable
    shape: tuple[int, ...]

    def fits(self, value: Any, operand: Any, needs_shape: bool) -> bool:
        return (operand.kind, library_key(value)) == self.kind and (not needs_shape or operand.shape == self.shape)


def hide(beside: Traced, place: int, value: Any, operand: Any) -> Traced:
    """A stand-in for the `value` at `place`, in the trace that another stand-in belongs to."""
    program = beside._variable.program
    name = "outside" if is_array(value) else "number"
    variable = parameter(program, Argument(name, operand, False, array=value))
    program.captured.append(Hidden(place, (operand.kind, library_key(value)), operand.shape))
    return stand_in(variable)


def _has_users_attributes(array: Any) -> bool:
    """Whether it has any that a new array of its kind lacks. A comparison of contents would not cover those."""
    names = {name for name in getattr(array, "__dict__", ()) if not name.startswith("_")}
    if not names or (library := library_of(type(array))) is None:  # type: ignore[arg-type]
        return False
    sample = Kind.of(array, library).sample(np.dtype("f4"), array.shape)
    return not names.issubset(getattr(sample, "__dict__", ()))


def fix(mirror: Mirror, array: Any) -> tuple[Any, Check]:
    """A copy of `array`, and the check that another has its contents."""

    def has_its_contents(now: Any) -> bool:
        try:
            return library_key(now) == library_key(kept) and read(now).is_identical_to(read(kept))
        except (TypeError, ValueError):
            return False

    try:
        mirror.require(read(array).bytes <= _MOST_COPIED_BYTES)
    except (TypeError, ValueError):
        raise Unwatchable from None
    mirror.require(not _has_users_attributes(array))
    kept = copy.deepcopy(array)
    mirror.watchers.append(lambda: () if has_its_contents(array) else [kept])
    return kept, has_its_contents
