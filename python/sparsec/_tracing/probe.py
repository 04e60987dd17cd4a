"""Finds out what a library's operation returns, by running it on small samples of its operands.

The dtype, the class and the layout of a result, and whether it is a view, follow rules that differ between libraries
and between their versions. Asking the library itself is always right, and needs no table of those rules.
"""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._elements import DType
from .._libraries import JAX, SCIPY, SCIPY_MATRIX, TORCH, ArrayKind, library_of
from .._libraries.torch import numpy_dtype
from .variable import Variable

Sampler = Callable[[Variable], Any]

# The filters of `warnings` are global, so only one thread may change them at a time. The lock is held across a fork, so
# that the child does not inherit it from a thread that it lacks.
_WARNINGS_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_WARNINGS_LOCK.acquire, after_in_parent=_WARNINGS_LOCK.release, after_in_child=_WARNINGS_LOCK.release
    )


class Outcome(NamedTuple):
    """What a probe learnt about an operation's result."""

    # `None` if the result is not an array or a number.
    kind: ArrayKind | None
    dtype: DType | None = None
    shape: tuple[int, ...] = ()
    # The operand with which the result shares memory, if any, and whether the result is that very object.
    base: Variable | None = None
    is_base: bool = False
    # Whether SciPy removed the explicit zeros from the result.
    drops_zeros: bool = False


def quietly(work: Callable[[], Any]) -> Any:
    """Calls `work` with warnings and NumPy's floating-point errors silenced."""
    with _WARNINGS_LOCK, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return work()


def variables_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Variable]:
    return [arg for arg in (*args, *kwargs.values()) if isinstance(arg, Variable)]


def probe(
    plain: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], sampler: Sampler
) -> Outcome | Exception:
    """Runs `plain` with a sample in place of each variable. Returns the outcome, or the exception that was raised.

    If the operation returns a tuple, the outcome describes its first item.
    """
    variables, outcomes = variables_in(args, kwargs), []

    def run() -> None:
        samples = {variable: sampler(variable) for variable in variables}

        def to_sample(arg: Any) -> Any:
            return samples[arg] if isinstance(arg, Variable) else arg

        result = plain(*map(to_sample, args), **{name: to_sample(arg) for name, arg in kwargs.items()})
        outcomes.append(_describe(result[0] if isinstance(result, tuple) else result, samples))

    def run_abstractly() -> None:
        import jax

        # Evaluate shapes and types only, since JAX would compile each operation in order to run it.
        jax.eval_shape(run)

    try:
        quietly(run_abstractly if any(variable.kind.library is JAX for variable in variables) else run)
    except Exception as error:  # noqa: BLE001  The libraries refuse with errors of every class.
        return error
    return outcomes[0]


def _describe(result: Any, samples: Mapping[Variable, Any]) -> Outcome:
    if (library := library_of(type(result))) is None:  # type: ignore[arg-type]
        return Outcome(None)
    kind = ArrayKind.of(result, library)
    if kind.is_number:
        return Outcome(kind, np.dtype(type(result)))
    dtype = numpy_dtype(result.dtype) if library is TORCH else np.dtype(result.dtype)
    # Two cases count as refusals: NumPy wraps an unknown operand in an object array, and PyTorch can make a malformed
    # tensor by adding blocks as though they were numbers.
    if dtype.kind == "O" or kind.layout and kind.layout.dense < 0:
        raise TypeError("the library would not make a valid array")
    values = library.memory(result)[:1]

    def is_shared(sample: Any) -> bool:
        sample_library = library_of(type(sample))  # type: ignore[arg-type]
        return sample is result or any(
            map(np.may_share_memory, values, sample_library.memory(sample) if sample_library else [])
        )

    base = (
        None if kind.is_scalar else next((variable for variable, sample in samples.items() if is_shared(sample)), None)
    )
    # SciPy's samples store only zeros, so a result that stores no zero has dropped them.
    drops_zeros = (library is SCIPY or library is SCIPY_MATRIX) and bool(np.asarray(values).all())
    return Outcome(kind, dtype, tuple(result.shape), base, base is not None and samples[base] is result, drops_zeros)
