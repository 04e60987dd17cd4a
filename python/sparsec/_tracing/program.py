"""Builds the `.sparse` text of the kernel while a function is traced.

Each operation becomes one `let`. That costs nothing, since the compiler inlines a `let` into its users where it can. At
the end, `Program.source` drops the unused ones, and turns a `let` that is only returned into an assignment:

```text
let t[i] = sum[j](a[i, j] * x[j])           let t[i] = sum[j](a[i, j] * x[j])
let t1[i] = -x[i]                     ->    out[i] = 2.0 * t[i]
let t2[i] = 2.0 * t[i]   (returned)
```
"""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._elements import DTYPES, DType, check_range, element_of
from .._libraries import NUMBERS, is_cupy, library_of
from .._libraries.gpu import Native
from .._native import DeviceTensor
from .._tensor import read
from .errors import TraceError
from .value import Size, Value, cast, is_half, literal

_RESERVED = {"kernel", "format", "let", "static", "inout", "inf", "sum", "prod", "min", "max", "any", "all"}

# Matches a format's name or its `{ ... }` body. Any other text from `out_format` would be parsed as part of the
# signature.
_FORMAT = re.compile(r"\w+(<[\d, ]*>)?|\{[^{}/]*\}")


class OperandInfo(Protocol):
    """What tracing needs to know of an operand."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def element(self) -> str: ...
    @property
    def format(self) -> str: ...
    @property
    def is_dense(self) -> bool: ...
    @property
    def kind(self) -> str: ...


class Formula(NamedTuple):
    """A Python number that is computed from the arguments, such as `1 - damping`.

    Python evaluates it before each call and passes it as a parameter, so it follows Python's rules for range and type.
    """

    operator: Callable[..., Any]
    # Each operand is `(index, _)` for the earlier parameter with that index, or `(None, constant)`.
    operands: Sequence[tuple[int | None, Any]]
    # The type that the result had when it was traced, which the kernel's parameter assumes.
    traced_type: type | None = None

    def evaluate(self, arguments: Sequence[Any]) -> Any:
        result = self.operator(*(constant if index is None else arguments[index] for index, constant in self.operands))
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
    # The caller's object in the call that is being traced.
    array: Any


class _Let(NamedTuple):
    indices: Sequence[str]
    expression: str
    reads: set[str]


class _Stored(NamedTuple):
    """A temporary that is declared as an extra result of the kernel.

    Unlike a `let`, a result can be the target of a scatter, and can be given a format.
    """

    value: Value
    format: str
    statements: Sequence[str]
    reads: set[str]


class Check(NamedTuple):
    """A run-time check for values that the library would reject, or would treat differently from the kernel."""

    # A boolean scalar. The call raises if it is true.
    has_failed: Value
    error: type[Exception]
    message: str


class Program:
    """The kernel under construction: its parameters, its temporaries, and the checks that a call must make."""

    def __init__(self, name: str) -> None:
        self._name = _identifier(name, "traced")
        self._taken = set(_RESERVED)
        self._parameters: list[_Parameter] = []
        self._temporaries: dict[str, _Let | _Stored] = {}
        self._indices: list[str] = []
        # By the `id` of a captured array: its parameter, the array, and a copy with which to detect changes.
        self._captures: dict[int, tuple[Value, Any, Native]] = {}
        # The parameters that hold sizes, by the index of the array's parameter and the axis.
        self._sizes: dict[tuple[int, int], Value] = {}
        # These three become the fields of `Trace` with the same names.
        self.captured: list[Any] = []
        self.ranges: list[tuple[int, DType]] = []
        self.nonempty: list[tuple[int, int]] = []
        self.checks: list[Check] = []
        # Whether the function has seen an array's size, so that the trace holds only for these exact shapes.
        self.reads_a_shape = False
        # Whether a sparse value is assumed to become dense only because a scalar's value is unknown, as in `a > t` or
        # `a ** p`. Tracing with that scalar as a constant may keep it sparse.
        self.needs_scalar_value = False
        # Whether a parameter is on the GPU, and whether one is CuPy's. CuPy then takes the place of NumPy and SciPy.
        self.is_on_gpu = self.has_cupy = False
        # Whether a parameter has far more rows or columns than entries.
        self.has_hypersparse = False
        # False once the trace has ended, after which its proxies must not be used.
        self.is_open = True

    def _fresh_name(self, stem: str) -> str:
        numbered = (f"{stem}{suffix}" for suffix in itertools.count(1))
        name = next(candidate for candidate in itertools.chain([stem], numbered) if candidate not in self._taken)
        self._taken.add(name)
        return name

    def indices(self, count: int) -> list[str]:
        """The names of the first `count` index variables. All statements use the same names."""
        while len(self._indices) < count:
            self._indices.append(self._fresh_name("ijklmnpqr"[len(self._indices) % 9]))
        return self._indices[:count]

    def parameter(self, name: str, operand: OperandInfo, array: Any, is_static: bool = False) -> Value:
        name, param_index = self._fresh_name(_identifier(name, "operand")), len(self._parameters)
        sizes = (
            Size(size, self._fresh_name(f"{name}_{axis}"), (param_index, axis))
            for axis, size in enumerate(operand.shape)
        )
        dtype, is_sparse = DTYPES[operand.element], not operand.is_dense and "implicitVal" not in operand.format
        fill_value, format = (dtype.type(0), operand.format) if is_sparse else (None, None)
        value = Value(
            name, tuple(range(len(operand.shape))), tuple(sizes), dtype, type(array) in NUMBERS, fill_value, format
        )
        value = replace(value, may_be_absent=is_sparse)
        self.has_hypersparse |= operand.kind.endswith("hypersparse")
        self.is_on_gpu |= isinstance(operand, DeviceTensor)
        self.has_cupy |= is_cupy(library_of(type(array)) or getattr(array, "_library", None))  # type: ignore[arg-type]
        self._parameters.append(_Parameter(value, operand.format, is_static, array))
        return value

    def parameter_index(self, value: Value) -> int | None:
        """The index of the parameter of which `value` is a view, or `None` if it is not a view of a parameter."""
        return next((index for index, param in enumerate(self._parameters) if param.value.name == value.name), None)

    def capture(self, array: Any) -> Value:
        """Adds a parameter for an array that is not traced, such as one that the function made. Each call passes it."""
        if id(array) not in self._captures:
            operand = read(array, copies_indices=True)
            self._captures[id(array)] = self.parameter("captured", operand, array), array, operand.copy()
            self.captured.append(array)
        return self._require_unchanged(*self._captures[id(array)])

    @staticmethod
    def _require_unchanged(value: Value, array: Any, snapshot: Native) -> Value:
        """Returns `value`, after checking that the captured `array` still equals its `snapshot`."""
        if not read(array).is_identical_to(snapshot):
            raise TraceError(
                "the function changes an array that is not traced after it has used it. Change a copy, or make the "
                "array an argument and name it in `inout=`"
            )
        return value

    def derive(self, operator: Callable[..., Any], values: Sequence[Value]) -> Value:
        """Adds a parameter for the Python number `operator(*values)`. Each value is a parameter or a constant."""
        formula = Formula(operator, [(self.parameter_index(value), value.fill_value) for value in values])
        number = formula.evaluate([param.array for param in self._parameters])
        self.captured.append(formula._replace(traced_type=type(number)))
        return self.parameter("derived", read(number), number)

    def count(self, sizes: Sequence[Size]) -> Value:
        """The product of `sizes`, as a Python number that each call works out, so that the trace serves any shape."""
        factors = [self._size(*size.source) for size in sizes if size.source and size.value != 1]
        if all(factor.name is None for factor in factors):
            return Value.constant(reduce(_multiply_as_floats, [factor.fill_value for factor in factors] or [1]))
        return reduce(lambda *pair: self.derive(_multiply_as_floats, pair), factors)

    def _size(self, param_index: int, axis: int) -> Value:
        param = self._parameters[param_index]
        # A parameter would keep what is computed from a `static` array from being prepared once.
        if param.is_static:
            self.reads_a_shape = True
            return Value.constant(param.value.shape[axis])
        if (param_index, axis) not in self._sizes:
            self._sizes[param_index, axis] = self.derive(_axis_size, [param.value, Value.constant(axis)])
        return self._sizes[param_index, axis]

    def require_range(self, value: Value, dtype: DType) -> None:
        """If `value` is a Python integer, ensures that it fits `dtype`, as NumPy does.

        A constant is checked now, a parameter before each call, and a computed value by the kernel.
        """
        if not value.is_weak or dtype.kind not in "iu" or value.dtype.kind not in "iu":
            return
        if value.name is None:
            check_range(value.fill_value, dtype)
        elif (param_index := self.parameter_index(value)) is not None:
            self.ranges.append((param_index, dtype))
        elif dtype != value.dtype:
            statement = Statement(self)
            changes = f"{statement.read(value, [], dtype)} != {statement.read(value, [])}"
            has_failed = statement.define([], [], changes, DTYPES["bool"])
            self.checks.append(Check(has_failed, OverflowError, f"an integer is out of bounds for {dtype}"))

    def require_elements(self, size: Size) -> None:
        """Has each call check that an axis of this `size`, which `min` or `max` reduces, is not empty."""
        if size.source and size.value != 1 and size.source not in self.nonempty:
            self.nonempty.append(size.source)

    def source(self, results: Sequence[Value], formats: Sequence[str]) -> str:
        """The kernel's text, with only the temporaries that `results` need.

        Stored temporaries follow as extra results.
        """
        for capture in self._captures.values():
            self._require_unchanged(*capture)
        names = [result.name for result in results]
        read: set[str] = set()
        temporaries: dict[str, _Let | _Stored] = {}
        for name, temporary in reversed(self._temporaries.items()):
            if name in read or name in names:
                temporaries[name] = temporary
                read |= temporary.reads
        declared, assignments = [], []
        for value, format in zip(results, formats, strict=True):
            if not _FORMAT.fullmatch(format.strip()):
                raise ValueError(f"{format!r} is not a format, such as 'csr' or 'bsr<4, 4>'")
            # If nothing else reads a result's `let`, assign its expression to the result directly.
            is_only_returned = value.name not in read and names.count(value.name) == 1
            let = temporaries.get(value.name or "")
            if isinstance(let, _Let) and is_only_returned and value.subscripts == tuple(range(value.ndim)):
                indices, expression, _ = let
                del temporaries[value.name or ""]
            else:
                indices = self.indices(value.ndim)
                expression = Statement(self).read(value, indices)
            name = self._fresh_name("out")
            declared.append(f"{name}: {_type(value, format)}")
            assignments.append(f"{_element(name, indices)} = {expression}")
        body: list[str] = []
        for name, temporary in reversed(temporaries.items()):
            if isinstance(temporary, _Let):
                body.append(f"let {_element(name, temporary.indices)} = {temporary.expression}")
            else:
                declared.append(f"{name}: {_type(temporary.value, temporary.format)}")
                body += temporary.statements
        parameters = [
            f"{'static ' if is_static else ''}{value.name}: {_type(value, format)}"
            for value, format, is_static, _ in self._parameters
        ]
        signature = f"kernel {self._name}({', '.join(parameters)}) -> ({', '.join(declared)})"
        return "\n    ".join([f"{signature} {{", *body, *assignments]) + "\n}\n"


class Statement:
    """Builds the definition of one temporary: `read` gives the text of each operand, and `define` adds the statement."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._reads: set[str] = set()
        self._absent: list[Value] = []
        # The subscripts that the reads have used.
        self.used: set[str] = set()

    def read(self, value: Value, subscripts: Sequence[str], dtype: DType | None = None) -> str:
        """The text that reads `value` at `subscripts`, one for each axis, and casts it to `dtype`."""
        dtype = value.dtype if dtype is None else dtype
        if value.name is None:
            return literal(value.fill_value, dtype)
        tensor_subscripts = [subscripts[axis] if isinstance(axis, int) else axis for axis in value.subscripts]
        self.used.update(tensor_subscripts)
        self._reads.add(value.name)
        self._absent += [value] * value.may_be_absent
        text = _element(value.name, tensor_subscripts)
        text = f"dense({text})" if value.is_read_as_dense else text
        # The language keeps a half-precision `let` in `f32`, whereas the libraries round after each operation.
        if is_half(value.dtype) and isinstance(self._program._temporaries.get(value.name), _Let):
            text = cast(text, value.dtype)
        return text if dtype == value.dtype else cast(text, dtype)

    def broadcast(self, value: Value, indices: Sequence[str], sizes: Sequence[Size]) -> list[str]:
        """The subscripts with which to read `value` when it is broadcast to `sizes`, aligned at the last axis."""
        pairs = list(zip(indices, sizes))[len(sizes) - value.ndim :]
        return [
            index if value_size.value == size.value else "0" for value_size, (index, size) in zip(value.sizes, pairs)
        ]

    def define(
        self,
        indices: Sequence[str],
        sizes: Sequence[Size],
        expression: str,
        dtype: DType,
        fill_value: Any = None,
        format: str | None = None,
    ) -> Value:
        """Adds `let t[indices] = expression`, and returns its value. Indices that no read used are left out."""
        # The language computes with 8- and 16-bit integers in 32 bits, whereas NumPy wraps after each operation.
        if dtype.kind in "iu" and dtype.itemsize < 4:
            expression = cast(expression, dtype)
        name, axes = self._program._fresh_name("t"), [axis for axis, index in enumerate(indices) if index in self.used]
        self._program._temporaries[name] = _Let([indices[axis] for axis in axes], expression, self._reads)
        value = Value(name, tuple(axes), tuple(sizes), dtype, False, fill_value, format)
        is_reduced = all(read.is_reduced and not read.has_a_pattern for read in self._absent)
        return replace(value, may_be_absent=bool(self._absent), is_reduced=is_reduced)

    def define_stored(self, start: Value, format: str, *additions: Callable[[Value], str]) -> Value:
        """Adds a stored temporary in `format`, initialised from `start`.

        Each of the `additions` takes the temporary, and returns the text of a further statement that updates it.
        """
        name, indices = self._program._fresh_name("t"), self._program.indices(start.ndim)
        value = Value(name, tuple(range(start.ndim)), start.sizes, start.dtype)
        statements = [
            f"{_element(name, indices)} = {self.read(start, indices)}",
            *(addition(value) for addition in additions),
        ]
        self._program._temporaries[name] = _Stored(value, format, statements, self._reads)
        return value


def _axis_size(array: Any, axis: int) -> int:
    return int(np.shape(array)[axis])


def _multiply_as_floats(left: float, right: float) -> float:
    """A hypersparse array may have more elements than 64 bits can count."""
    return float(left) * right


def _identifier(name: str, otherwise: str) -> str:
    """`name` if it is a valid identifier in the language, and `otherwise` if not."""
    return name if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and name not in _RESERVED else otherwise


def _element(name: str, subscripts: Sequence[str]) -> str:
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


def _type(value: Value, format: str) -> str:
    shaped = _element(element_of(value.dtype), [str(size) for size in value.sizes])
    return shaped if format == "dense" else f"{shaped} {format}"
