"""Writes the operations that remove axes: reductions, `einsum` and matrix products.

Each gives a label to every axis of its operands, as `einsum` does, and then shares one implementation, `_contract`.

```text
a @ x            ->   let t[i] = sum[j](a[i, j] * x[j])
a.sum(axis=0)    ->   let t[i] = sum[j](a[j, i])
```
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._elements import DType
from .program import Check, Program, Statement
from .promotion import common_type
from .value import Size, Value

Labels = Sequence[Hashable]

# The language's reduction for each of NumPy's when the result is `bool`.
_BOOLEAN_REDUCTIONS = {"sum": "any", "max": "any", "prod": "all", "min": "all"}


def _contract(
    program: Program, reduction: str, values: Sequence[Value], inputs: Sequence[Labels], output: Labels, dtype: DType
) -> Value:
    """Reduces the product of the `values` over each label that the `output` lacks."""
    sizes_by_label: dict[Hashable, list[Size]] = {label: [] for label in output}
    for value, labels in zip(values, inputs):
        for label, size in zip(labels, value.sizes):
            sizes_by_label.setdefault(label, []).append(size)
    sizes = {label: common for label, label_sizes in sizes_by_label.items() if (common := Size.common(label_sizes))}
    if len(sizes) < len(sizes_by_label):
        raise ValueError(f"the shapes {' and '.join(str(value.shape) for value in values)} do not fit together")
    values = [value.with_empty_reductions() for value in values] if len(values) > 1 or reduction != "sum" else values
    statement, index = Statement(program), dict(zip(sizes, program.indices(len(sizes))))

    def factor(value: Value, labels: Labels) -> str:
        subscripts = statement.broadcast(value, [index[label] for label in labels], [sizes[label] for label in labels])
        return statement.read(value, subscripts, dtype)

    expression = (" && " if dtype.kind == "b" else " * ").join(map(factor, values, inputs))
    if reduced := [index[label] for label in sizes if label not in output and index[label] in statement.used]:
        reduction = _BOOLEAN_REDUCTIONS.get(reduction, reduction) if dtype.kind == "b" else reduction
        expression = f"{reduction}[{', '.join(reduced)}]({expression})"
    # The rest decides whether the result is sparse, and in which format.
    sparse = [(value, list(labels)) for value, labels in zip(values, inputs) if value.is_sparse]
    mask_formats = [value.matching_format() for value, labels in sparse if labels == list(output)]
    sparse_labels = {label for _, labels in sparse for label in labels}
    dense_labels = {label for value, labels in zip(values, inputs) if not value.is_sparse for label in labels}
    has_dense_factor = bool(dense_labels) or any(value.has_dense_factor for value in values)
    # A matrix product with a dense operand is dense, unless a sparse operand with the result's labels masks it, as in
    # SDDMM. A reduction to a vector is taken to be dense, since few of its elements are absent.
    is_bounded = not (reduced and has_dense_factor) or any(set(labels) == set(output) for _, labels in sparse)
    is_sparse = sparse_labels.issuperset(output) and len(output) > bool(reduced) and is_bounded
    are_all_csc = len(output) == 2 and all(value.matching_format() == "csc" for value, _ in sparse)
    format = mask_formats[0] if mask_formats else "csc" if are_all_csc else None
    fill_value = dtype.type(0) if is_sparse else None
    result = statement.define(
        [index[label] for label in output], [sizes[label] for label in output], expression, dtype, fill_value, format
    )
    is_reduced = result.is_reduced or bool(reduced) and not is_sparse
    return replace(result, has_dense_factor=has_dense_factor and bool(sparse), is_reduced=is_reduced)


def _product_type(values: Sequence[Value], dtype: DType | None) -> DType:
    """`dtype`, or else the type that NumPy's products give. They treat a Python number as an array, not as weak."""
    return common_type([replace(value, is_weak=False) for value in values]) if dtype is None else dtype


def reduced_axes(value: Value, axis: Any) -> Sequence[int]:
    return range(value.ndim) if axis is None else normalize_axis_tuple(axis, value.ndim)


def total_type(value: Value) -> DType:
    """The type in which NumPy sums or multiplies the elements of `value`."""
    return value.dtype if value.dtype.kind not in "biu" else np.dtype("u8" if value.dtype.kind == "u" else "i8")


def reduce(program: Program, reduction: str, value: Value, axis: Any, dtype: Any, keepdims: bool) -> Value:
    if reduction in ("any", "all"):
        dtype = bool
    elif dtype is None:
        dtype = total_type(value) if reduction in ("sum", "prod") else value.dtype
    axes = reduced_axes(value, axis)
    if reduction in ("min", "max"):
        for reduced_axis in axes:
            program.require_elements(value.sizes[reduced_axis])
    kept = [dim for dim in range(value.ndim) if dim not in axes]
    result = _contract(program, reduction, [value], [range(value.ndim)], kept, np.dtype(dtype))
    return result.view([None if dim in axes else kept.index(dim) for dim in range(value.ndim)]) if keepdims else result


def raise_if_any(program: Program, faults: Value, error: type[Exception], message: str) -> None:
    """Adds a run-time check: a call raises `error(message)` if any element of `faults` is true."""
    program.checks.append(Check(reduce(program, "any", faults, None, None, False), error, message))


def product(
    program: Program, values: Sequence[Value], inputs: Sequence[Labels], output: Labels, dtype: DType | None
) -> Value:
    """A sum of products. Unlike in `einsum`, a summed axis of size 1 does not broadcast."""
    summed = {(label, size) for value, labels in zip(values, inputs) for label, size in zip(labels, value.shape)}
    if any(count > 1 and label not in output for label, count in Counter(label for label, _ in summed).items()):
        raise ValueError(f"the shapes {' and '.join(str(value.shape) for value in values)} cannot be multiplied")
    return _contract(program, "sum", values, inputs, output, _product_type(values, dtype))


def matmul(program: Program, left: Value, right: Value, dtype: DType | None) -> Value:
    if not left.ndim or not right.ndim:
        raise ValueError("`@` does not take a scalar; use `*`")
    rows, columns = ["row"] * (left.ndim > 1), ["column"] * (right.ndim > 1)
    inputs = [[*range(2 - left.ndim, 0), *rows, "inner"], [*range(2 - right.ndim, 0), "inner", *columns]]
    output = [*range(2 - max(left.ndim, right.ndim), 0), *rows, *columns]
    return product(program, [left, right], inputs, output, dtype)


def tensordot(program: Program, left: Value, right: Value, axes: Any, dtype: DType | None) -> Value:
    left_axes, right_axes = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    pairs = dict(
        zip(normalize_axis_tuple(right_axes, right.ndim), normalize_axis_tuple(left_axes, left.ndim), strict=True)
    )
    inputs = [range(left.ndim), [pairs.get(axis, left.ndim + axis) for axis in range(right.ndim)]]
    output = [label for labels in inputs for label in labels if label not in pairs.values()]
    return product(program, [left, right], inputs, output, dtype)


def einsum(program: Program, subscripts: str, values: Sequence[Value], dtype: DType | None) -> Value:
    term = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
    parsed = re.fullmatch(rf"({term}(?:,{term})*)(?:->({term}))?", subscripts.replace(" ", ""))
    if not parsed or parsed[1].count(",") + 1 != len(values):
        raise ValueError(f"{subscripts!r} are not the subscripts of an einsum of {len(values)} operands")

    def labels(term: str, unnamed: int) -> list[Hashable]:
        before, dots, after = term.partition("...")
        return [*before, *range(-unnamed if dots else 0, 0), *after]

    inputs = [
        labels(term, value.ndim - len(term.replace(".", ""))) for term, value in zip(parsed[1].split(","), values)
    ]
    for input_labels, value in zip(inputs, values):
        if len(input_labels) != value.ndim or len(set(zip(input_labels, value.shape))) != len(set(input_labels)):
            raise ValueError(f"an operand of shape {value.shape} does not fit its subscripts in {subscripts!r}")
    counts = Counter(label for input_labels in inputs for label in input_labels)
    unnamed = [label for label in counts if isinstance(label, int)]
    once = "".join(sorted(label for label, count in counts.items() if isinstance(label, str) and count == 1))
    output = labels(f"...{once}" if parsed[2] is None else parsed[2], len(unnamed))
    if len(set(output)) < len(output) or not set(unnamed) <= set(output) <= set(counts):
        raise ValueError(
            f"the output of {subscripts!r} must have `...` if an operand needs it, and no new or repeated letter"
        )
    return _contract(program, "sum", values, inputs, output, _product_type(values, dtype))
