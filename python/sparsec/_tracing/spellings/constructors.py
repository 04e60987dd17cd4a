"""Arrays that a traced function makes from nothing, as with `np.zeros(n)`.

They are real arrays, so that the function can compute with them as it likes. But a real array cannot take traced
values, as in `np.add.at(out, ids, x)`. So if a trace that made one fails, `_outside` tries again with proxies for them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._elements import DTYPES
from ..._libraries import ArrayKind, library_of
from ..._tensor import read
from .. import elementwise, shapes
from ..program import active
from ..traced import make_proxy
from ..value import Value
from ..variable import Variable

_UNIFORM = {"zeros": 0, "empty": 0, "ones": 1}
NAMES = {
    f"{module}.{name}" for module in ("numpy", "torch", "jax.numpy") for name in (*_UNIFORM, "full", "arange", "eye")
}
_IDENTITIES = {f"scipy.sparse.{name}" for name in ("eye", "eye_array", "identity")}
NAMES |= {"numpy.array", "numpy.linspace", *_IDENTITIES}


def made(array: Any, name: str) -> Any:
    """What the function gets for `array`, which the constructor `name` has just made."""
    if (program := active.get()) is None or type(array).__name__.endswith("Tracer"):
        return array
    program.has_made_an_array = True
    if not program.traces_made_arrays or (library := library_of(type(array))) is None:  # type: ignore[arg-type]
        return array
    try:
        dtype = DTYPES[read(array).element]
    except (TypeError, ValueError):
        return array

    def filled(shape: Sequence[int], number: int) -> Value:
        scalar = elementwise.astype(program, Value.constant(np.bool_(number)), dtype)
        return shapes.full(program, shapes.fixed_sizes(shape), scalar)

    if name in _IDENTITIES and array.format == "dia" and array.shape[0] == array.shape[1] and not array.offsets[0]:
        value = shapes.diagonal_matrix(program, filled(array.shape[:1], 1))
    elif (number := _UNIFORM.get(name.rpartition(".")[2])) is not None:
        value = filled(array.shape, number)
    else:
        value = program.capture(array)
    return make_proxy(Variable(program, value, ArrayKind.of(array, library)))
