"""What is known of an array while a function is traced."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._elements import DType, element_of


class Size:
    """The size of an axis. A kernel has it as a name, so that it serves any size, unless it is 1 and so may broadcast."""

    def __init__(self, value: int, name: str) -> None:
        self.value, self._name = value, name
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

    @staticmethod
    def constant(number: Any) -> "Value":
        is_weak = type(number) in (int, float, complex)
        return Value(None, (), (), np.dtype(type(number)), is_weak, number)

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

    def view(self, axes: Sequence[int | None], fixed: dict[int, int] | None = None) -> "Value":
        """With these of its `axes` in this order, where `None` is a new one. Each other axis is `fixed`, or else at 0."""

        def moved(own: int | str) -> int | str:
            if isinstance(own, str):
                return own
            return axes.index(own) if own in axes else str((fixed or {}).get(own, 0))

        sizes = tuple(ONE if axis is None else self.sizes[axis] for axis in axes)
        return replace(self, subscripts=tuple(map(moved, self.subscripts)), sizes=sizes)

    def suited_format(self) -> str | None:
        """The format that holds the view as its tensor is held, if there is one."""
        if self.subscripts == tuple(range(self.ndim)):
            return self.format
        if self.subscripts == (1, 0) and self.ndim == 2:
            return {"csr": "csc", "csc": "csr", "coo": "coo"}.get(self.format or "")
        return None

    def result_format(self) -> str:
        if not self.is_sparse or not self.ndim:
            return "dense"
        return self.suited_format() or ("csr" if self.ndim == 2 else "coo")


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
