"""Asks a library what an operation gives, by running it on small samples of its operands.

So the type, the class and the layout of a result, and whether it is a view, are the library's own and need no table.
"""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._elements import DType
from .._libraries import JAX, SCIPY, SCIPY_MATRIX, TORCH, Kind, library_of
from .._libraries.torch import numpy_dtype
from .variable import Variable

Sampler = Callable[[Variable], Any]

# The filters of `warnings` belong to the whole process.
_QUIET = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_QUIET.acquire, after_in_parent=_QUIET.release, after_in_child=_QUIET.release)


class Outcome(NamedTuple):
    # `None` where the result is no array.
    kind: Kind | None
    dtype: DType | None = None
    shape: tuple[int, ...] = ()
    # The operand whose memory it has, and whether it is that very object.
    base: Variable | None = None
    is_base: bool = False
    drops_zeros: bool = False


def quietly(work: Callable[[], Any]) -> Any:
    with _QUIET, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return work()


def variables_in(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Variable]:
    return [own for own in (*args, *kwargs.values()) if isinstance(own, Variable)]


def probe(
    plain: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], sampler: Sampler
) -> Outcome | Exception:
    """What `plain` gives with a sample for each variable, or what it raises. Of several results it takes the first."""
    variables, outcomes = variables_in(args, kwargs), []

    def run() -> None:
        samples = {own: sampler(own) for own in variables}

        def sampled(own: Any) -> Any:
            return samples[own] if isinstance(own, Variable) else own

        result = plain(*map(sampled, args), **{name: sampled(own) for name, own in kwargs.items()})
        outcomes.append(_described(result[0] if isinstance(result, tuple) else result, samples))

    def abstractly() -> None:
        import jax

        # JAX would compile each operation in order to run it.
        jax.eval_shape(run)

    try:
        quietly(abstractly if any(own.kind.library is JAX for own in variables) else run)
    except Exception as error:  # noqa: BLE001  The libraries refuse with errors of every class.
        return error
    return outcomes[0]


def _described(result: Any, samples: Mapping[Variable, Any]) -> Outcome:
    if (library := library_of(type(result))) is None:  # type: ignore[arg-type]
        return Outcome(None)
    kind = Kind.of(result, library)
    if kind.is_number:
        return Outcome(kind, np.dtype(type(result)))
    dtype = numpy_dtype(result.dtype) if library is TORCH else np.dtype(result.dtype)
    # NumPy wraps what it does not know, and PyTorch adds blocks as though they were numbers.
    if dtype.kind == "O" or kind.layout and kind.layout.dense < 0:
        raise TypeError("the library would not make a valid array")
    values = library.memory(result)[:1]

    def is_shared(sample: Any) -> bool:
        own = library_of(type(sample))  # type: ignore[arg-type]
        return sample is result or any(map(np.may_share_memory, values, own.memory(sample) if own else []))

    base = None if kind.is_scalar else next((own for own, sample in samples.items() if is_shared(sample)), None)
    # SciPy's samples store only zeros.
    drops_zeros = (library is SCIPY or library is SCIPY_MATRIX) and all(own.all() for own in values)
    return Outcome(kind, dtype, tuple(result.shape), base, base is not None and samples[base] is result, drops_zeros)
