"""The reads that a trace made of values from outside its function, which each call repeats."""

import contextlib
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .classify import is_same, is_scalar

Getter = Callable[[Any, Any], Any]
Check = Callable[[Any], bool]

# What a getter gives for a name or a key that is not there.
MISSING: Any = object()


class Read(NamedTuple):
    """`get(owner, key)`. Values are numbered: the function and its arguments, and then what each read gives."""

    get: Getter
    owner: int
    key: Hashable
    # Whether the trace serves for the value that is found.
    check: Check


class Guards(NamedTuple):
    reads: Sequence[Read]
    # Pairs of values that were one object.
    aliases: Sequence[tuple[int, int]]
    # Values that were different objects. With the aliases, they decide every `is`, so no object need be kept.
    distinct: Sequence[int]

    def values(self, roots: Sequence[Any]) -> list[Any] | None:
        """The `roots` and what each read gives today, unless the trace does not serve for those."""
        values = list(roots)
        for get, owner, key, check in self.reads:
            value = get(values[owner], key)
            if not check(value):
                return None
            values.append(value)
        for first, second in self.aliases:
            if values[first] is not values[second]:
                return None
        if len(self.distinct) > 1 and len({id(values[place]) for place in self.distinct}) < len(self.distinct):
            return None
        return values


def same_as(then: Any) -> Check:
    """Checks a scalar by its value, and anything else by identity, without keeping it alive where that can be helped."""
    if is_scalar(then):
        return lambda now: now is then or is_same(now, then)
    with contextlib.suppress(TypeError):
        reference = weakref.ref(then)
        return lambda now: now is reference() and now is not None
    return lambda now: now is then


def same_items_as(then: Sequence[Any]) -> Check:
    return lambda now: len(now) == len(then) and (all(map(operator.is_, now, then)) or all(map(is_same, now, then)))


def same_type_as(then: Any) -> Check:
    """For an object whose contents have guards of their own, so that another with the same contents will do."""
    kind = type(then)
    return lambda now: type(now) is kind
