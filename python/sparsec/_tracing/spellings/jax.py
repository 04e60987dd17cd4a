"""Traces a call of JAX's: JAX turns it into a jaxpr on dense operands, and `primitives` writes each equation.

So `jnp`, `jax.nn`, `jax.ops` and `jax.lax` need no tables. JAX has no protocol through which a proxy could take over a
function, so `_outside.intercept` brings the calls here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._libraries import JAX, ArrayKind
from ..._trees import flatten, unflatten
from .. import elementwise, registry
from ..errors import TraceError, no_contents, unsupported
from ..kinds import result_of
from ..traced import is_traced, make_proxy
from .lifting import variables_of


def decompose(title: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    import jax

    from . import primitives

    leaves, structure = flatten((tuple(args), dict(kwargs)))
    positions = [position for position, leaf in enumerate(leaves) if is_traced(leaf) or hasattr(leaf, "nse")]
    variables = variables_of(*(leaves[position] for position in positions))
    program, values = variables[0].program, [variable.value for variable in variables]
    if not all(value.has_known_shape for value in values):
        raise unsupported(f"{title} of a selection by a mask; keep the shape with `jnp.where`")
    program.reads_a_shape = True

    returned: list[Any] = []

    def on_tracers(*tracers: Any) -> list[Any]:
        """Gives only the arrays in the result, since JAX would make arrays of Python's numbers too."""
        replaced = dict(zip(positions, tracers))
        call_args, call_kwargs = unflatten(structure, (replaced.get(*numbered) for numbered in enumerate(leaves)))
        returned[:] = jax.tree.flatten(function(*call_args, **call_kwargs))
        return [leaf for leaf in returned[0] if isinstance(leaf, jax.Array)]

    described = [
        jax.ShapeDtypeStruct(value.shape, jax.dtypes.canonicalize_dtype(value.dtype), weak_type=variable.kind.is_weak)
        for variable, value in zip(variables, values)
    ]
    try:
        jaxpr = jax.make_jaxpr(on_tracers)(*described)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TraceError(f"in {title}, {no_contents('decide a shape or a branch')}") from error
    for value, wanted in zip(values, described):
        program.require_range(value, np.dtype(wanted.dtype))
    inputs = [elementwise.astype(program, value, np.dtype(wanted.dtype)) for value, wanted in zip(values, described)]
    results = []
    for value, aval in zip(primitives.evaluate(title, program, jaxpr, inputs), jaxpr.out_avals):
        variable = result_of(program, variables, value)
        layout = variable.kind.layout and variable.kind.layout._replace(name="coo")
        variable.kind = ArrayKind(JAX, variable.kind.layout if variable.kind.library is JAX else layout, aval.weak_type)
        results.append(make_proxy(variable))
    proxies = iter(results)
    return returned[1].unflatten(next(proxies) if isinstance(leaf, jax.Array) else leaf for leaf in returned[0])


registry.DECOMPOSERS["Jax"] = decompose


@registry.attribute(registry.PROPERTIES, "Jax", "at")
class _At:
    """`x.at`, and with a `key`, `x.at[key]`."""

    def __init__(self, array: Any, key: Any = None) -> None:
        self._array, self._key = array, key

    def __getitem__(self, key: Any) -> "_At":
        return _At(self._array, key)

    def __getattr__(self, name: str) -> Any:
        def update(array: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(array.at[key], name)(*args, **kwargs)

        return lambda *args, **kwargs: decompose(f"`.at[...].{name}`", update, (self._array, self._key, *args), kwargs)
