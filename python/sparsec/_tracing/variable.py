"""`Variable`: a mutable array in a traced function.

A `Value` never changes, but Python's arrays do, and a change to one shows through its views. So a variable holds the
array's current value, and a view recomputes its own value whenever that of its base has been replaced.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._libraries import NUMBERS, ArrayKind
from .._tensor import kind_of, read
from .errors import TraceError
from .program import Program
from .value import Value

STALE_VIEW = (
    "an array is read after a change to another that may share its memory, such as its reshape. Copy one of them first"
)


class Alias(NamedTuple):
    """Links a view to `base`, the array whose memory it shares."""

    base: "Variable"
    # Computes the view's value from the base's. `None` for a *loose* view, such as a reshape, which shares the memory
    # only for some strides. Once either array has changed, the other cannot be read.
    read: Callable[[Value], Value] | None = None
    # The subscript that made the view, or `None` if another operation made it.
    key: Sequence[Any] | None = None


class Update(NamedTuple):
    """A change to an argument.

    After the kernel has run, `replay(array, *operands)` applies it to the caller's array.
    """

    replay: Callable[..., Any]
    operands: Sequence[tuple[Value, ArrayKind]]
    # For each operand that is an index array: its position in `operands`, and the axis of the array that it indexes.
    indices: Sequence[tuple[int, int]] = ()


class Variable:
    def __init__(self, program: Program, value: Value, kind: ArrayKind, alias: Alias | None = None) -> None:
        self.program, self.kind, self.alias = program, kind, alias
        # The last value that was computed. Its sizes and dtype are always right, but its contents may be stale or
        # unreadable, so use `value` for those.
        self.last_value = value
        # The sparse kind that belongs to the array's pattern. A dense array with a fill value, such as `exp(a)`, keeps
        # it too, so that `exp(a) - 1` can be sparse again.
        self.pattern_kind = kind if kind.layout else None
        # If the value cannot be read, the message of the error to raise.
        self.read_error: str | None = None
        # For an array that the function was given or captured: the real object, and if it must not be changed, the
        # message of the error to raise.
        self.source: Any = None
        self.write_error: str | None = None
        self.updates: list[Update] = []
        self.views: weakref.WeakSet[Variable] = weakref.WeakSet()
        # Whether it is returned as a `sparsec.Tensor`, whatever the arguments are.
        self.is_tensor = False
        # For `np.diff(a.indptr)`: the coordinates whose entries it counts (see `spellings.entries`).
        self.counted: Any = None
        self.scope = program.scope
        # For a root, how often it or a view has changed. For a loose view, that count when it was last right.
        self.changes: int = alias.base.root.changes if alias else 0
        if alias:
            alias.base.views.add(self)
            self._base_value = alias.base.last_value

    @staticmethod
    def captured(program: Program, array: Any) -> "Variable":
        """The variable for a real array that is used as an operand together with a traced one."""
        array = np.asarray(array) if isinstance(array, list | tuple | range) else array
        variable = Variable(program, program.capture(array), kind_of(array, read(array)))
        variable.source = array
        variable.write_error = (
            "the function writes traced values to an array that is not traced. Write `x = x + y`, or make the array an "
            "argument and name it in `inout=`"
        )
        return variable

    @property
    def value(self) -> Value:
        if not self.program.is_open:
            raise TraceError("a traced array has been used outside the call that made it")
        if self.read_error:
            raise TraceError(self.read_error)
        if self.alias and self.alias.read:
            current = self.alias.base.value
            if current is not self._base_value or not self.program.is_visible(self.last_value):
                self.last_value, self._base_value = self.alias.read(current), current
        elif self.alias and self.changes != self.root.changes:
            raise TraceError(STALE_VIEW)
        return self.last_value

    @property
    def root(self) -> "Variable":
        """The variable that owns the memory: this one, unless it is a view."""
        return self.alias.base.root if self.alias else self

    def sample(self, sample_value: int = 1) -> Any:
        return self.kind.sample(self.last_value.dtype, self.last_value.shape, sample_value)

    def __repr__(self) -> str:
        return f"Traced({self.last_value.dtype}{list(self.last_value.shape)})"


def is_real_number(operand: Any) -> bool:
    """Whether `operand` is a real scalar, which is written into the kernel's text as a literal."""
    return type(operand) in NUMBERS[:3] or isinstance(operand, np.generic) and operand.dtype.kind in "biuf"


def value_of(operand: Any) -> Value:
    if isinstance(operand, Variable):
        return operand.value
    if not isinstance(operand, Value) and not is_real_number(operand):
        raise TypeError(
            f"sparsec takes SciPy, NumPy, PyTorch, JAX and CuPy arrays and numbers, not {type(operand).__name__}"
        )
    return operand if isinstance(operand, Value) else Value.constant(operand)
