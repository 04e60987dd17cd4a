"""Runs a Python function on stand-ins for its arrays, and writes down what it does as `.sparse` text.

traced      the stand-ins, which unwrap their operands into `variable`s
dispatch    asks the operands' library what an operation gives (`probe`), and takes its numbers from `meanings`
updates     changes in place
program     the kernel's text, which `elementwise`, `contraction` and `indexing` add to
outputs     what becomes of the kernel's results
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._elements import DType
from .._libraries import library_of
from .._tensor import kind_of, wants_tensors
from .errors import TraceError, refusals, unsupported
from .outputs import Collector, Outputs
from .program import Described, Program
from .traced import Traced, is_traced, stand_in, stored, unwrapped
from .variable import Variable

__all__ = ["Argument", "Trace", "TraceError", "is_traced", "parameter", "stored", "trace"]


class Argument(NamedTuple):
    """An argument that becomes a parameter of the kernel."""

    name: str
    operand: Described
    is_static: bool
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
    # The operands, by number, and the axis of each that must not be empty.
    nonempty: list[tuple[int, int]]
    outputs: Outputs
    reads_a_shape: bool
    wants_a_scalar: bool


def parameter(program: Program, argument: Argument) -> Variable:
    name, array = argument.name, argument.array
    value = program.parameter(name, argument.operand, array, argument.is_static)
    variable = Variable(program, value, kind_of(array, argument.operand))
    variable.source = array
    if not argument.is_inout:
        variable.protection = (
            f"the function changes `{name}`, which is its caller's. To have that array updated, take it as an argument "
            "and name it in `inout=`. To leave it alone, change a copy, or write `x = x + y`"
        )
    elif isinstance(array, list) or library_of(type(array)) is None:  # type: ignore[arg-type]
        variable.protection = f"`{name}` is named in `inout=`, but a {type(array).__name__} cannot be updated in place"
    return variable


def _run(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """It raises the first refusal, also where the function or a library has caught that."""
    try:
        returned = function(*args, **kwargs)
    except Exception as error:
        # A function with no protocol by which to reach a stand-in, as JAX's have none, only names the class that it was given.
        if not refusals.get() and isinstance(error, TypeError) and Traced.__name__ in str(error):
            reason = str(error).splitlines()[0]
            raise unsupported(f"this operation ({reason}); use NumPy's functions, or the array's methods") from error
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
    program = Program(getattr(function, "__name__", ""))
    parameters: list[tuple[Argument, Variable]] = []

    def given(own: Any) -> Any:
        if not isinstance(own, Argument):
            return own
        parameters.append((own, parameter(program, own)))
        return stand_in(parameters[-1][1])

    def variable_of(result: Any) -> Variable:
        if not isinstance(variable := unwrapped(program, result), Variable):
            raise TraceError(
                "a jitted function must return arrays, numbers, or tuples, lists and dicts of them, "
                f"not a {type(result).__name__}"
            )
        return variable

    # The parameters are made in the order in which a call gives its operands.
    args = [given(own) for own in args]
    kwargs = {name: given(own) for name, own in kwargs.items()}
    arguments = [own for own, _ in parameters]
    token = refusals.set([])
    try:
        returned = _run(function, args, kwargs)
        if returned is None and not any(own.is_inout for own in arguments):
            raise TraceError("a jitted function must return an array, or change an argument that is named in `inout=`")
        changed = [
            (number, own.name, variable) for number, (own, variable) in enumerate(parameters) if variable.updates
        ]
        are_tensors = wants_tensors([own.array for own in arguments], [own.operand for own in arguments])
        source, outputs = Collector(program, variable_of, changed, are_tensors).finish(returned, formats)
    finally:
        program.is_open = False
        refusals.reset(token)
    return Trace(
        source,
        program.captured,
        program.ranges,
        program.nonempty,
        outputs,
        program.reads_a_shape,
        program.wants_a_scalar,
    )
