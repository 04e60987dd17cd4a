"""Outside arrays and numbers as further parameters of a kernel, and what takes their place where they cannot be."""

import copy
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .._libraries import Kind, library_key, library_of
from .._tensor import read
from .._tracing import Argument, _parameter
from .._tracing.traced import Traced, stand_in
from .guards import Check
from .kinds import NUMBERS, is_array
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
    name, number = "outside" if is_array(value) else "number", value if type(value) in NUMBERS else None
    variable = _parameter(program, Argument(name, operand, False, number, array=value))
    program.captured.append(Hidden(place, (operand.kind, library_key(value)), operand.shape))
    return stand_in(variable)


def may_lose_sparsity(source: str) -> bool:
    """Whether a hidden number meets a sparse value other than in arithmetic.

    `a > t` and `a ** p` are sparse only if the trace knows the number. A dense result would be no fair price for a kernel saved.
    """
    signature, _, body = source.partition("\n")
    numbers = set(re.findall(r"\b((?:number|derived)\d*):", signature))
    sparse = set(
        re.findall(r"(\w+): \w+\[[^\]]*\] (?:\w|\{[^}]*(?:compressed|singleton|structured|padded))", signature)
    )
    for name, indices, expression in re.findall(r"(\w+)(\[.*?\])? [-+]?= (.*)", body):
        names, arrays = set(re.findall(r"\w+", expression)), set(re.findall(r"(\w+)\[[^\]]*\](?!\()", expression))
        # What is left once subscripts and casts are taken out.
        calls = re.sub(r"\[[^\]]*\]|\b(?:bf|[fciu])\d+\(", " ", expression)
        if names & numbers and arrays & sparse and re.search(r"\w\(|[<>=!]", calls):
            return True
        is_a_dense_sum = "](" in expression and ("," not in indices or not arrays <= sparse)
        if arrays & sparse and not is_a_dense_sum:
            sparse.add(name)
        elif names & numbers and not indices:
            numbers.add(name)
    return False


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
