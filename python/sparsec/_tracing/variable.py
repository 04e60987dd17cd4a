"""An array of a traced function: its kind, its value so far, and what shares its memory."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._libraries import NUMBERS, Kind
from .._tensor import kind_of, read
from .errors import TraceError
from .program import Program
from .value import Value


class Alias(NamedTuple):
    """How a view follows the array whose memory it has."""

    base: "Variable"
    read: Callable[[Value], Value]
    # The subscript that made it, if one did.
    key: Sequence[Any] | None = None


class Update(NamedTuple):
    """A change to an argument. After the kernel has run, `replay` makes it, given the caller's array and the `operands`."""

    replay: Callable[..., Any]
    operands: Sequence[tuple[Value, Kind]]
    # For each operand that is an index: its place among them, and the axis of the caller's array that it is for.
    indices: Sequence[tuple[int, int]] = ()


class Variable:
    def __init__(self, program: Program, value: Value, kind: Kind, alias: Alias | None = None) -> None:
        self.program, self.kind, self.alias = program, kind, alias
        # It has the right sizes and type even while it cannot be read.
        self.outline = value
        # For a dense one that has one value outside a pattern, as `exp(a)` has: its kind, should that value become 0.
        self.pattern_kind = kind if kind.layout else None
        # Why its value cannot be read, if it cannot.
        self.fault: str | None = None
        # For an array that the function did not make: the caller's object, and why it cannot be changed, if it cannot.
        self.source: Any = None
        self.protection: str | None = None
        self.updates: list[Update] = []
        self.views: weakref.WeakSet[Variable] = weakref.WeakSet()
        if alias:
            alias.base.views.add(self)
            self._made_from = alias.base.outline

    @staticmethod
    def captured(program: Program, array: Any) -> "Variable":
        """An array that is not traced, as an operand beside one that is."""
        array = np.asarray(array) if isinstance(array, list | tuple | range) else array
        variable = Variable(program, program.capture(array), kind_of(array, read(array)))
        variable.source = array
        variable.protection = (
            "the function writes traced values to an array that is not traced. Write `x = x + y`, or make the array an "
            "argument and name it in `inout=`"
        )
        return variable

    @property
    def value(self) -> Value:
        if not self.program.is_open:
            raise TraceError("a traced array has been used outside the call that made it")
        if self.fault:
            raise TraceError(self.fault)
        if self.alias and (current := self.alias.base.value) is not self._made_from:
            self.outline, self._made_from = self.alias.read(current), current
        return self.outline

    @property
    def root(self) -> "Variable":
        return self.alias.base.root if self.alias else self

    def sample(self, fill: int = 1) -> Any:
        return self.kind.sample(self.outline.dtype, self.outline.shape, fill)

    def __repr__(self) -> str:
        return f"Traced({self.outline.dtype}{list(self.outline.shape)})"


def is_real_number(operand: Any) -> bool:
    """Such a one goes into the kernel's text."""
    return type(operand) in NUMBERS[:3] or isinstance(operand, np.generic) and operand.dtype.kind in "biuf"


def value_of(operand: Any) -> Value:
    if isinstance(operand, Variable):
        return operand.value
    if not isinstance(operand, Value) and not is_real_number(operand):
        raise TypeError(f"sparsec takes SciPy, NumPy, PyTorch and JAX arrays and numbers, not {type(operand).__name__}")
    return operand if isinstance(operand, Value) else Value.constant(operand)
