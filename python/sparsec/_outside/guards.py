"""The guards of a trace: the reads of outside values that it made, which each call repeats before it uses the trace.

Guards run in every call, so they are a flat list. Each value has an id, which is its index in a list that starts with
the *roots* (the function, then its arguments) and grows by one with each read. For `lambda x: config.scale * x`:

```text
0  the function
1  x
2  Read(_global, 0, "config", same type)
3  Read(_type, 2, None, same object)
4  Read(_member_count, 3, None, same value)
5  Read(_attribute, 2, "scale", same value)
```
"""

import contextlib
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .classify import is_same, is_scalar

# Reads from an object, given that object and a key such as an attribute's name.
Getter = Callable[[Any, Any], Any]
Check = Callable[[Any], bool]

# What a getter gives for a name or a key that is not there.
MISSING: Any = object()


class Read(NamedTuple):
    """One read, `get(values[owner], key)`, where `owner` is the id of an earlier value."""

    get: Getter
    owner: int
    key: Hashable
    # Says whether the trace still holds for the value that the read gives.
    check: Check


class Guards(NamedTuple):
    reads: Sequence[Read]
    # Pairs of ids whose values were the same object.
    aliases: Sequence[tuple[int, int]]
    # Ids whose values were all different objects. With `aliases`, this fixes the outcome of every `is` test without
    # keeping the objects alive.
    distinct: Sequence[int]

    def values(self, roots: Sequence[Any]) -> list[Any] | None:
        """Repeats the reads. Returns all the values, indexed by id, or `None` if a guard fails."""
        values = list(roots)
        for get, owner, key, check in self.reads:
            value = get(values[owner], key)
            if not check(value):
                return None
            values.append(value)
        for first, second in self.aliases:
            if values[first] is not values[second]:
                return None
        if len(self.distinct) > 1 and len({id(values[value_id]) for value_id in self.distinct}) < len(self.distinct):
            return None
        return values


def same_as(expected: Any) -> Check:
    """Checks a scalar by value, and anything else by identity, through a weak reference if the object allows one."""
    if is_scalar(expected):
        return lambda current: current is expected or is_same(current, expected)
    with contextlib.suppress(TypeError):
        reference = weakref.ref(expected)
        return lambda current: current is reference() and current is not None
    return lambda current: current is expected


def same_items_as(expected: Sequence[Any]) -> Check:
    """Checks that a sequence has the same length, and that its items are the same objects or equal scalars."""
    return lambda current: (
        len(current) == len(expected)
        and (all(map(operator.is_, current, expected)) or all(map(is_same, current, expected)))
    )


def same_type_as(expected: Any) -> Check:
    """Checks only the type. This suits an object whose contents have separate guards, since an equal one will do."""
    cls = type(expected)
    return lambda current: type(current) is cls
