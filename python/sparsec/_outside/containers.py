"""Copies of dictionaries, lists, other containers and closure cells, for a traced function to use.

A copy absorbs the function's writes, so that they can be detected without reaching the user's object. Dictionaries and
lists are lazy: they fetch an item when it is read, so a function that reads `config["scale"]` gets a guard for that
item alone, and the others may change freely.

A parameter named `base` is the built-in container class from which an object derives. Its methods are called directly,
to bypass any overrides in the user's subclass.
"""

import collections
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .classify import is_number, is_same, is_scalar
from .guards import MISSING, Getter
from .opaque import is_opaque
from .recorder import Recorder

# The placeholder for a value that has not been read yet. C code that bypasses the copy's methods gets this useless
# object and fails, rather than using a value that has no guard.
_UNREAD: Any = object()

# Up to this length, each number in a sequence has its own guard, and can become a hidden argument. A longer sequence is
# guarded as a whole.
_MAX_SEPARATE_NUMBERS = 32


def get_item(mapping: Any, key: Any) -> Any:
    return dict.get(mapping, key, MISSING) if isinstance(mapping, dict) else mapping.get(key, MISSING)


def _all_elements(container: Any, base: Any) -> tuple[Any, ...]:
    return tuple(base.__iter__(container))


def _indices(container: Any, base: Any) -> range:
    return range(base.__len__(container))


def _element(container: Any, key: tuple[Any, int]) -> Any:
    base, index = key
    return base.__getitem__(container, index) if -(length := base.__len__(container)) <= index < length else MISSING


class Namespace:
    """Lazily copies a module's globals, an object's attributes or a `dict`'s items into the dictionary `store`.

    `get` reads one value from the original, whose id is `owner`, and `names` lists the original's keys.
    """

    def __init__(self, recorder: Recorder, owner: int, get: Getter, names: Getter, store: dict[Any, Any]) -> None:
        self._recorder, self._owner, self._get, self._names, self.store = recorder, owner, get, names, store
        self._original = recorder.values[owner]
        self._initial_names = names(self._original, None)
        # The value that each loaded key had before the function could write to it.
        self._loaded: dict[Any, Any] = {}
        self._is_fully_loaded = False
        dict.update(store, dict.fromkeys(self._initial_names, _UNREAD))
        recorder.write_detectors.append(self.changes)

    def set_unguarded(self, key: Any, value: Any) -> None:
        """Sets a value that needs no guard."""
        self._loaded[key] = value
        dict.__setitem__(self.store, key, value)

    def load(self, key: Any) -> None:
        if key not in self._loaded:
            self._recorder.require(is_opaque(key))
            value = self._loaded[key] = self._recorder.read(self._get, self._owner, key, self._original)
            if dict.get(self.store, key) is _UNREAD:
                dict.__setitem__(self.store, key, value)

    def load_all(self) -> None:
        if not self._is_fully_loaded:
            self._is_fully_loaded = True
            for key in self._recorder.read_whole(self._names, self._owner, None, self._original):
                self.load(key)

    def changes(self) -> Iterator[Any]:
        """Yields each value that the function has written and that differs from the original's. A deletion is
        `MISSING`.
        """
        # Ignore the registry that `warnings` writes into the globals of the function that it blames.
        for key in {*self._initial_names, *dict.keys(self.store)} - {"__warningregistry__"}:
            if (current := dict.get(self.store, key, MISSING)) is not _UNREAD:
                # Treat a write of an unchanged value as a read: the trace holds for as long as the original keeps that
                # value.
                self.load(key)
                if not is_same(current, self._loaded[key]):
                    yield current


def _loading_first(base: type, names: str) -> Callable[[type], type]:
    """A class decorator for a lazy copy. It adds the methods of `base` in `names`, and those common to dicts and lists.

    Each added method first loads every lazy copy among its arguments in full, including `self`.
    """

    def method(name: str) -> Callable[..., Any]:
        def loading(*args: Any, **kwargs: Any) -> Any:
            for argument in args:
                if type(argument) in (LazyDict, LazyList):
                    argument._load_all()
            return getattr(base, name)(*args, **kwargs) if hasattr(base, name) else NotImplemented

        return loading

    def decorate(cls: type) -> type:
        shared = "__iter__ __reversed__ __eq__ __ne__ __repr__ __reduce_ex__ __setitem__ __delitem__ clear copy pop"
        for name in f"{shared} {names}".split():
            setattr(cls, name, method(name))
        return cls

    return decorate


@_loading_first(dict, "__len__ __or__ __ror__ __ior__ items keys popitem setdefault update values")
class LazyDict(dict[Any, Any]):
    """The copy of a `dict`. Looking up a key loads that item, and any other operation loads all the items."""

    namespace: Namespace

    def _load_all(self) -> None:
        self.namespace.load_all()

    def __getitem__(self, key: Any) -> Any:
        self.namespace.load(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.namespace.load(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self.namespace.load(key)
        return super().get(key, default)


@_loading_first(
    list,
    "__add__ __radd__ __iadd__ __mul__ __rmul__ __imul__ __lt__ __le__ __gt__ __ge__ __contains__ "
    "count extend index insert remove reverse sort",
)
class LazyList(list[Any]):
    """The copy of a `list`. An integer subscript loads that element, and most other operations load all of them."""

    _recorder: Recorder
    _owner: int
    _original: list[Any]
    _is_fully_loaded: bool
    # The scalars that were appended while nothing had been read. See `append`.
    _logged: list[Any]
    _is_read: bool

    def attach(self, recorder: Recorder, owner: int) -> None:
        self._recorder, self._owner, self._original = recorder, owner, recorder.values[owner]
        self._is_fully_loaded, self._is_read, self._logged = False, False, []
        list.extend(self, [_UNREAD] * len(self._original))

    def _load_all(self) -> None:
        if not self._is_fully_loaded:
            self._is_fully_loaded = True
            list.clear(self)
            load_container(self._recorder, self._owner, self._original, self, list)
            list.extend(self, self._logged)
            self._logged.clear()

    def __len__(self) -> int:
        if self._is_fully_loaded or self._logged:
            self._load_all()
            return super().__len__()
        self._is_read = True
        return len(self._recorder.read(_indices, self._owner, list, self._original))

    def __getitem__(self, index: Any) -> Any:
        if self._is_fully_loaded or self._logged or type(index) is not int:
            self._load_all()
            return super().__getitem__(index)
        self._is_read = True
        if (value := self._recorder.read(_element, self._owner, (list, index), self._original)) is MISSING:
            raise IndexError("list index out of range")
        return value

    def append(self, value: Any) -> None:
        """Appends `value`. A list that is never read, and only has scalars appended, is treated as a log.

        No result depends on a log, so it does not stop the trace from being cached. Like `print`, the append takes
        effect only in the calls that trace.
        """
        if self._is_fully_loaded or self._is_read or not is_scalar(value):
            self._load_all()
            return super().append(value)
        if not self._logged:
            self._recorder.logs.append((self._original, self._logged))
        self._logged.append(value)


def read_elements(recorder: Recorder, owner: int, original: Any, base: Any) -> Iterable[Any]:
    """Reads all the elements of a sequence or a set, and returns what the function gets for each."""
    whole = _all_elements(original, base)
    is_a_table = len(whole) > _MAX_SEPARATE_NUMBERS or not any(map(is_number, whole))
    if base is set or is_a_table and all(map(is_scalar, whole)):
        return recorder.read_whole(_all_elements, owner, base, original)
    return [
        recorder.read(_element, owner, (base, index), original)
        for index in recorder.read(_indices, owner, base, original)
    ]


def load_container(recorder: Recorder, owner: int, original: Any, copy: Any, base: Any) -> None:
    """Reads all of `original` into the empty `copy`, and watches the copy for writes."""

    def contents() -> list[Any]:
        return [part for pair in base.items(copy) for part in pair] if is_a_dict else list(base.__iter__(copy))

    def changes() -> Iterable[Any]:
        current = contents()
        return () if len(current) == len(initial) and all(map(is_same, current, initial)) else [current]

    if is_a_dict := issubclass(base, dict):
        for key in recorder.read_whole(_all_elements, owner, base, original):
            base.__setitem__(copy, key, recorder.read(get_item, owner, key, original))
        if base is collections.defaultdict:
            copy.default_factory = recorder.read(getattr, owner, "default_factory", original)
    else:
        limit = [original.maxlen] if base is collections.deque else []
        base.__init__(copy, read_elements(recorder, owner, original, base), *limit)
    initial = contents()
    recorder.write_detectors.append(changes)


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _free_variable(function: Any, index: int) -> Any:
    return contents_of(function.__closure__[index])


def load_cell(recorder: Recorder, function: int, index: int, copy: types.CellType) -> None:
    """Reads closure variable `index` of the function with id `function` into the empty cell `copy`."""
    initial = recorder.read(_free_variable, function, index)
    if initial is not MISSING:
        copy.cell_contents = initial
    recorder.write_detectors.append(lambda: () if is_same(contents_of(copy), initial) else [contents_of(copy)])
