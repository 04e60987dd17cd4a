"""The kernel that a trace is writing. Each operation is a `let`, which the compiler merges into its users."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from .._elements import DTYPES, DType, check_range, element_of
from .._tensor import read
from .value import Size, Value, cast, literal

_RESERVED = {"kernel", "format", "let", "static", "inout", "inf", "sum", "prod", "min", "max", "any", "all"}

# A format's name, or its body. Anything more would be read as part of the signature.
_FORMAT = re.compile(r"\w+(<[\d, ]*>)?|\{[^{}/]*\}")


class TraceError(TypeError):
    """A jitted function has done something with an array that cannot be compiled."""


class Described(Protocol):
    """What tracing needs to know of an operand."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def element(self) -> str: ...
    @property
    def format(self) -> str: ...
    @property
    def is_dense(self) -> bool: ...


class Formula(NamedTuple):
    """Arithmetic on Python numbers alone. Python works it out for each call, so it has Python's range and types."""

    operator: Callable[..., Any]
    # Each is the number of an earlier parameter, or else a constant.
    operands: Sequence[tuple[int | None, Any]]
    traced_type: type | None = None

    def evaluate(self, arguments: Sequence[Any]) -> Any:
        result = self.operator(*(own if number is None else arguments[number] for number, own in self.operands))
        if self.traced_type not in (None, type(result)) or type(result) is int and not -(2**63) <= result < 2**63:
            raise TraceError(
                f"`{self.operator.__name__}` of Python numbers gives one of more than 64 bits, or of another type than "
                "in an earlier call; use floats, or name the arguments in `static=`"
            )
        return result


class _Parameter(NamedTuple):
    value: Value
    format: str
    is_static: bool
    # The Python number that it is while tracing, if it is one.
    number: Any


class _Let(NamedTuple):
    indices: Sequence[str]
    expression: str


class Program:
    def __init__(self, name: str) -> None:
        self._name = _spelled(name, "traced")
        self._taken = set(_RESERVED)
        self._parameters: list[_Parameter] = []
        self._lets: dict[str, _Let] = {}
        self._read: set[str] = set()
        self._indices: list[str] = []
        self._captures: dict[int, Value] = {}
        self.captured: list[Any] = []
        self.ranges: list[tuple[int, DType]] = []
        self.reads_a_shape = False
        self.is_open = True

    def _fresh(self, stem: str) -> str:
        numbered = (f"{stem}{number}" for number in itertools.count(1))
        name = next(own for own in itertools.chain([stem], numbered) if own not in self._taken)
        self._taken.add(name)
        return name

    def indices(self, count: int) -> list[str]:
        while len(self._indices) < count:
            self._indices.append(self._fresh("ijklmnpqr"[len(self._indices) % 9]))
        return self._indices[:count]

    def parameter(self, name: str, operand: Described, is_static: bool = False, number: Any = None) -> Value:
        name = self._fresh(_spelled(name, "operand"))
        sizes = tuple(Size(size, self._fresh(f"{name}_{axis}")) for axis, size in enumerate(operand.shape))
        dtype, is_sparse = DTYPES[operand.element], not operand.is_dense and "implicitVal" not in operand.format
        fill, format = (dtype.type(0), operand.format) if is_sparse else (None, None)
        value = Value(name, tuple(range(len(sizes))), sizes, dtype, number is not None, fill, format)
        self._parameters.append(_Parameter(value, operand.format, is_static, number))
        return value

    def capture(self, array: Any) -> Value:
        """A further parameter, which each call reads from `array`."""
        if id(array) not in self._captures:
            self._captures[id(array)] = self.parameter(
                "captured", read(array), number=array if type(array) is complex else None
            )
            self.captured.append(array)
        return self._captures[id(array)]

    def derive(self, operator: Callable[..., Any], values: Sequence[Value]) -> Value:
        """A further parameter, which is what `operator` makes of these Python numbers."""
        names = [own.value.name for own in self._parameters]
        formula = Formula(operator, [(names.index(own.name) if own.name else None, own.fill) for own in values])
        number = formula.evaluate([own.number for own in self._parameters])
        self.captured.append(formula._replace(traced_type=type(number)))
        return self.parameter("derived", read(number), number=number)

    def require_range(self, value: Value, dtype: DType) -> None:
        """Where `value` is a Python integer, sees that it fits `dtype`."""
        if value.is_weak and dtype.kind in "iu":
            if value.name is None:
                check_range(value.fill, dtype)
            self.ranges += [
                (number, dtype) for number, own in enumerate(self._parameters) if own.value.name == value.name
            ]

    def source(self, results: Sequence[Value], formats: Sequence[str | None]) -> str:
        """The whole kernel. A result that nothing else reads takes the place of its `let`."""
        lets, declared, assignments = dict(self._lets), [], []
        for value, format in zip(results, formats):
            if format is not None and not _FORMAT.fullmatch(format.strip()):
                raise ValueError(f"{format!r} is not a format, such as 'csr' or 'bsr<4, 4>'")
            is_whole = value.subscripts == tuple(range(value.ndim))
            is_its_own = value.name not in self._read and sum(own.name == value.name for own in results) == 1
            if value.name in lets and is_whole and is_its_own:
                indices, expression = lets.pop(value.name)
            else:
                indices = self.indices(value.ndim)
                expression = Statement(self).read(value, indices)
            name = self._fresh("out")
            declared.append(f"{name}: {_type(value, (value.ndim and format) or value.result_format())}")
            assignments.append(f"    {_element(name, indices)} = {expression}\n")
        parameters = [
            f"{'static ' if is_static else ''}{value.name}: {_type(value, format)}"
            for value, format, is_static, _ in self._parameters
        ]
        body = [f"    let {_element(name, indices)} = {expression}\n" for name, (indices, expression) in lets.items()]
        signature = f"kernel {self._name}({', '.join(parameters)}) -> ({', '.join(declared)})"
        return f"{signature} {{\n{''.join(body + assignments)}}}\n"


class Statement:
    """One `let` on its way into a program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.used: set[str] = set()

    def read(self, value: Value, subscripts: Sequence[str], dtype: DType | None = None) -> str:
        """The element of `value` with one of the `subscripts` for each axis, as a number of type `dtype`."""
        dtype = value.dtype if dtype is None else dtype
        if value.name is None:
            return literal(value.fill, dtype)
        own = [subscripts[axis] if isinstance(axis, int) else axis for axis in value.subscripts]
        self.used.update(own)
        self._program._read.add(value.name)
        return _element(value.name, own) if dtype == value.dtype else cast(_element(value.name, own), dtype)

    def broadcast(self, value: Value, indices: Sequence[str], sizes: Sequence[Size]) -> list[str]:
        """The subscripts of `value`, whose axes meet the last of these `indices`."""
        pairs = list(zip(indices, sizes))[len(sizes) - value.ndim :]
        return [index if own.value == size.value else "0" for own, (index, size) in zip(value.sizes, pairs)]

    def define(
        self,
        indices: Sequence[str],
        sizes: Sequence[Size],
        expression: str,
        dtype: DType,
        fill: Any = None,
        format: str | None = None,
    ) -> Value:
        # The language computes with narrower integers in 32 bits, where NumPy wraps them.
        if dtype.kind in "iu" and dtype.itemsize < 4:
            expression = cast(expression, dtype)
        name, axes = self._program._fresh("t"), [axis for axis, index in enumerate(indices) if index in self.used]
        self._program._lets[name] = _Let([indices[axis] for axis in axes], expression)
        return Value(name, tuple(axes), tuple(sizes), dtype, False, fill, format)


def _spelled(name: str, otherwise: str) -> str:
    return name if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name not in _RESERVED else otherwise


def _element(name: str, subscripts: Sequence[str]) -> str:
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


def _type(value: Value, format: str) -> str:
    shaped = _element(element_of(value.dtype), [str(size) for size in value.sizes])
    return shaped if format == "dense" else f"{shaped} {format}"
