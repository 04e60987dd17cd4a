"""`TraceError`, which says that a function cannot be compiled, and the messages that several modules share."""

import linecache
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

# The packages whose code is not the user's.
LIBRARIES = sys.stdlib_module_names | {"jax", "jaxlib", "ml_dtypes", "numpy", "scipy", "sparse", "sparsec", "torch"}

# The `TraceError`s created during the current trace. A function that catches one continues along a path that the plain
# function would not take, so the trace raises the error again at the end.
refusals: ContextVar[list["TraceError"]] = ContextVar("refusals")


class TraceError(TypeError):
    """A jitted function has done something with an array that cannot be compiled."""

    _may_be_caught = False

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self._place = _users_line()
        if not self._may_be_caught:
            refusals.get([]).append(self)

    def __str__(self) -> str:
        return super().__str__() + self._place


class NoSuchConversion(TraceError):
    """A `TraceError` that may be caught without failing the trace.

    Libraries try to convert a value to an integer or a sequence, and catch the error, before they treat it as an array.
    """

    _may_be_caught = True


class UnknownArguments(TraceError):
    """A meaning does not take these arguments. PyTorch and JAX may still be able to decompose the call."""


def _users_line() -> str:
    """The innermost line of the user's code that is running, as the end of a message."""
    frame: FrameType | None = sys._getframe(1)
    # `dict.get` leaves no record of a read in the mirror's copy of the globals.
    while frame and str(dict.get(frame.f_globals, "__name__")).partition(".")[0] in LIBRARIES:
        frame = frame.f_back
    if frame is None:
        return ""
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"\n  in {file}, line {line}\n    {linecache.getline(file, line).strip()}".rstrip()


def with_fallback(first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """The result of `first`, or of `second` if `first` meets arguments that it does not know."""
    try:
        return first()
    except UnknownArguments as error:
        if error in (caught := refusals.get([])):
            caught.remove(error)
    return second()


def no_contents(what: str) -> str:
    """The message for a use of a traced value that needs its contents. `what` completes "it cannot ..."."""
    return (
        f"a traced value has no contents yet, so it cannot {what}. Choose with `np.where`, or name a number in "
        "`static=` to have it as a Python value. Repeat with `sparsec.while_loop` or `sparsec.fori_loop`"
    )


def unsupported(what: str, error: type[TraceError] = TraceError) -> TraceError:
    """`what` may end in advice, after a semicolon."""
    advice = "" if ";" in what else "; do that outside the jitted function, or write it with other operations"
    return error(f"sparsec cannot compile {what}{advice}")
