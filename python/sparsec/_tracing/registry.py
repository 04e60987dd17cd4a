"""The tables through which a proxy finds `spellings`, which use proxies and so cannot be imported by it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from .errors import UnknownArguments, unsupported

Spelled = Callable[..., Any]

# By the name under which a user finds the function, such as "numpy.linalg.norm".
FUNCTIONS: dict[str, Spelled] = {}
# By the library's name in `meanings`, and then the attribute's name. Each takes the proxy first.
METHODS: dict[str, dict[str, Spelled]] = {}
PROPERTIES: dict[str, dict[str, Spelled]] = {}
SETTERS: dict[str, dict[str, Spelled]] = {}
# For the libraries that can decompose any call: traces `(title, function, args, kwargs)`.
DECOMPOSERS: dict[str, Callable[[str, Any, Sequence[Any], Mapping[str, Any]], Any]] = {}
# For the `id` of a library's module, class or function: that object, and what `_outside.intercept` puts in its place.
STAND_INS: dict[int, tuple[Any, Any]] = {}

signature_of = cache(inspect.signature)


def call(title: str, spelled: Spelled, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `spelled`, or refuses the arguments that it does not take. An unknown keyword may be `None`."""
    signature = signature_of(spelled)
    kwargs = {name: arg for name, arg in kwargs.items() if arg is not None or name in signature.parameters}
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        unknown = [f"`{name}=`" for name in kwargs if name not in signature.parameters]
        raise unsupported(f"{title} with {unknown[0] if unknown else 'these arguments'}", UnknownArguments) from None
    return spelled(*args, **kwargs)


def function(module: str, *aliases: str) -> Callable[[Spelled], Spelled]:
    """Registers the decorated function as the one of the same name in `module`. A final underscore is dropped."""

    def register(spelled: Spelled) -> Spelled:
        FUNCTIONS.update({f"{module}.{name}": spelled for name in (spelled.__name__.removesuffix("_"), *aliases)})
        return spelled

    return register


def entry(table: dict[str, Spelled], *names: str) -> Callable[[Spelled], Spelled]:
    """Registers the decorated function in `table` under `names`, or by default under its own name."""

    def register(spelled: Spelled) -> Spelled:
        table.update(dict.fromkeys(names or [spelled.__name__], spelled))
        return spelled

    return register


def attribute(table: dict[str, dict[str, Spelled]], libraries: str, *names: str) -> Callable[[Spelled], Spelled]:
    """Registers the decorated function in `table`, for each of the `libraries`, by default under its own name."""

    def register(spelled: Spelled) -> Spelled:
        for library in libraries.split():
            table.setdefault(library, {}).update(dict.fromkeys(names or [spelled.__name__], spelled))
        return spelled

    return register
