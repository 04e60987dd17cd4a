"""`TraceError`, which says that a function cannot be compiled, and the messages that several modules share."""

from contextvars import ContextVar

# The `TraceError`s created during the current trace. A function that catches one continues along a path that the plain
# function would not take, so the trace raises the error again at the end.
refusals: ContextVar[list["TraceError"]] = ContextVar("refusals")


class TraceError(TypeError):
    """A jitted function has done something with an array that cannot be compiled."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        refusals.get([]).append(self)


class NoSuchConversion(TraceError):
    """A `TraceError` that may be caught without failing the trace.

    Libraries try to convert a value to an integer or a sequence, and catch the error, before they treat it as an array.
    """

    def __init__(self, *args: object) -> None:
        TypeError.__init__(self, *args)


def no_contents(what: str) -> str:
    """The message for a use of a traced value that needs its contents. `what` completes "it cannot ..."."""
    return (
        f"a traced value has no contents yet, so it cannot {what}. Choose with `np.where`, or name a number in "
        "`static=` to have it as a Python value"
    )


def unsupported(what: str) -> TraceError:
    return TraceError(f"sparsec cannot compile {what}")
