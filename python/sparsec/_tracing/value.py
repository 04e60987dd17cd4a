"""What is known of an array while a function is traced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from .._elements import DType, element_of
from .errors import TraceError, no_contents


class Size:
    """The size of an axis. A kernel has it as a name, so that it serves any size, unless it is 1 and so may broadcast."""

    def __init__(self, value: int, name: str, source: tuple[int, int] | None = None) -> None:
        # The source is the number of the parameter that has this size, and of its axis.
        self.value, self._name, self.source = value, name, source
        self._same: Size | None = None

    def _root(self) -> "Size":
        size = self
        while size._same:
            size = size._same
        return size

    def __str__(self) -> str:
        return "1" if self.value == 1 else self._root()._name

    @staticmethod
    def common(sizes: Sequence["Size"]) -> "Size | None":
        """Ties together the sizes that are not 1. `None` if they differ."""
        first, *rest = [size for size in sizes if size.value != 1] or [ONE]
        if any(size.value != first.value for size in rest):
            return None
        for size in rest:
            if size._root() is not first._root():
                size._root()._same = first._root()
        return first


ONE = Size(1, "1")


@dataclass(frozen=True, eq=False)
class Value:
    """A view of a named tensor, or a constant."""

    # `None` for a constant.
    name: str | None
    # For each axis of that tensor, one of the view's or a fixed subscript. An axis that is not among them has size 1.
    subscripts: tuple[int | str, ...]
    sizes: tuple[Size, ...]
    dtype: DType
    # Whether it is a Python number, which takes the type of an array that it meets.
    is_weak: bool = False
    # The constant, or what the absent entries of a sparse value stand for. It only chooses the format of a result.
    fill: Any = None
    # That of the tensor, where it is sparse and one would suit.
    format: str | None = None
    # A kernel's temporaries keep the zeros that SciPy drops. So where entries may have been dropped, these say which are
    # left: those that are not zero, or those at which a mask of the same sizes is true.
    drops_zeros: bool = False
    mask: "Value | None" = None
    # Whether it is a sparse value times a dense array, which a sum would make a matrix product.
    has_dense_factor: bool = False
    # Whether the kernel may take some of it as absent, as it does the sum of an empty row.
    may_be_absent: bool = False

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
    def is_sparse(self) -> bool:
        """Whether it is 0 outside a pattern."""
        return self.name is not None and self.fill is not None and bool(self.fill == 0)

    @property
    def has_dropped(self) -> bool:
        return self.drops_zeros or self.mask is not None

    def as_dense(self) -> "Value":
        """The same numbers, for a library that holds them all."""
        fill = self.fill if self.name is None else None
        return replace(self, fill=fill, format=None, drops_zeros=False, mask=None, has_dense_factor=False)

    def view(self, axes: Sequence[int | None], fixed: dict[int, int] | None = None) -> "Value":
        """With these of its `axes` in this order, where `None` is a new one. Each other axis is `fixed`, or else at 0."""

        def moved(own: int | str) -> int | str:
            if isinstance(own, str):
                return own
            return axes.index(own) if own in axes else str((fixed or {}).get(own, 0))

        sizes = tuple(ONE if axis is None else self.sizes[axis] for axis in axes)
        mask = None if self.mask is None else self.mask.view(axes, fixed)
        return replace(self, subscripts=tuple(map(moved, self.subscripts)), sizes=sizes, mask=mask)

    def unviewed(self) -> "Value":
        """A placeholder of these sizes, whose subscripts show what a later view does to it."""
        return replace(self, name="_", subscripts=tuple(range(self.ndim)))

    def suited_format(self) -> str | None:
        """The format that holds the view as its tensor is held, if there is one."""
        if self.subscripts == tuple(range(self.ndim)):
            return self.format
        if self.subscripts == (1, 0) and self.ndim == 2:
            return {"csr": "csc", "csc": "csr", "coo": "coo"}.get(self.format or "")
        return None

    def sparse_format(self) -> str:
        return self.suited_format() or ("csr" if self.ndim == 2 else "coo")


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def literal(number: Any, dtype: DType) -> str:
    """The real `number`, rounded to `dtype`."""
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
