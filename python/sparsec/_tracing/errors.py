"""What a function is told when it cannot be compiled."""

from contextvars import ContextVar

# Those made in the trace that is under way. A function that catches one goes on along a path that the plain function
# would not take, so the trace raises it again at the end.
refusals: ContextVar[list["TraceError"]] = ContextVar("refusals")


class TraceError(TypeError):
    """A jitted function has done something with an array that cannot be compiled."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        refusals.get([]).append(self)


class NoSuchConversion(TraceError):
    """One that may be caught. Libraries try a value as an integer or a sequence before they try it as an array."""

    def __init__(self, *args: object) -> None:
        TypeError.__init__(self, *args)


def no_contents(what: str) -> str:
    return (
        f"a traced value has no contents yet, so it cannot {what}. Choose with `np.where`, or name a number in "
        "`static=` to have it as a Python value"
    )


def unsupported(what: str) -> TraceError:
    return TraceError(f"sparsec cannot compile {what}")
