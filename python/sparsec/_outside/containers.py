"""Copies of the mutable things that a function can reach, which fill as it reads them and take its writes."""

import collections
import types
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .classify import is_number, is_same, is_scalar
from .guards import MISSING, Getter
from .opaque import is_opaque

if TYPE_CHECKING:
    from .mirror import Mirror

# What a copy holds in place of a value that has not been read. C code that goes straight to it fails.
_UNREAD: Any = object()

# A longer sequence of numbers is a table, which is guarded as a whole.
_MOST_SEPARATE_NUMBERS = 32


def item(mapping: Any, key: Any) -> Any:
    return dict.get(mapping, key, MISSING) if isinstance(mapping, dict) else mapping.get(key, MISSING)


def _listed(container: Any, base: Any) -> tuple[Any, ...]:
    return tuple(base.__iter__(container))


def _indices(container: Any, base: Any) -> range:
    return range(base.__len__(container))


def _element(container: Any, key: tuple[Any, int]) -> Any:
    base, index = key
    return base.__getitem__(container, index) if -(length := base.__len__(container)) <= index < length else MISSING


class Namespace:
    """The globals of a module, the attributes of an object or the items of a `dict`, in the dictionary `store`."""

    def __init__(self, mirror: "Mirror", owner: int, get: Getter, names: Getter, store: dict[Any, Any]) -> None:
        self._mirror, self._owner, self._get, self._names, self.store = mirror, owner, get, names, store
        self._real = mirror.values[owner]
        self._first_names = names(self._real, None)
        self._given: dict[Any, Any] = {}
        self._is_whole = False
        dict.update(store, dict.fromkeys(self._first_names, _UNREAD))
        mirror.watchers.append(self.changes)

    def give(self, key: Any, value: Any) -> None:
        """Sets a value that needs no guard."""
        self._given[key] = value
        dict.__setitem__(self.store, key, value)

    def load(self, key: Any) -> None:
        if key not in self._given:
            self._mirror.require(is_opaque(key))
            value = self._given[key] = self._mirror.read(self._get, self._owner, key, self._real)
            if dict.get(self.store, key) is _UNREAD:
                dict.__setitem__(self.store, key, value)

    def load_all(self) -> None:
        if not self._is_whole:
            self._is_whole = True
            for key in self._mirror.read_whole(self._names, self._owner, None, self._real):
                self.load(key)

    def changes(self) -> Iterator[Any]:
        # `warnings` keeps its registry among the globals of whichever function it blames.
        for key in {*self._first_names, *dict.keys(self.store)} - {"__warningregistry__"}:
            if (now := dict.get(self.store, key, MISSING)) is not _UNREAD:
                # A write that changes nothing is as good as a read: the trace serves while the value stays.
                self.load(key)
                if not is_same(now, self._given[key]):
                    yield now


def _loading_first(base: type, names: str) -> Callable[[type], type]:
    """Has these methods of a lazy copy fill it, and any other that they are given, before they work as those of `base`."""

    def method(name: str) -> Callable[..., Any]:
        def loading(*args: Any, **kwargs: Any) -> Any:
            for own in args:
                if type(own) in (LazyDict, LazyList):
                    own._load_all()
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
    _mirror: "Mirror"
    _owner: int
    _real: list[Any]
    _is_whole: bool
    # The scalars that were appended before anything was read.
    _logged: list[Any]
    _is_read: bool

    def attach(self, mirror: "Mirror", owner: int) -> None:
        self._mirror, self._owner, self._real = mirror, owner, mirror.values[owner]
        self._is_whole, self._is_read, self._logged = False, False, []
        list.extend(self, [_UNREAD] * len(self._real))

    def _load_all(self) -> None:
        if not self._is_whole:
            self._is_whole = True
            list.clear(self)
            fill(self._mirror, self._owner, self._real, self, list)
            list.extend(self, self._logged)
            self._logged.clear()

    def __len__(self) -> int:
        if self._is_whole or self._logged:
            self._load_all()
            return super().__len__()
        self._is_read = True
        return len(self._mirror.read(_indices, self._owner, list, self._real))

    def __getitem__(self, index: Any) -> Any:
        if self._is_whole or self._logged or type(index) is not int:
            self._load_all()
            return super().__getitem__(index)
        self._is_read = True
        if (value := self._mirror.read(_element, self._owner, (list, index), self._real)) is MISSING:
            raise IndexError("list index out of range")
        return value

    def append(self, value: Any) -> None:
        """A list that only takes scalars is a log. Like output, it records the trace, and no result depends on it."""
        if self._is_whole or self._is_read or not is_scalar(value):
            self._load_all()
            return super().append(value)
        if not self._logged:
            self._mirror.logs.append((self._real, self._logged))
        self._logged.append(value)


def elements(mirror: "Mirror", owner: int, real: Any, base: Any) -> Iterable[Any]:
    """What the function gets for each element of a sequence or a set."""
    whole = _listed(real, base)
    is_a_table = len(whole) > _MOST_SEPARATE_NUMBERS or not any(map(is_number, whole))
    if base is set or is_a_table and all(map(is_scalar, whole)):
        return mirror.read_whole(_listed, owner, base, real)
    return [mirror.read(_element, owner, (base, index), real) for index in mirror.read(_indices, owner, base, real)]


def fill(mirror: "Mirror", owner: int, real: Any, copy: Any, base: Any) -> None:
    """Reads all of `real` into the empty `copy`. Both derive from the built-in container `base`."""

    def contents() -> list[Any]:
        return [own for pair in base.items(copy) for own in pair] if is_a_dict else list(base.__iter__(copy))

    def changes() -> Iterable[Any]:
        now = contents()
        return () if len(now) == len(then) and all(map(is_same, now, then)) else [now]

    if is_a_dict := issubclass(base, dict):
        for key in mirror.read_whole(_listed, owner, base, real):
            base.__setitem__(copy, key, mirror.read(item, owner, key, real))
        if base is collections.defaultdict:
            copy.default_factory = mirror.read(getattr, owner, "default_factory", real)
    else:
        limit = [real.maxlen] if base is collections.deque else []
        base.__init__(copy, elements(mirror, owner, real, base), *limit)
    then = contents()
    mirror.watchers.append(changes)


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _free_variable(function: Any, index: int) -> Any:
    return contents_of(function.__closure__[index])


def fill_cell(mirror: "Mirror", function: int, index: int, copy: types.CellType) -> None:
    """Reads a variable of the closure of `function` into the empty `copy`."""
    then = mirror.read(_free_variable, function, index)
    if then is not MISSING:
        copy.cell_contents = then
    mirror.watchers.append(lambda: () if is_same(contents_of(copy), then) else [contents_of(copy)])
