"""The kernel that a trace is writing. Each operation is a `let`, which the compiler merges into its users."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from .. import _native
from .._elements import DTYPES, DType, check_range, element_of
from .._libraries import NUMBERS
from .._tensor import read
from .errors import TraceError
from .value import Size, Value, cast, is_half, literal

_RESERVED = {"kernel", "format", "let", "static", "inout", "inf", "sum", "prod", "min", "max", "any", "all"}

# A format's name, or its body. Anything more would be read as part of the signature.
_FORMAT = re.compile(r"\w+(<[\d, ]*>)?|\{[^{}/]*\}")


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
    """A Python number that follows from the arguments. Python works it out for each call, so it has Python's range and types."""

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
    # What the caller has in this call.
    array: Any


class _Let(NamedTuple):
    indices: Sequence[str]
    expression: str
    reads: set[str]


class _Stored(NamedTuple):
    """A temporary that is a result of the kernel. Only those can be scattered into, or have a pattern of their own."""

    value: Value
    format: str
    statements: Sequence[str]
    reads: set[str]


class Check(NamedTuple):
    """A fault in the values that the library would refuse, or would answer in a way of its own."""

    is_found: Value
    error: type[Exception]
    message: str


class Program:
    def __init__(self, name: str) -> None:
        self._name = _spelled(name, "traced")
        self._taken = set(_RESERVED)
        self._parameters: list[_Parameter] = []
        self._temporaries: dict[str, _Let | _Stored] = {}
        self._indices: list[str] = []
        self._captures: dict[int, tuple[Value, Any, _native.Tensor]] = {}
        self.captured: list[Any] = []
        self.ranges: list[tuple[int, DType]] = []
        self.nonempty: list[tuple[int, int]] = []
        self.checks: list[Check] = []
        self.reads_a_shape = False
        # Whether a sparse value is taken to become dense only because a scalar is not known, as in `a > t` or `a ** p`.
        self.wants_a_scalar = False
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

    def parameter(self, name: str, operand: Described, array: Any, is_static: bool = False) -> Value:
        name, number = self._fresh(_spelled(name, "operand")), len(self._parameters)
        sizes = (Size(size, self._fresh(f"{name}_{axis}"), (number, axis)) for axis, size in enumerate(operand.shape))
        dtype, is_sparse = DTYPES[operand.element], not operand.is_dense and "implicitVal" not in operand.format
        fill, format = (dtype.type(0), operand.format) if is_sparse else (None, None)
        value = Value(name, tuple(range(len(operand.shape))), tuple(sizes), dtype, type(array) in NUMBERS, fill, format)
        value = replace(value, may_be_absent=is_sparse)
        self._parameters.append(_Parameter(value, operand.format, is_static, array))
        return value

    def number_of(self, value: Value) -> int | None:
        """That of the parameter of which `value` is a view, if it is one."""
        return next((number for number, own in enumerate(self._parameters) if own.value.name == value.name), None)

    def capture(self, array: Any) -> Value:
        """A further parameter, which each call reads from `array`."""
        if id(array) not in self._captures:
            operand = read(array, keeps=True)
            self._captures[id(array)] = self.parameter("captured", operand, array), array, operand.copy()
            self.captured.append(array)
        return self._unchanged(*self._captures[id(array)])

    @staticmethod
    def _unchanged(value: Value, array: Any, as_it_was: _native.Tensor) -> Value:
        if not read(array).is_identical_to(as_it_was):
            raise TraceError(
                "the function changes an array that is not traced after it has used it. Change a copy, or make the "
                "array an argument and name it in `inout=`"
            )
        return value

    def derive(self, operator: Callable[..., Any], values: Sequence[Value]) -> Value:
        """A further parameter: the Python number that `operator` makes of these parameters and constants."""
        formula = Formula(operator, [(self.number_of(own), own.fill) for own in values])
        number = formula.evaluate([own.array for own in self._parameters])
        self.captured.append(formula._replace(traced_type=type(number)))
        return self.parameter("derived", read(number), number)

    def require_range(self, value: Value, dtype: DType) -> None:
        """Where `value` is a Python integer, sees that it fits `dtype`."""
        if not value.is_weak or dtype.kind not in "iu" or value.dtype.kind not in "iu":
            return
        if value.name is None:
            check_range(value.fill, dtype)
        elif (number := self.number_of(value)) is not None:
            self.ranges.append((number, dtype))
        elif dtype != value.dtype:
            statement = Statement(self)
            changes = f"{statement.read(value, [], dtype)} != {statement.read(value, [])}"
            is_found = statement.define([], [], changes, DTYPES["bool"])
            self.checks.append(Check(is_found, OverflowError, f"an integer is out of bounds for {dtype}"))

    def require_elements(self, size: Size) -> None:
        """Sees that an axis which `min` or `max` reduces is not empty."""
        if size.source and size.value != 1 and size.source not in self.nonempty:
            self.nonempty.append(size.source)

    def source(self, results: Sequence[Value], formats: Sequence[str]) -> str:
        """The whole kernel, with only the temporaries that these `results` need. Those that are stored are further results."""
        for capture in self._captures.values():
            self._unchanged(*capture)
        names = [own.name for own in results]
        read: set[str] = set()
        temporaries: dict[str, _Let | _Stored] = {}
        for name, own in reversed(self._temporaries.items()):
            if name in read or name in names:
                temporaries[name] = own
                read |= own.reads
        declared, assignments = [], []
        for value, format in zip(results, formats, strict=True):
            if not _FORMAT.fullmatch(format.strip()):
                raise ValueError(f"{format!r} is not a format, such as 'csr' or 'bsr<4, 4>'")
            # A result that nothing else reads takes the place of its `let`.
            is_its_own = value.name not in read and names.count(value.name) == 1
            let = temporaries.get(value.name or "")
            if isinstance(let, _Let) and is_its_own and value.subscripts == tuple(range(value.ndim)):
                indices, expression, _ = let
                del temporaries[value.name or ""]
            else:
                indices = self.indices(value.ndim)
                expression = Statement(self).read(value, indices)
            name = self._fresh("out")
            declared.append(f"{name}: {_type(value, format)}")
            assignments.append(f"{_element(name, indices)} = {expression}")
        body: list[str] = []
        for name, own in reversed(temporaries.items()):
            if isinstance(own, _Let):
                body.append(f"let {_element(name, own.indices)} = {own.expression}")
            else:
                declared.append(f"{name}: {_type(own.value, own.format)}")
                body += own.statements
        parameters = [
            f"{'static ' if is_static else ''}{value.name}: {_type(value, format)}"
            for value, format, is_static, _ in self._parameters
        ]
        signature = f"kernel {self._name}({', '.join(parameters)}) -> ({', '.join(declared)})"
        return "\n    ".join([f"{signature} {{", *body, *assignments]) + "\n}\n"


class Statement:
    """One temporary on its way into a program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._reads: set[str] = set()
        self._may_be_absent = False
        self.used: set[str] = set()

    def read(self, value: Value, subscripts: Sequence[str], dtype: DType | None = None) -> str:
        """The element of `value` with one of the `subscripts` for each axis, as a number of type `dtype`."""
        dtype = value.dtype if dtype is None else dtype
        if value.name is None:
            return literal(value.fill, dtype)
        own = [subscripts[axis] if isinstance(axis, int) else axis for axis in value.subscripts]
        self.used.update(own)
        self._reads.add(value.name)
        self._may_be_absent |= value.may_be_absent
        text = _element(value.name, own)
        # A `let` of half precision holds `f32`, where the libraries round after each operation.
        if is_half(value.dtype) and isinstance(self._program._temporaries.get(value.name), _Let):
            text = cast(text, value.dtype)
        return text if dtype == value.dtype else cast(text, dtype)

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
        self._program._temporaries[name] = _Let([indices[axis] for axis in axes], expression, self._reads)
        return Value(name, tuple(axes), tuple(sizes), dtype, False, fill, format, may_be_absent=self._may_be_absent)

    def define_stored(self, start: Value, format: str, *additions: Callable[[Value], str]) -> Value:
        """A copy of `start` in `format`, and then the statements that the `additions` make for that copy."""
        name, indices = self._program._fresh("t"), self._program.indices(start.ndim)
        value = Value(name, tuple(range(start.ndim)), start.sizes, start.dtype)
        statements = [f"{_element(name, indices)} = {self.read(start, indices)}", *(own(value) for own in additions)]
        self._program._temporaries[name] = _Stored(value, format, statements, self._reads)
        return value


def _spelled(name: str, otherwise: str) -> str:
    return name if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name not in _RESERVED else otherwise


def _element(name: str, subscripts: Sequence[str]) -> str:
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


def _type(value: Value, format: str) -> str:
    shaped = _element(element_of(value.dtype), [str(size) for size in value.sizes])
    return shaped if format == "dense" else f"{shaped} {format}"
