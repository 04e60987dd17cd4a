"""`Value`: what is known about an array's contents at one point in a trace.

A value names a tensor of the kernel and says how to subscript it, so transposes, new axes and constant subscripts need
no statement. For a matrix `a`:

```text
a          Value("a", subscripts=(0, 1))      read at [i, j] as a[i, j]
a.T        Value("a", subscripts=(1, 0))      read at [i, j] as a[j, i]
a[:, 2]    Value("a", subscripts=(0, "2"))    read at [i] as a[i, 2]
```
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from .._elements import DType, element_of
from .errors import TraceError, no_contents


class Size:
    """The size of an axis.

    The kernel refers to a size by name, so that it serves any size, except that 1 is a constant because it broadcasts.
    Sizes that an operation requires to be equal are merged, by union-find, and then share one name.

    The size of a selection by a mask depends on the data. Its `value` is a negative number that no other size has.
    """

    def __init__(self, value: int, name: str, source: tuple[int, int] | None = None) -> None:
        # `source` is the index of the parameter that this size comes from, and the axis of that parameter.
        self.value, self._name, self.source = value, name, source
        self._parent: Size | None = None
        # For a size that depends on the data: the coordinates that the mask selects.
        self.selected: Value | None = None

    @staticmethod
    def fixed(value: int) -> "Size":
        """A size that is written into the kernel as a number."""
        if (value := operator.index(value)) < 0:
            raise ValueError(f"a size cannot be {value}")
        return Size(value, str(value))

    def _root(self) -> "Size":
        size = self
        while size._parent:
            size = size._parent
        return size

    def __str__(self) -> str:
        return "1" if self.value == 1 else self._root()._name

    @staticmethod
    def common(sizes: Sequence["Size"]) -> "Size | None":
        """The size to which `sizes` broadcast, or `None` if they conflict. It merges those that are not 1."""
        first, *others = [size for size in sizes if size.value != 1] or [ONE]
        if any(size.value != first.value for size in others):
            return None
        for size in others:
            # A number must stay the name, since statements already rely on it.
            parent, child = sorted((first._root(), size._root()), key=lambda root: not root._name.isdigit())
            if child is not parent:
                child._parent = parent
        return first


ONE = Size(1, "1")


@dataclass(frozen=True, eq=False)
class Value:
    """A view of one of the kernel's tensors, or a constant."""

    # The name of the parameter or the temporary. `None` for a constant.
    name: str | None
    # For each axis of that tensor, either the axis of the view that indexes it, or the text of a constant subscript. An
    # axis of the view that does not appear here has size 1.
    subscripts: tuple[int | str, ...]
    sizes: tuple[Size, ...]
    dtype: DType
    # Whether it is weakly typed: a Python number, which adopts the dtype of the other operand.
    is_weak: bool = False
    # For a constant, its value. For an array, the value of the elements outside its pattern, or `None` if it is dense
    # or that value is unknown. An array's fill value guides the choice of a result's format; it is not written into the
    # kernel.
    fill_value: Any = None
    # The format of the underlying tensor, if it is sparse and a format suits it.
    format: str | None = None
    # SciPy drops the zeros of some results, but a kernel's temporaries keep them. These two fields say which entries
    # SciPy would still have: the non-zeros if `drops_zeros` is set, or those at which `mask` is true.
    drops_zeros: bool = False
    mask: "Value | None" = None
    # Whether it is a sparse value times a dense array. Summing such a value makes a matrix product, which is dense.
    has_dense_factor: bool = False
    # Whether the kernel may treat some elements as absent, even if the library holds them: the sum of an empty row,
    # say.
    may_be_absent: bool = False
    # Whether only reductions of no terms can be absent in it, so that making it full costs nothing.
    is_reduced: bool = False
    # Whether it is computed, element by element, from an array whose fill value is infinite, such as masked scores.
    is_from_infinite_fill: bool = False
    # Whether a read makes it full.
    is_read_as_dense: bool = False
    # If it only repeats a smaller value, that value. An operation that broadcasts anyway can read that instead.
    unexpanded: "Value | None" = None

    @staticmethod
    def constant(number: Any) -> "Value":
        is_weak = type(number) in (int, float, complex)
        return Value(None, (), (), np.dtype(type(number)), is_weak, number)

    def __index__(self) -> NoReturn:
        raise TraceError(no_contents("be an axis or a count"))

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size.value for size in self.sizes)

    @property
    def has_known_shape(self) -> bool:
        return all(size.selected is None for size in self.sizes)

    @property
    def is_whole(self) -> bool:
        """Whether it is its tensor, with no axis moved, added or fixed."""
        return self.subscripts == tuple(range(self.ndim))

    @property
    def is_sparse(self) -> bool:
        """Whether it is 0 outside a pattern."""
        return self.name is not None and self.fill_value is not None and bool(self.fill_value == 0)

    @property
    def has_a_pattern(self) -> bool:
        """Whether it is an array whose absent elements come from a sparse operand's, and so should stay absent."""
        if self.name is None:
            return False
        return self.fill_value is not None or self.is_from_infinite_fill

    @property
    def has_dropped(self) -> bool:
        """Whether SciPy may have dropped some entries that the kernel still has."""
        return self.drops_zeros or self.mask is not None

    def as_dense(self) -> "Value":
        """The same numbers with all knowledge of sparsity removed, for a result that the library holds densely."""
        fill_value = self.fill_value if self.name is None else None
        return replace(self, fill_value=fill_value, format=None, drops_zeros=False, mask=None, has_dense_factor=False)

    def with_empty_reductions(self) -> "Value":
        """The same numbers, with the sum of an empty row present as the library has it. The kernel then needs no mask."""
        is_needed = self.may_be_absent and self.is_reduced and not self.has_a_pattern
        return replace(self, may_be_absent=False, is_read_as_dense=True) if is_needed else self

    def view(self, axes: Sequence[int | None], fixed: dict[int, int] | None = None) -> "Value":
        """A view whose axes are these `axes` of this value, in order. `None` adds an axis of size 1.

        An axis that is left out is subscripted by its coordinate in `fixed`, or by 0.
        """

        def remap(subscript: int | str) -> int | str:
            if isinstance(subscript, str):
                return subscript
            return axes.index(subscript) if subscript in axes else str((fixed or {}).get(subscript, 0))

        sizes = tuple(ONE if axis is None else self.sizes[axis] for axis in axes)
        mask = None if self.mask is None else self.mask.view(axes, fixed)
        small = self.unexpanded
        if small is not None and small.ndim:
            small = small.view(axes, {axis: at for axis, at in (fixed or {}).items() if small.shape[axis] != 1})
        return replace(self, subscripts=tuple(map(remap, self.subscripts)), sizes=sizes, mask=mask, unexpanded=small)

    def placeholder(self) -> "Value":
        """A dummy value of the same sizes with plain subscripts. Taking a view of it reveals what that view does."""
        return replace(self, name="_", subscripts=tuple(range(self.ndim)), unexpanded=None)

    def matching_format(self) -> str | None:
        """The format that stores this view in the same order as its tensor, such as "csc" for a transposed "csr".

        `None` if there is no such format.
        """
        if self.is_whole:
            return self.format
        if self.subscripts == (1, 0) and self.ndim == 2:
            return {"csr": "csc", "csc": "csr", "coo": "coo"}.get(self.format or "")
        return None

    def sparse_format(self) -> str:
        return self.matching_format() or ("csr" if self.ndim == 2 else "coo")


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def literal(number: Any, dtype: DType) -> str:
    """The text of the real `number`, rounded to `dtype`."""
    if dtype.kind in "iu":
        return f"({whole})" if (whole := int(number)) < 0 else str(whole)
    if dtype.kind == "b":
        return f"bool({int(bool(number))})"
    with np.errstate(over="ignore"):
        rounded = float(np.asarray(number).astype(dtype).real.astype(float))
    text = "0.0 / 0.0" if math.isnan(rounded) else repr(rounded)
    return text if text[0] != "-" and " " not in text else f"({text})"


def cast(text: str, dtype: DType) -> str:
    return f"{element_of(dtype)}({text})"
