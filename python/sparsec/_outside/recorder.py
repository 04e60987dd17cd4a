"""Records the reads and the writes that a function makes through its copies of outside values.

The copies in `containers` and `classes` call a `Recorder` to fetch each value from its original. The recorder logs the
read, and the log becomes the trace's guards. Which copy to make of the value is left to the subclass, `Mirror`.
"""

import abc
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from .guards import Check, Getter, Guards, Read, same_as, same_items_as


class Unwatchable(BaseException):
    """The function uses something that cannot be copied faithfully, so its trace cannot be guarded.

    This is not an `Exception`, so that an `except Exception` in the user's code does not catch it.
    """


class Recorder(abc.ABC):
    """The reads of one attempt at tracing. `roots` are the function and then its arguments."""

    def __init__(self, roots: Sequence[Any]) -> None:
        # The roots, and then the value of each read. A value's id is its index here.
        self.values = list(roots)
        # For each value, the chain of reads that led to it from a root. Unlike an id, a path is the same in any trace.
        self.paths: list[Hashable] = list(range(len(roots)))
        # One function for each copy, which lists the values that have been written to it and that change it.
        self.write_detectors: list[Callable[[], Iterable[Any]]] = []
        # The user's lists that the function only appends to, each with the values to append if the trace is kept.
        self.logs: list[tuple[list[Any], list[Any]]] = []
        # By the Python `id` of an original: its id in `values`, and its copy.
        self.copies: dict[int, tuple[int, Any]] = {}
        self._root_count = len(roots)
        self._reads: list[Read] = []
        self._aliases: list[tuple[int, int]] = []
        self._distinct: list[int] = []
        # What each read gave the function, so that a repeated read adds no guard.
        self._results: dict[Hashable, Any] = {}
        self._is_open = True

    @abc.abstractmethod
    def reflect(self, value_id: int) -> Any:
        """What the function gets in place of this value: a copy, a proxy, or the value itself."""

    @abc.abstractmethod
    def _needs_no_copy(self, value: Any) -> bool:
        """Whether the function can be given `value` itself."""

    def require(self, condition: bool) -> None:
        """Abandons the attempt if `condition` is false. Once tracing has ended, this does nothing."""
        if self._is_open and not condition:
            raise Unwatchable

    def guards(self) -> Guards:
        return Guards(tuple(self._reads), tuple(self._aliases), tuple(self._distinct))

    def changes(self) -> list[Any]:
        """The values that the function has written to copies, leaving out writes that changed nothing."""
        return [value for detector in self.write_detectors for value in detector()]

    def close(self) -> None:
        """Releases the user's objects. A copy that outlives the trace, as in a cache, then reads from its original."""
        self._is_open = False
        for table in (self.values, self.write_detectors, self.logs, self._results, self.copies):
            table.clear()

    def record(self, get: Getter, owner: int, key: Hashable) -> int:
        """Reads `get(values[owner], key)` and returns the new value's id.

        The guard is `same_as` until it is replaced.
        """
        value = get(self.values[owner], key)
        self._reads.append(Read(get, owner, key, same_as(value)))
        self.values.append(value)
        self.paths.append((self.paths[owner], get, key))
        return len(self.values) - 1

    def _set_check(self, value_id: int, check: Check) -> None:
        """Replaces the guard of a value. The roots have no guards, since the cache key covers them."""
        if value_id >= self._root_count:
            read_index = value_id - self._root_count
            self._reads[read_index] = self._reads[read_index]._replace(check=check)

    def read(self, get: Getter, owner: int, key: Hashable, original: Any = None) -> Any:
        """Records the read `get(values[owner], key)`, and returns what the function gets for its value.

        `original` is the owner itself, which is read directly once the recorder has been closed.
        """
        if not self._is_open:
            return get(original, key)
        if (get, owner, key) not in self._results:
            self._results[get, owner, key] = self.reflect(self.record(get, owner, key))
        return self._results[get, owner, key]

    def read_whole(self, get: Getter, owner: int, key: Hashable, original: Any) -> Sequence[Any]:
        """Like `read`, for a getter that makes a tuple. One guard covers all the items, which are not copied."""
        if not self._is_open:
            return tuple(get(original, key))
        value_id = self.record(get, owner, key)
        self.require(self._needs_no_copy(self.values[value_id]))
        self._set_check(value_id, same_items_as(self.values[value_id]))
        return tuple(self.values[value_id])

    def remember(self, value_id: int, copy: Any) -> Any:
        """Registers and returns `copy`, so that reaching the same object by another path gives the same copy."""
        self.copies[id(self.values[value_id])] = (value_id, copy)
        return copy
