"""`.data`, `.row`, `.col`, `.indices` and `.indptr` of SciPy's arrays.

The kernel has no vector of entries. So `a.data` is the matrix itself together with its pattern, and only operations
that do not depend on the order of the entries are allowed: those that go element by element, masks and reductions.
Coordinates are entries too, so `x[a.col]` is `x` repeated along the rows.

```text
b.data = np.log(a.data)   ->   let t[i, j] = log(a[i, j]);  let t1[i, j] = where(stored(a[i, j]), t[i, j], 0)
```
"""

from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..._elements import DType
from ..._libraries import NUMPY, ArrayKind
from .. import contraction, elementwise, scatter, shapes, updates
from ..errors import unsupported
from ..kinds import result_of
from ..program import Program
from ..traced import make_proxy
from ..value import Size, Value
from ..variable import Variable
from .lifting import variable_of

_REDUCTIONS = {"sum": "add", "any": "add", "min": "min", "all": "min", "max": "max"}


def _pattern(variable: Variable) -> tuple[Value, Value]:
    """The variable's value, and where it has entries."""
    program, layout = variable.program, variable.kind.layout
    if not layout or layout.name not in ("csr", "csc", "coo") or not variable.value.is_sparse:
        raise unsupported("the entries of this array; convert it with `.tocsr()`")
    value = elementwise.without_dropped(program, variable.value)
    return value, elementwise.stored(program, value)


def _require_same(program: Program, first: Value, second: Value) -> None:
    if len({program.fingerprint(f"{value.name} {value.subscripts}") for value in (first, second)}) > 1:
        raise unsupported("mixing the entries of arrays whose patterns may differ; operate on the sparse arrays")


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise unsupported(
        "a use of `.data` or of coordinates that depends on the order of the entries; operate on the sparse array"
    )


class Entries(NDArrayOperatorsMixin):
    """The values of the entries at which `pattern` is true. If it has an `owner`, it is that array's `.data`."""

    _is_part_of_a_proxy = True
    ndim = 1

    def __init__(self, program: Program, values: Value, pattern: Value, owner: Variable | None = None) -> None:
        self._program, self._values, self._pattern, self._owner = program, values, pattern, owner
        self._owners_value = owner and owner.value
        # If the values are the entries' coordinates: along which axis.
        self._axis: int | None = None

    @staticmethod
    def coordinates(variable: Variable, axis: int) -> "Entries":
        program, (value, pattern) = variable.program, _pattern(variable)
        dtype = getattr(getattr(variable.source, "indices", getattr(variable.source, "col", None)), "dtype", np.int32)
        steps = elementwise.astype(program, shapes.iota(program, value.sizes[axis]), np.dtype(dtype))
        entries = Entries(program, steps.view([0 if dim == axis else None for dim in range(value.ndim)]), pattern)
        entries._axis = axis
        return entries

    def select_from(self, vector: Any) -> "Entries":
        """`vector[self]`"""
        value = variable_of(self._program, vector).value
        if self._axis is None or value.shape != (self._pattern.shape[self._axis],) or value.has_a_pattern:
            raise unsupported("this subscript by entries; subscript a vector as long as the axis by `.row` or `.col`")
        Size.common([value.sizes[0], self._pattern.sizes[self._axis]])
        return self._with(value.view([0 if dim == self._axis else None for dim in range(self._pattern.ndim)]))

    @property
    def size(self) -> Any:
        count = self._total("sum", self._pattern)
        return make_proxy(Variable(self._program, replace(count, is_weak=True), ArrayKind(NUMPY, None, True, True)))

    @staticmethod
    def of(variable: Variable) -> "Entries":
        return Entries(variable.program, *_pattern(variable), variable)

    @property
    def _current(self) -> Value:
        if self._owner and self._owner.value is not self._owners_value:
            raise unsupported("a use of `.data` from before its array changed; read `.data` again")
        return self._values

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    def _operand(self, other: Any) -> Value:
        if type(other) is Entries:
            _require_same(self._program, self._pattern, other._pattern)
            return other._current
        return _refuse() if (value := variable_of(self._program, other).value).ndim else value

    def _with(self, values: Value) -> "Entries":
        return Entries(self._program, values, self._pattern)

    def on_pattern(self, otherwise: Value | None = None) -> Value:
        """The sparse array that has these entries."""
        otherwise = otherwise or scatter.identity("add", self.dtype)
        value = elementwise.where(self._program, self._pattern, self._current, otherwise, self.dtype)
        return replace(value, format=self._pattern.matching_format(), drops_zeros=False, mask=None)

    def store_in(self, target: Variable) -> None:
        if target is not self._owner:
            _require_same(self._program, self._pattern, _pattern(target)[1])
        updates.replace_sparse(target, self.on_pattern(), "a change to `.data`")
        self._owner, self._owners_value = target, target.value

    def _set(self, values: Value) -> "Entries":
        self._current  # noqa: B018  Raises if the owner has changed.
        if self._axis is not None:
            _refuse()
        self._values = elementwise.astype(self._program, values, self.dtype)
        if self._owner:
            self.store_in(self._owner)
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.signature or out and type(out[0]) is not Entries:
            _refuse()
        result = self._with(elementwise.ufunc(self._program, ufunc, list(map(self._operand, operands))))
        if out and not np.can_cast(result.dtype, out[0].dtype, "same_kind"):
            raise TypeError(f"values of {result.dtype} cannot be stored in entries of {out[0].dtype}")
        return out[0]._set(out[0]._operand(result)) if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name == "where" and len(args) == 3:
            return self._with(elementwise.where(self._program, *map(self._operand, args)))  # type: ignore[arg-type]
        if name == "bincount" and len(args) == 1 and self._axis is not None:
            self._program.reads_a_shape = True
            if kwargs == {"minlength": self._pattern.shape[self._axis]}:
                return lengths(self).astype(np.intp)
        if name in ("zeros_like", "ones_like") and len(args) == 1 and not kwargs:
            return self._with(Value.constant(self.dtype.type(name == "ones_like").real)).astype(self.dtype)
        return getattr(self, name)(*args[1:], **kwargs) if args[0] is self else _refuse()

    def __getitem__(self, mask: Any) -> "Entries":
        if type(mask) is not Entries or mask.dtype.kind != "b":
            _refuse()
        pattern = elementwise.ufunc(self._program, np.logical_and, [self._pattern, self._operand(mask)])
        return Entries(self._program, self._current, pattern)

    def __setitem__(self, key: Any, new: Any) -> None:
        if key is ... or type(key) is slice and key == slice(None):
            self._set(self._operand(new))
        else:
            chosen = elementwise.astype(self._program, self[key]._operand(new), self.dtype)
            self._set(elementwise.where(self._program, self._operand(key), chosen, self._current, self.dtype))

    def astype(self, dtype: Any) -> "Entries":
        return self._with(elementwise.astype(self._program, self._current, np.dtype(dtype)))

    def copy(self) -> "Entries":
        copy = self._with(self._current)
        copy._axis = self._axis
        return copy

    def fill(self, value: Any) -> None:
        self[...] = value

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised = self.copy() if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def _reduce(self, name: str) -> Any:
        program, terms = self._program, self.astype(bool) if name in ("any", "all") else self
        if name in ("min", "max"):
            is_empty = elementwise.ufunc(program, np.logical_not, [self._total("any", self._pattern)])
            contraction.raise_if_any(program, is_empty, ValueError, f"an array with no entries has no `{name}`")
        total = self._total(name, terms.on_pattern(scatter.identity(_REDUCTIONS[name], terms.dtype)))
        return make_proxy(result_of(program, [], total))

    def _total(self, name: str, terms: Value) -> Value:
        return contraction.reduce(self._program, name, terms, None, None, False)

    def mean(self) -> Any:
        total, count = self._reduce("sum"), self._with(self._pattern)._reduce("sum")
        return (total / count).astype(self.dtype if self.dtype.kind in "fc" else float)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return (lambda: self._reduce(name)) if name in _REDUCTIONS else _refuse()

    __array__ = __len__ = __iter__ = __bool__ = _refuse


class Positions:
    """`.indptr`, which serves to rebuild the array, and to count the entries of each row."""

    _is_part_of_a_proxy = True

    def __init__(self, major: Entries) -> None:
        self.major = major

    def copy(self) -> "Positions":
        return self

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.diff and len(args) == 1 and not kwargs:
            return lengths(self.major)
        return _refuse()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse()

    __array__ = __len__ = __getitem__ = __setitem__ = __array_ufunc__ = __eq__ = __ne__ = _refuse


def lengths(major: Entries) -> Any:
    """The number of entries for each of the `major` coordinates. `np.repeat` by these counts spreads a vector."""
    program, pattern = major._program, major._pattern
    others = [axis for axis in range(pattern.ndim) if axis != major._axis]
    counts = elementwise.densify(program, contraction.reduce(program, "sum", pattern, others, major.dtype, False))
    variable = Variable(program, counts, ArrayKind(NUMPY))
    variable.counted = major
    return make_proxy(variable)


def with_coordinates(data: Any, *coordinates: Any) -> Value:
    """The array that has the entries `data` at `coordinates`, which are those of the same pattern in some order."""
    parts = (data, *coordinates)
    if any(type(part) is not Entries for part in parts):
        raise unsupported("a sparse array from these vectors; use `coo_array((v, (i, j)), shape=...)`")
    axes = [part._axis for part in coordinates]
    if len(axes) != data._pattern.ndim or set(axes) != set(range(len(axes))):
        _refuse()
    for part in coordinates:
        _require_same(data._program, data._pattern, part._pattern)
    return data.on_pattern().view(axes)
