"""Gives a traced function stand-ins for the library functions that a proxy cannot take over by itself.

NumPy and PyTorch ask an argument whether it wants to handle a call. SciPy and JAX do not, and nor do `np.asarray` and
`np.zeros`. So when the function reads `sp`, `jnp` or a name imported from them, it gets a stand-in, which traces a call
that has a proxy among its arguments, and passes any other on. The libraries themselves are not changed.
"""

import contextlib
import dis
import functools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._libraries import NUMPY
from .._tracing import is_traced, loops, registry
from .._tracing.errors import refusals, unsupported
from .._tracing.program import active
from .._tracing.spellings import constructors
from .._tracing.spellings.lifting import has_traced, program_of
from .._trees import leaves_of

_PACKAGES = ("jax", "numpy", "scipy", "sparse", "torch")
_UNASKING_NUMPY = ("array", "asarray", "asanyarray", "ascontiguousarray", "full")


def _jax_loop(loop: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: loop(program_of(args), *args)


_JAX_LOOPS = {"jax.lax.while_loop": _jax_loop(loops.while_loop), "jax.lax.fori_loop": _jax_loop(loops.fori_loop)}


@functools.cache
def _names(loaded: tuple[str, ...]) -> dict[int, str]:
    """The names of the functions that have a spelling of their own, by `id`, in the modules that are `loaded`."""
    names = [name for name in registry.FUNCTIONS if not name.startswith("numpy.")]
    names += [*(f"numpy.{name}" for name in _UNASKING_NUMPY), *constructors.NAMES, *_JAX_LOOPS]
    parts = [name.rpartition(".") for name in names]
    found = {f"{module}.{own}": getattr(sys.modules[module], own, None) for module, _, own in parts if module in loaded}
    return {id(value): name for name, value in found.items() if value is not None and not isinstance(value, np.ufunc)}


def _name_of(value: Any) -> str | None:
    modules = ("numpy", "scipy.sparse", "scipy.sparse.linalg", "torch", "jax.numpy", "jax.lax", "sparse")
    return _names(tuple(module for module in modules if module in sys.modules)).get(id(value))


def _is_jax_function(value: Any) -> bool:
    """Whether `value` is one of JAX's that compute with arrays, or that make such a function."""
    module = getattr(value, "__module__", None) if callable(value) and not isinstance(value, type) else None
    return (
        isinstance(module, str) and module.startswith("jax.") and not any(map(module.__contains__, ("tree", "config")))
    )


def _call(original: Any, name: str | None, /, *args: Any, **kwargs: Any) -> Any:
    title = f"`{name or getattr(original, '__name__', 'a function of JAX')}`"
    if name in _JAX_LOOPS and not kwargs and (has_traced(args) or active.get()):
        return _JAX_LOOPS[name](*args)
    if not has_traced((args, kwargs)):
        result = original(*args, **kwargs)
        if name and (name in constructors.NAMES or name.startswith("scipy.")):
            return constructors.made(result, name)
        is_transformed = name is None and callable(result) and any(map(callable, args))
        return _Function(result, None) if is_transformed and not isinstance(result, type) else result
    if name in registry.FUNCTIONS:
        return registry.call(title, registry.FUNCTIONS[name], *args, **kwargs)
    if name is None or name.startswith("jax."):
        return registry.DECOMPOSERS["Jax"](title, original, args, kwargs)
    return original(*args, **kwargs)


class _Function:
    def __init__(self, original: Any, name: str | None) -> None:
        self._original, self._name = original, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _call(self._original, self._name, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        return _Function(found, None) if _is_jax_function(found) else found

    def __eq__(self, other: object) -> bool:
        return self is other or self._original is other

    def __hash__(self) -> int:
        return hash(self._original)


def _class(original: type, name: str) -> type:
    """A class that makes the instances of `original`, and that `isinstance` takes for it."""

    class Metaclass(type):
        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            return _call(original, name, *args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original)

        def __subclasscheck__(cls, other: type) -> bool:
            return other is cls or issubclass(other, original)

        def __getattr__(cls, attribute: str) -> Any:
            return getattr(original, attribute)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        def __hash__(cls) -> int:
            return hash(original)

    # It does not derive from `original`, since `abc` would then ask it about every class, without end.
    return Metaclass(original.__name__, (), {"__module__": original.__module__})


def _module(original: types.ModuleType) -> types.ModuleType:
    class Module(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            return Module if name == "__class__" else intercepted(getattr(original, name))

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(original, name, value)

    return Module(original.__name__)


def intercepted(value: Any) -> Any:
    """The stand-in for `value`, or `value` itself if it needs none."""
    if id(value) in registry.STAND_INS:
        return registry.STAND_INS[id(value)][1]
    stand_in: Any
    if type(value) is types.ModuleType and value.__name__.partition(".")[0] in _PACKAGES:
        stand_in = _module(value)
    elif (name := _name_of(value)) and isinstance(value, type):
        stand_in = _class(value, name)
    elif name or _is_jax_function(value):
        stand_in = _Function(value, name)
    else:
        return value
    return registry.STAND_INS.setdefault(id(value), (value, stand_in))[1]


def _assigns_globals(code: types.CodeType) -> bool:
    inner = [constant for constant in code.co_consts if type(constant) is types.CodeType]
    assigns = any(each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for each in dis.get_instructions(code))
    return assigns or not {"globals", "eval", "exec"}.isdisjoint(code.co_names) or any(map(_assigns_globals, inner))


def with_stand_ins(function: Any) -> Any:
    """A function that works on the real objects that `function` reaches, but gets stand-ins among its own globals."""
    if type(function) is not types.FunctionType or _assigns_globals(function.__code__):
        return function

    class Globals(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            return intercepted(function.__globals__[name])

    special = {
        name: value for name, value in function.__globals__.items() if name.startswith("__") and name[-2:] == "__"
    }
    copy = types.FunctionType(
        function.__code__, Globals(special), function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _run_numpys_source(title: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Traces one of NumPy's functions by running its Python code, which often needs only operations that trace."""
    source, caught = getattr(function, "_implementation", None), refusals.get([])
    libraries = [leaf._variable.kind.library for leaf in leaves_of((args, kwargs)) if is_traced(leaf)]
    # That code uses operators and methods, which would follow another library's rules on its arrays.
    if type(source) is types.FunctionType and all(library is NUMPY for library in libraries):
        count = len(caught)
        with contextlib.suppress(Exception):
            result = with_stand_ins(source)(*args, **kwargs)
            if len(caught) == count:
                return result
        del caught[count:]
    raise unsupported(title)


registry.DECOMPOSERS["NumPy's source"] = _run_numpys_source
