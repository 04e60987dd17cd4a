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
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._elements import DTYPES, DType, check_range, element_of
from .._libraries import NUMBERS, PYDATA, is_cupy, library_of
from .._libraries.gpu import Native
from .._native import DeviceTensor
from .._tensor import read
from .errors import TraceError, unsupported
from .value import Size, Value, cast, is_half, literal

_RESERVED = {"kernel", "format", "let", "static", "inout", "inf", "sum", "prod", "min", "max", "any", "all"}
_RESERVED |= {"var", "while", "for", "in", "scan", "reversed", "true", "false"}

# Stands for a size in a statement's text, since its name is settled only at the end.
_SIZE_MARK = re.compile(r"\$(\d+)")

_NO_ELEMENTS = "an empty selection has no `min` or `max`"

# The program of the innermost trace that is running, for functions that may be given no traced argument.
active: "ContextVar[Any]" = ContextVar("active", default=None)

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


class _Block(NamedTuple):
    """Any other definition of a temporary: a `let` of a whole array, a `var` and its updates, or a loop."""

    lines: Sequence[str]
    reads: set[str]


_Scope = dict[str, _Let | _Block]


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
        self._suffixes: dict[str, Iterator[int]] = {}
        self._parameters: list[_Parameter] = []
        # The temporaries of the kernel, and then those of each loop whose body is being traced.
        self._scopes: list[_Scope] = [{}]
        self._lets: set[str] = set()
        # The temporaries of the loop bodies that have ended.
        self._expired: set[str] = set()
        # For each expression and each `let`, the first `let` that is computed alike.
        self._first_lets: dict[str, str] = {}
        self._marked_sizes: list[Size] = []
        self._has_fixed_sizes = False
        # The coordinates that each mask selects, by its `fingerprint`.
        self.selections: dict[str, Value] = {}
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
        # Whether the function has made an array with `np.zeros` or the like, and whether it gets a proxy for such one.
        self.has_made_an_array = self.traces_made_arrays = False
        # False once the trace has ended, after which its proxies must not be used.
        self.is_open = True

    def fresh_name(self, stem: str) -> str:
        numbered = (f"{stem}{suffix}" for suffix in self._suffixes.setdefault(stem, itertools.count(1)))
        name = next(candidate for candidate in itertools.chain([stem], numbered) if candidate not in self._taken)
        self._taken.add(name)
        return name

    def fix_sizes(self, *values: Value) -> None:
        """Writes every size as a number, so that an operation on `values` can compute with their shapes."""
        if not all(value.has_known_shape for value in values):
            raise unsupported("a use of the size of a selection by a mask; keep the shape with `np.where`")
        self.reads_a_shape = self._has_fixed_sizes = True

    def size_text(self, size: Size) -> str:
        self._marked_sizes.append(size)
        return f"${len(self._marked_sizes) - 1}"

    def type_text(self, value: Value, format: str) -> str:
        shaped = _element(element_of(value.dtype), list(map(self.size_text, value.sizes)))
        return shaped if format == "dense" else f"{shaped} {format}"

    @property
    def scope(self) -> object:
        """Identifies the loop body that is being traced, or else the kernel."""
        return self._scopes[-1]

    @property
    def progress(self) -> int:
        """A number that grows with each operation that is traced."""
        return len(self._lets)

    def is_visible(self, value: Value) -> bool:
        return value.name not in self._expired

    def fingerprint(self, text: str) -> str:
        """`text`, in a form that is the same for all temporaries that are computed alike."""
        return re.sub(r"\w+", lambda name: self._first_lets.get(name[0], name[0]), text)

    def add_let(self, indices: Sequence[str] | None, expression: str, reads: set[str]) -> str:
        """Adds a `let` in index notation, or with no `indices`, one of a whole array. Returns its name."""
        self._lets.add(name := self.fresh_name("t"))
        self._scopes[-1][name] = (
            _Block([f"let {name} = {expression}"], reads) if indices is None else _Let(indices, expression, reads)
        )
        self._first_lets[name] = self._first_lets.setdefault(self.fingerprint(f"{indices} {expression}"), name)
        return name

    def add_block(self, names: Sequence[str], lines: Sequence[str], reads: set[str]) -> None:
        """Adds `lines`, which define the temporaries `names`. They are kept if any of those is needed."""
        first, *others = names
        self._scopes[-1] |= {first: _Block(lines, reads)} | {name: _Block([], {first}) for name in others}

    def open_scope(self) -> None:
        self._scopes.append({})

    def close_scope(self, needed: set[str]) -> tuple[list[str], set[str]]:
        """Ends a loop's body. Returns the lines that define the `needed` names, and all the names that are read."""
        scope = self._scopes.pop()
        self._expired.update(scope)
        live, reads = _live(scope, needed)
        return _lines(live), reads | needed

    def whole(self, value: Value) -> Value:
        """The same array as a tensor of its own, which a function of whole arrays can take by name."""
        if value.is_whole:
            return value
        statement, indices = Statement(self), self.indices(value.ndim)
        text = statement.read(value, indices) if value.name else cast(statement.read(value, []), value.dtype)
        copy = statement.define(indices, value.sizes, text, value.dtype)
        if not copy.is_whole:
            sizes = ", ".join("-1" if size.selected else self.size_text(size) for size in value.sizes)
            name = self.add_let(None, f"reshape({copy.name}, {sizes})", {str(copy.name)})
            copy = replace(copy, name=name, subscripts=tuple(range(value.ndim)))
        value = replace(value, fill_value=value.fill_value if value.name else None, format=value.matching_format())
        mask = value.mask and self.whole(value.mask)
        return replace(value, name=copy.name, subscripts=copy.subscripts, mask=mask, is_read_as_dense=False)

    def indices(self, count: int) -> list[str]:
        """The names of the first `count` index variables. All statements use the same names."""
        while len(self._indices) < count:
            self._indices.append(self.fresh_name("ijklmnpqr"[len(self._indices) % 9]))
        return self._indices[:count]

    def parameter(self, name: str, operand: OperandInfo, array: Any, is_static: bool = False) -> Value:
        name, param_index = self.fresh_name(_identifier(name, "operand")), len(self._parameters)
        sizes = (
            Size(size, self.fresh_name(f"{name}_{axis}"), (param_index, axis))
            for axis, size in enumerate(operand.shape)
        )
        dtype, is_sparse = DTYPES[operand.element], not operand.is_dense and "implicitVal" not in operand.format
        fill_value, format = (dtype.type(0), operand.format) if is_sparse else (None, None)
        value = Value(
            name, tuple(range(len(operand.shape))), tuple(sizes), dtype, type(array) in NUMBERS, fill_value, format
        )
        value = replace(value, may_be_absent=is_sparse)
        is_pydatas = library_of(type(array)) is PYDATA  # type: ignore[arg-type]
        if is_pydatas and not is_sparse and value.ndim and np.isfinite(array.fill_value):
            value = replace(value, fill_value=array.fill_value)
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
        factors = [self._size(size) for size in sizes if size.value != 1 and not size.selected]
        if all(factor.name is None for factor in factors):
            count = Value.constant(reduce(_multiply_as_floats, [factor.fill_value for factor in factors] or [1]))
        else:
            count = reduce(lambda *pair: self.derive(_multiply_as_floats, pair), factors)
        for selected in (size.selected for size in sizes if size.selected):
            statement = Statement(self)
            text = f"{statement.read(count, [])} * count({statement.whole(selected)})"
            count = replace(statement.define([], [], cast(text, count.dtype), count.dtype), is_weak=True)
        return count

    def _size(self, size: Size) -> Value:
        if size.source is None:
            return Value.constant(size.value)
        param_index, axis = size.source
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
        elif size.selected:
            statement = Statement(self)
            is_empty = statement.define([], [], f"count({statement.whole(size.selected)}) == 0", DTYPES["bool"])
            self.checks.append(Check(is_empty, ValueError, _NO_ELEMENTS))
        elif not size.source and not size.value:
            raise ValueError(_NO_ELEMENTS)

    def source(self, results: Sequence[Value], formats: Sequence[str]) -> str:
        """The kernel's text, with only the temporaries that `results` need."""
        for capture in self._captures.values():
            self._require_unchanged(*capture)
        # A size that depends on the data passes to a result only in the assignment of a whole array.
        results = [value if value.has_known_shape else self.whole(value) for value in results]
        names = [result.name for result in results]
        temporaries, read = _live(self._scopes[0], {name for name in names if name})
        declared, assignments = [], []
        for value, format in zip(results, formats, strict=True):
            if not _FORMAT.fullmatch(format.strip()):
                raise ValueError(f"{format!r} is not a format, such as 'csr' or 'bsr<4, 4>'")
            # If nothing else reads a result's `let`, assign its expression to the result directly.
            is_only_returned = value.name not in read and names.count(value.name) == 1
            let = temporaries.get(value.name or "")
            indices: Sequence[str] = self.indices(value.ndim)
            if not value.has_known_shape:
                indices, expression = [], Statement(self).whole(value)
            elif isinstance(let, _Let) and is_only_returned and value.is_whole:
                indices, expression, _ = let
                del temporaries[value.name or ""]
            else:
                expression = Statement(self).read(value, indices)
            name = self.fresh_name("out")
            declared.append(f"{name}: {self.type_text(value, format)}")
            assignments.append(f"{_element(name, indices)} = {expression}")
        parameters = [
            f"{'static ' if is_static else ''}{value.name}: {self.type_text(value, format)}"
            for value, format, is_static, _ in self._parameters
        ]
        signature = f"kernel {self._name}({', '.join(parameters)}) -> ({', '.join(declared)})"
        text = "\n    ".join([f"{signature} {{", *_lines(temporaries), *assignments]) + "\n}\n"
        return _SIZE_MARK.sub(self._size_name, text)

    def _size_name(self, mark: re.Match[str]) -> str:
        size = self._marked_sizes[int(mark[1])]
        return str(size.value if self._has_fixed_sizes and not size.selected else size)


def _live(scope: _Scope, needed: set[str]) -> tuple[_Scope, set[str]]:
    """The temporaries of `scope` on which the `needed` names depend, and the names that those read."""
    live: _Scope = {}
    reads: set[str] = set()
    for name, temporary in reversed(scope.items()):
        if name in reads or name in needed:
            live[name] = temporary
            reads |= temporary.reads
    return dict(reversed(live.items())), reads


def _lines(scope: _Scope) -> list[str]:
    lines: list[str] = []
    for name, temporary in scope.items():
        if isinstance(temporary, _Let):
            lines.append(f"let {_element(name, temporary.indices)} = {temporary.expression}")
        else:
            lines += temporary.lines
    return lines


class Statement:
    """Builds the definition of one temporary: `read` gives the text of each operand, and `define` adds the statement."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.reads: set[str] = set()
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
        return self._convert(value, _element(value.name, tensor_subscripts), dtype)

    def whole(self, value: Value, dtype: DType | None = None) -> str:
        """The text that reads all of `value`, as a function of whole arrays needs it."""
        value, dtype = self._program.whole(value), value.dtype if dtype is None else dtype
        return self._convert(value, value.name, dtype) if value.name else cast(self.read(value, [], dtype), dtype)

    def _convert(self, value: Value, text: str, dtype: DType) -> str:
        """Notes that `text` reads `value`, and adds the conversions that the read needs."""
        if not self._program.is_visible(value):
            raise TraceError("an array that a loop's body made is used outside it; return it as part of the state")
        self.reads.add(str(value.name))
        self._absent += [value] * value.may_be_absent
        text = f"dense({text})" if value.is_read_as_dense else text
        # The language keeps a half-precision `let` in `f32`, whereas the libraries round after each operation.
        if is_half(value.dtype) and value.name in self._program._lets:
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
        axes = [axis for axis, index in enumerate(indices) if index in self.used]
        name = self._program.add_let([indices[axis] for axis in axes], expression, self.reads)
        return self._with_absence(Value(name, tuple(axes), tuple(sizes), dtype, False, fill_value, format))

    def define_whole(
        self, sizes: Sequence[Size], expression: str, dtype: DType, fill_value: Any = None, format: str | None = None
    ) -> Value:
        """Adds `let t = expression`, and returns its value."""
        name = self._program.add_let(None, expression, self.reads)
        return self._with_absence(Value(name, tuple(range(len(sizes))), tuple(sizes), dtype, False, fill_value, format))

    def define_several(self, sizes: Sequence[Size], expression: str, dtypes: Sequence[DType]) -> list[Value]:
        """Adds `let t, u = expression`, for a function with several dense results of one shape."""
        names = [self._program.fresh_name("t") for _ in dtypes]
        self._program._lets.update(names)
        self._program.add_block(names, [f"let {', '.join(names)} = {expression}"], self.reads)
        return [Value(name, tuple(range(len(sizes))), tuple(sizes), dtype) for name, dtype in zip(names, dtypes)]

    def _with_absence(self, value: Value) -> Value:
        is_reduced = all(read.is_reduced and not read.has_a_pattern for read in self._absent)
        return replace(value, may_be_absent=bool(self._absent), is_reduced=is_reduced)

    def declare(self, start: Value, sizes: Sequence[Size], format: str) -> tuple[Value, str]:
        """A new `var` in `format`, and the line that declares it. `start` is its first value, or a scalar."""
        value = Value(self._program.fresh_name("v"), tuple(range(len(sizes))), tuple(sizes), start.dtype)
        if value.has_known_shape:
            start = start.unexpanded if start.unexpanded and not start.unexpanded.ndim else start
            return value, f"var {value.name}: {self._program.type_text(value, format)} = {self.whole(start)}"
        if format != "dense":
            raise unsupported("this use of a sparse selection by a mask; select by an array of indices")
        return value, f"var {value.name} = dense({self.whole(start)})"

    def define_stored(
        self, start: Value, format: str, *updates: Callable[[Value], str], sizes: Sequence[Size] | None = None
    ) -> Value:
        """Adds a `var`, which unlike a `let` has a format and can be scattered into.

        Each of the `updates` takes the variable, and returns the text of a further statement that changes it.
        """
        value, declaration = self.declare(start, start.sizes if sizes is None else sizes, format)
        self._program.add_block([str(value.name)], [declaration, *(update(value) for update in updates)], self.reads)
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
