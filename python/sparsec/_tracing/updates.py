"""Traces changes in place: `+=`, assignment to a subscript, `out=`, `np.add.at` and PyTorch's methods such as `add_`.

A kernel never writes to an argument. A change gives the variable a new value, which the rest of the function reads. For
an `inout` argument it also records an `Update`: the kernel computes the update's operands, and afterwards the library
itself applies it to the caller's array.

```text
np.add.at(w, ids, 2 * g)   ->   the kernel returns ids and 2 * g; then Python runs np.add.at(w, ...) with those
```

So an update costs only as much as the entries that it touches, works with any strides, and is not made at all if the
call fails.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._libraries import JAX, NUMPY, NUMPY_MATRIX, TORCH, ArrayKind
from . import elementwise, indexing, scatter
from .errors import TraceError, unsupported
from .meanings import meanings_for
from .meanings.numpy import Numpy
from .probe import Outcome, probe
from .value import Value
from .variable import STALE_VIEW, Update, Variable, value_of

_INT64 = np.dtype(np.int64)


def require_permission(target: Variable) -> None:
    """Raises if `target` is, or is a view of, an array that the function may not change."""
    if target.root.write_error:
        raise TraceError(target.root.write_error)
    if target.root.scope is not target.program.scope:
        raise TraceError("the body of a loop changes an array from outside it; make that array part of the state")


def _require_dense(target: Variable, title: str) -> None:
    if target.kind.library is JAX or target.kind.is_scalar:
        raise TraceError(f"{title} cannot change a number or one of JAX's arrays; use `np.where`")
    require_permission(target)
    if target.kind.layout:
        raise unsupported(f"{title} on a sparse array; build the new array with `np.where` or `+`")


def _meanings(target: Variable) -> Numpy:
    return meanings_for([target.kind])(target.program, None, lambda: None)


def _cast_for_target(target: Variable, value: Value) -> Value:
    """`value` as a dense value of the target's dtype."""
    target.program.require_range(value, target.last_value.dtype)
    return elementwise.astype(target.program, value, target.last_value.dtype).as_dense()


def _dense_kind(target: Variable) -> ArrayKind:
    return ArrayKind(TORCH if target.kind.library is TORCH else NUMPY)


def _require_same_kind(target: Variable, new: Value) -> None:
    """Raises unless `new` can be cast to the target's dtype without going down the order bool, int, float, complex."""
    kinds = [
        "f" if dtype.kind == "V" else "i" if dtype.kind == "u" else dtype.kind
        for dtype in (new.dtype, target.last_value.dtype)
    ]
    if "bifc".index(kinds[0]) > "bifc".index(kinds[1]):
        raise TraceError(f"values of {new.dtype} cannot be stored in {target!r}; write `x = x + y`")


def store(target: Variable, result: Variable, title: str) -> None:
    """Makes `result` the contents of a dense array, as `out=` does."""
    _require_dense(target, title)
    _require_same_kind(target, result.value)
    # If the shapes differ, PyTorch resizes the target, which a trace cannot do.
    if target.kind.library is TORCH and result.value.shape != target.last_value.shape:
        raise TraceError(f"{result!r} cannot be stored in {target!r}; write `x = x + y`")
    _write(target, [...], result.value)


def set_item(target: Variable, key: Sequence[Any], new: Any) -> None:
    """`target[key] = new`"""
    _require_dense(target, "an assignment to a subscript")
    key = [item.value if isinstance(item, Variable) else item for item in key]
    # Python ends `x[i] += y` by assigning the view `x[i]`, which is already updated, to itself. That is a no-op.
    view = new.alias if isinstance(new, Variable) else None
    if (
        view
        and view.base is target
        and view.key is not None
        and list(map(_identity, view.key)) == list(map(_identity, key))
    ):
        return
    if isinstance(new, Variable) and new.kind.layout:
        raise unsupported("the assignment of a sparse array to a dense one; make it dense first")
    value, mask = value_of(new), key[0] if len(key) == 1 else None
    if (
        isinstance(mask, Value)
        and mask.dtype.kind == "b"
        and not value.ndim
        and 0 < mask.ndim <= target.last_value.ndim
    ):
        if mask.shape != target.last_value.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not fit an array of shape {target.last_value.shape}")
        mask = mask.view([*range(mask.ndim), *[None] * (target.last_value.ndim - mask.ndim)])
        key, value = [...], elementwise.where(target.program, mask, _cast_for_target(target, value), target.value)
    _write(target, key, value)


def _identity(item: Any) -> Any:
    return id(item) if isinstance(item, Value) else item


def _write(target: Variable, key: Sequence[Any], new: Value) -> None:
    """Writes `new` to `target[key]`, where `key` has no boolean mask."""
    program, selection = target.program, _meanings(target).select(target.last_value.placeholder(), key)
    places = selection.places()
    if target.kind.library is NUMPY_MATRIX and len(places.sizes) != 2:
        raise unsupported("a write to a row or a column of an `np.matrix`; use an array")
    new = indexing.fit_to_sizes(_cast_for_target(target, new), places.sizes)
    is_a_view = not selection.gathers and not selection.ranges
    if is_a_view and not any(isinstance(subscript, str) for subscript in selection.view.subscripts):
        # Everything is overwritten, so the old value need not be readable.
        return _change(target, indexing.overwrite(program, target.last_value, selection.view, new), None)
    old = target.value
    written = (
        indexing.overwrite(program, old, selection.view, new)
        if is_a_view
        else scatter.assign(program, old, places, new)
    )
    _change(target, written, _indexed_update(target, key, selection, new, _set))


def _set(array: Any, key: tuple[Any, ...], values: Any) -> None:
    array[key] = values


def combine_at(
    target: Variable, key: Sequence[Any], how: str, terms: Value, title: str, replay: Callable[..., Any]
) -> None:
    """Combines each of the `terms` with its element of `target[key]`, as `scatter.combine` does.

    `replay(array, key, terms)` does so on a real array.
    """
    _require_dense(target, title)
    _require_same_kind(target, terms)
    key = [item.value if isinstance(item, Variable) else item for item in key]
    selection = indexing.select(target.program, target.last_value.placeholder(), key)
    places = selection.places()
    terms = indexing.fit_to_sizes(_cast_for_target(target, terms), places.sizes)
    new = scatter.combine(target.program, target.value, places, how, terms)
    _change(target, new, _indexed_update(target, key, selection, terms, replay))


def _indexed_update(
    target: Variable, key: Sequence[Any], selection: indexing.Selection, values: Value, replay: Callable[..., Any]
) -> Update:
    """An update that calls `replay(array, key, values)`, with the key's index arrays and `values` from the kernel."""
    arrays = [elementwise.astype(target.program, ids, _INT64) for ids in selection.gathers.values()]
    axes = [selection.view.subscripts.index(axis) for axis in selection.gathers]
    # For each item of the key, how many index arrays stand for it. A mask has one for each axis.
    widths = [(item.ndim if item.dtype.kind == "b" else 1) if isinstance(item, Value) else 0 for item in key]
    constants = [None if width else item for item, width in zip(key, widths)]

    def with_key(array: Any, *operands: Any) -> None:
        indices, items = iter(operands), []
        for width, constant in zip(widths, constants):
            items += [next(indices) for _ in range(width)] or [constant]
        replay(array, tuple(items), operands[-1])

    return Update(with_key, [(operand, _dense_kind(target)) for operand in (*arrays, values)], list(enumerate(axes)))


def _change(target: Variable, new: Value, update: Update | None) -> None:
    """Gives `target` the value `new`, and records `update`. A change to a view is passed on to its base.

    If `update` is `None`, the whole array is overwritten, which supersedes the earlier updates.
    """
    alias, root = target.alias, target.root
    if alias and alias.read:
        if alias.key is not None:
            return _write(alias.base, alias.key, new)
        view = alias.read(alias.base.last_value.placeholder())
        axes = [subscript for subscript in view.subscripts if isinstance(subscript, int)]
        if view.name != "_" or len(axes) != alias.base.last_value.ndim:
            raise unsupported("a write through this view; change the array itself")
        return _write(alias.base, [...], new.view(axes))
    if alias and root.source is not None:
        raise unsupported("a write to an argument through a reshape or a similar view; change the array itself")
    root.changes = target.changes = root.changes + 1
    root.read_error = STALE_VIEW if alias else None
    target.last_value = replace(new, sizes=target.last_value.sizes)
    target.pattern_kind = target.kind if target.kind.layout else None
    if update is None:
        target.updates = [
            Update(lambda array, values: _set(array, (...,), values), [(target.value, _dense_kind(target))])
        ]
    else:
        target.updates.append(update)


def in_place(
    plain: Callable[..., Any],
    compute: Callable[[], Variable],
    title: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Variable:
    """Traces an operation such as `+=` or `add_` on `args[0]`, and returns the variable that it evaluates to.

    `plain` performs the operation on real arrays, and `compute` traces its out-of-place form.
    """
    target: Variable = args[0]
    if target.kind.library is JAX or target.kind.is_scalar:
        return compute()
    outcome = probe(plain, args, kwargs, Variable.sample)
    is_refused = not isinstance(outcome, Outcome)
    if isinstance(outcome, Outcome) and not outcome.is_base:
        # The library does not work in place here: it makes a new array, and Python rebinds the name.
        return compute()
    if is_refused and target.kind.layout and target.kind.library is not TORCH:
        _require_same_kind(target, (result := compute()).value)
        return result
    require_permission(target)
    result = compute()
    operands = [arg for arg in (*args[1:], *kwargs.values()) if isinstance(arg, Variable)]
    layouts = [operand.kind.layout for operand in operands if operand.kind.layout]
    can_replay = not is_refused and not target.alias and all(layout.name in ("coo", "csr", "csc") for layout in layouts)
    if not target.kind.layout and not (layouts and can_replay):
        store(target, result, title)
        return target
    if not can_replay or result.value.shape != target.last_value.shape:
        raise unsupported(f"{title} in place on these sparse operands; write `x = x + y`")
    new = elementwise.astype(target.program, result.value, target.last_value.dtype)
    update = Update(_with_operands(plain, args[1:], kwargs), [(operand.value, operand.kind) for operand in operands])
    if target.kind.layout:
        _change_sparse(target, new, update)
    else:
        _change(target, new.as_dense(), update)
    return target


def _with_operands(plain: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """Makes an update's `replay` from `plain`.

    The result takes the target, and then a real array for each variable among `args` and `kwargs`.
    """
    names, count = list(kwargs), len(args)
    constants = [... if isinstance(arg, Variable) else arg for arg in (*args, *kwargs.values())]

    def replay(array: Any, *operands: Any) -> None:
        remaining = iter(operands)
        arguments = [next(remaining) if constant is ... else constant for constant in constants]
        plain(array, *arguments[:count], **dict(zip(names, arguments[count:])))

    return replay


def _change_sparse(target: Variable, new: Value, update: Update | None) -> None:
    # A sparse view shares only some of its base's arrays, so a change to one could reach the other in part.
    if any(each.alias and each.alias.read for each in (target, *target.views)):
        raise unsupported("a change to a sparse array that shares its values with a view; take the view afterwards")
    _change(target, new, update)


def eliminate_zeros(target: Variable) -> None:
    require_permission(target)
    new = replace(target.value, drops_zeros=True, mask=None)
    _change_sparse(target, new, Update(lambda array: array.eliminate_zeros(), []))


def replace_sparse(target: Variable, new: Value, title: str) -> None:
    """Makes `new` the contents of a sparse array that the function has made itself."""
    require_permission(target)
    if target.root.source is not None:
        raise unsupported(f"{title} on an argument; change a copy, and return that")
    _change_sparse(target, new, None)
