"""Turns a Python function into `.sparse` text, by running it on *proxies* for its arrays and recording each operation.

The user writes in the words of NumPy, SciPy, PyTorch or JAX, and the compiler sees the whole function at once, so it
can fuse the operations. With a CSR matrix `a`, `lambda a, x: 2 * (a @ x)` becomes:

```text
kernel traced(a: f64[a_0, a_1] csr, x: f64[a_1]) -> (out: f64[a_0]) {
    let t[i] = sum[j](a[i, j] * x[j])
    out[i] = 2.0 * t[i]
}
```

An array has three representations. The function holds a `Traced`, the proxy, which imitates the library's class. That
wraps a `Variable`, which is mutable and knows its views. A variable's contents at one moment are a `Value`, an
immutable view of a tensor in the kernel. An operation passes down through these modules:

    traced                   the proxy: intercepts operators, attributes and the libraries' override protocols
    attributes, functions    map a method or a function to the name of an operation
    updates                  changes in place
    dispatch                 runs one operation: `probe` finds the type of its result, and `meanings` its values
    spellings, loops         the operations that no probe can describe, found through `registry`
    elementwise, contraction, indexing, shapes, ordered, scatter
                             write the operation as a `let` or a `var`
    program                  collects the kernel's text
    outputs                  turns the kernel's results back into the function's return value
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._elements import DType
from .._libraries import library_of
from .._tensor import kind_of, wants_tensors
from . import spellings
from .errors import TraceError, refusals, unsupported
from .outputs import Collector, Outputs
from .program import OperandInfo, Program, active
from .traced import Traced, is_traced, make_proxy, stored, unwrap
from .variable import Variable

__all__ = ["Argument", "Trace", "TraceError", "is_traced", "parameter", "spellings", "stored", "trace"]


class Argument(NamedTuple):
    """An argument that becomes a parameter of the kernel."""

    name: str
    operand: OperandInfo
    is_static: bool
    # Whether the function may change it, and the caller's array is then updated.
    is_inout: bool = False
    # The caller's object. The finished trace does not keep a reference to it.
    array: Any = None


class Trace(NamedTuple):
    """A traced function: the kernel's text, and what a call must do before and after running the kernel."""

    source: str
    # What to pass for the kernel's parameters after the caller's arguments. Each is an array that the function made or
    # captured, a `Formula`, or the placeholder for a hidden argument (see `_outside`).
    captured: list[Any]
    # Pairs of a parameter's index and a dtype. That argument is a Python integer, which must fit the dtype.
    ranges: list[tuple[int, DType]]
    # Pairs of a parameter's index and an axis that must not be empty, because `min` or `max` reduces it.
    nonempty: list[tuple[int, int]]
    outputs: Outputs
    # These two are described in `Program`.
    reads_a_shape: bool
    needs_scalar_value: bool


def parameter(program: Program, argument: Argument) -> Variable:
    """Declares `argument` as a parameter of the kernel, and returns its variable."""
    name, array = argument.name, argument.array
    value = program.parameter(name, argument.operand, array, argument.is_static)
    variable = Variable(program, value, kind_of(array, argument.operand))
    variable.source = array
    if not argument.is_inout:
        variable.write_error = (
            f"the function changes `{name}`, which is its caller's. To have that array updated, take it as an argument "
            "and name it in `inout=`. To leave it alone, change a copy, or write `x = x + y`"
        )
    elif isinstance(array, list) or library_of(type(array)) is None:  # type: ignore[arg-type]
        variable.write_error = f"`{name}` is named in `inout=`, but a {type(array).__name__} cannot be updated in place"
    return variable


def _run(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls `function`. Raises the first `TraceError` of the trace, even if the function or a library caught it."""
    try:
        returned = function(*args, **kwargs)
    except Exception as error:
        # A function that knows nothing of proxies may raise a `TypeError` that names their class.
        if not refusals.get() and isinstance(error, TypeError) and Traced.__name__ in str(error):
            reason = str(error).splitlines()[0]
            raise unsupported(f"this operation ({reason}); use the array's methods") from error
        if not refusals.get():
            raise
    if caught := refusals.get():
        raise caught[0]
    return returned


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    formats: str | Sequence[str | None] | None,
) -> Trace:
    """Traces `function`. Each `Argument` among `args` and `kwargs` becomes a proxy, and the others are passed as they
    are.

    `formats` is the `out_format` option of `jit`.
    """
    program = Program(getattr(function, "__name__", ""))
    parameters: list[tuple[Argument, Variable]] = []

    def to_proxy(arg: Any) -> Any:
        if not isinstance(arg, Argument):
            return arg
        parameters.append((arg, parameter(program, arg)))
        return make_proxy(parameters[-1][1])

    def variable_of(result: Any) -> Variable:
        if not isinstance(variable := unwrap(program, result), Variable):
            raise TraceError(
                "a jitted function must return arrays, numbers, or tuples, lists and dicts of them, "
                f"not a {type(result).__name__}"
            )
        return variable

    # Declare the parameters in the order in which a call passes its operands.
    args = [to_proxy(arg) for arg in args]
    kwargs = {name: to_proxy(arg) for name, arg in kwargs.items()}
    arguments = [argument for argument, _ in parameters]
    token, outer = refusals.set([]), active.set(program)
    try:
        returned = _run(function, args, kwargs)
        if returned is None and not any(argument.is_inout for argument in arguments):
            raise TraceError("a jitted function must return an array, or change an argument that is named in `inout=`")
        changed = [
            (param_index, argument.name, variable)
            for param_index, (argument, variable) in enumerate(parameters)
            if variable.updates
        ]
        are_tensors = wants_tensors(
            [argument.array for argument in arguments], [argument.operand for argument in arguments]
        )
        source, outputs = Collector(program, variable_of, changed, are_tensors).finish(returned, formats)
    finally:
        program.is_open = False
        refusals.reset(token)
        active.reset(outer)
    return Trace(
        source,
        program.captured,
        program.ranges,
        program.nonempty,
        outputs,
        program.reads_a_shape,
        program.needs_scalar_value,
    )
