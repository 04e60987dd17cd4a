"""Runs a Python function on stand-ins for its arrays, and writes down what it does as `.sparse` text."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._elements import DType
from .program import Described, Program, TraceError
from .traced import Traced, value_of


class Argument(NamedTuple):
    """An argument that becomes a parameter of the kernel."""

    name: str
    operand: Described
    is_static: bool
    # The Python number that it is, if it is one.
    number: Any
    # Whether the function may change it, and the caller's array is then updated.
    is_inout: bool = False
    # The caller's own object. A trace does not keep it.
    array: Any = None


class Trace(NamedTuple):
    source: str
    # The arrays that the function uses without being given them, and its formulas.
    captured: list[Any]
    # The Python integers among the operands, by number, that must fit a type.
    ranges: list[tuple[int, DType]]
    returns_tuple: bool
    reads_a_shape: bool


def is_traced(value: Any) -> bool:
    """Whether `value` stands in for an array in a function that is being traced."""
    return issubclass(type(value), Traced)


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    formats: str | Sequence[str | None] | None,
) -> Trace:
    program = Program(getattr(function, "__name__", ""))

    def stand_in(own: Any) -> Any:
        if not isinstance(own, Argument):
            return own
        return Traced(program, program.parameter(own.name, own.operand, own.is_static, own.number))

    # The parameters are made in the order in which a call gives its operands.
    args = [stand_in(own) for own in args]
    kwargs = {name: stand_in(own) for name, own in kwargs.items()}
    try:
        returned = function(*args, **kwargs)
        returns_tuple = isinstance(returned, tuple | list)
        results = returned if returns_tuple else [returned]
        if not results or any(own is None or isinstance(own, dict | tuple | list) for own in results):
            raise TraceError(f"a jitted function must return an array or a tuple of arrays, not {returned!r}")
        values = [value_of(own, program) for own in results]
    finally:
        program.is_open = False
    formats = [formats] * len(values) if formats is None or isinstance(formats, str) else formats
    if len(formats) != len(values):
        raise ValueError(f"`out_format` has {len(formats)} formats, but the function returns {len(values)} arrays")
    return Trace(
        program.source(values, formats), program.captured, program.ranges, returns_tuple, program.reads_a_shape
    )
