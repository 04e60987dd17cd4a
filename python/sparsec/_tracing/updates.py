"""Changes in place.

A kernel never writes to an argument. A change gives a variable a new value, which the rest of the function reads. For an
argument it also notes an `Update`, whose operands the kernel computes, and which the library itself then makes. So an update
costs what it touches, works with any strides, and is not made at all if the call fails.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._libraries import JAX, NUMPY, NUMPY_MATRIX, TORCH, Kind
from . import elementwise, indexing
from .errors import TraceError, unsupported
from .meanings import meanings_for
from .meanings.numpy import Numpy
from .probe import Outcome, probe
from .value import Value
from .variable import Update, Variable, value_of

_INT64 = np.dtype(np.int64)


def require_permission(target: Variable) -> None:
    if target.root.protection:
        raise TraceError(target.root.protection)


def _require_dense(target: Variable, title: str) -> None:
    if target.kind.library is JAX or target.kind.is_scalar:
        raise TraceError(f"{title} cannot change a number or one of JAX's arrays; use `np.where`")
    require_permission(target)
    if target.kind.layout:
        raise unsupported(f"{title} on a sparse array; build the new array with `np.where` or `+`")


def _meanings(target: Variable) -> Numpy:
    return meanings_for([target.kind])(target.program, None, lambda: None)


def _converted(target: Variable, value: Value) -> Value:
    target.program.require_range(value, target.outline.dtype)
    return elementwise.astype(target.program, value, target.outline.dtype).as_dense()


def _dense_kind(target: Variable) -> Kind:
    return Kind(TORCH if target.kind.library is TORCH else NUMPY)


def _require_same_kind(target: Variable, new: Value) -> None:
    kinds = [
        "f" if own.kind == "V" else "i" if own.kind == "u" else own.kind for own in (new.dtype, target.outline.dtype)
    ]
    if "bifc".index(kinds[0]) > "bifc".index(kinds[1]):
        raise TraceError(f"values of {new.dtype} cannot be stored in {target!r}; write `x = x + y`")


def store(target: Variable, result: Variable, title: str) -> None:
    """Makes `result` the contents of a dense array, as `out=` does."""
    _require_dense(target, title)
    _require_same_kind(target, result.value)
    # PyTorch would resize the target.
    if target.kind.library is TORCH and result.value.shape != target.outline.shape:
        raise TraceError(f"{result!r} cannot be stored in {target!r}; write `x = x + y`")
    _write(target, [...], result.value)


def set_item(target: Variable, key: Sequence[Any], new: Any) -> None:
    """`target[key] = new`"""
    _require_dense(target, "an assignment to a subscript")
    key = [own.value if isinstance(own, Variable) else own for own in key]
    # `x[i] += y` has changed the view `x[i]`, and now assigns it to itself.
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
    if isinstance(mask, Value) and mask.dtype.kind == "b" and not value.ndim and 0 < mask.ndim <= target.outline.ndim:
        if mask.shape != target.outline.shape[: mask.ndim]:
            raise IndexError(f"a mask of shape {mask.shape} does not fit an array of shape {target.outline.shape}")
        mask = mask.view([*range(mask.ndim), *[None] * (target.outline.ndim - mask.ndim)])
        key, value = [...], elementwise.where(target.program, mask, _converted(target, value), target.value)
    _write(target, key, value)


def _identity(own: Any) -> Any:
    return id(own) if isinstance(own, Value) else own


def _write(target: Variable, key: Sequence[Any], new: Value) -> None:
    program, selection = target.program, _meanings(target).select(target.outline.unviewed(), key)
    if target.kind.library is NUMPY_MATRIX and len(selection.sizes()) != 2:
        raise unsupported("a write to a row or a column of an `np.matrix`; use an array")
    new = indexing.fitted(_converted(target, new), selection.sizes())
    if selection.gathers:
        fault = "sparsec cannot read an array after an assignment through an array of indices; add with `np.add.at`"
        return _change(target, fault, _indexed_update(target, key, selection, new, _set))
    is_whole = not any(isinstance(own, str) for own in selection.view.subscripts)
    if is_whole:
        # What was there does not matter, so it need not be readable.
        return _change(target, indexing.overwritten(program, target.outline, selection.view, new), None)
    update = _indexed_update(target, key, selection, new, _set)
    if target.fault:
        return _change(target, target.fault, update)
    _change(target, indexing.overwritten(program, target.value, selection.view, new), update)


def _set(array: Any, key: tuple[Any, ...], values: Any) -> None:
    array[key] = values


def add_at(target: Variable, key: Sequence[Any], terms: Value, title: str, replay: Callable[..., Any]) -> None:
    """Adds each of the `terms` at its place in `target[key]`, as `replay` does given an array, a key and terms."""
    _require_dense(target, title)
    _require_same_kind(target, terms)
    if target.outline.dtype.kind == "b":
        raise unsupported(f"{title} on truth values; count in integers")
    key = [own.value if isinstance(own, Variable) else own for own in key]
    selection = indexing.select(target.program, target.outline.unviewed(), key)
    terms = indexing.fitted(_converted(target, terms), selection.sizes())
    new = target.fault or indexing.scattered(target.program, target.value, key, terms)
    _change(target, new, _indexed_update(target, key, selection, terms, replay))


def _indexed_update(
    target: Variable, key: Sequence[Any], selection: indexing.Selection, values: Value, replay: Callable[..., Any]
) -> Update:
    arrays = [elementwise.astype(target.program, own, _INT64) for own in selection.gathers.values()]
    axes = [selection.view.subscripts.index(axis) for axis in selection.gathers]
    constants = [(isinstance(own, Value), None if isinstance(own, Value) else own) for own in key]

    def with_key(array: Any, *operands: Any) -> None:
        indices = iter(operands)
        replay(array, tuple(next(indices) if is_array else own for is_array, own in constants), operands[-1])

    return Update(with_key, [(own, _dense_kind(target)) for own in (*arrays, values)], list(enumerate(axes)))


def _change(target: Variable, new: Value | str, update: Update | None) -> None:
    """Gives `target` a `new` value, or the reason why it has none. With no `update`, all of it is overwritten."""
    if alias := target.alias:
        if isinstance(new, str):
            raise unsupported("an assignment to a view through an array of indices; subscript the array itself")
        if alias.key is not None:
            return _write(alias.base, alias.key, new)
        view = alias.read(alias.base.outline.unviewed())
        axes = [own for own in view.subscripts if isinstance(own, int)]
        if view.name != "_" or len(axes) != alias.base.outline.ndim:
            raise unsupported("a write through this view; change the array itself")
        return _write(alias.base, [...], new.view(axes))
    if isinstance(new, str):
        target.fault = new
    else:
        target.outline, target.fault = replace(new, sizes=target.outline.sizes), None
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
    """`+=` or `add_` and their kin, which are `plain` on real arrays. `compute` gives the result out of place."""
    target: Variable = args[0]
    if target.kind.library is JAX or target.kind.is_scalar:
        return compute()
    outcome = probe(plain, args, kwargs, Variable.sample)
    is_refused = not isinstance(outcome, Outcome)
    if isinstance(outcome, Outcome) and not outcome.is_base:
        # The library makes a new array, and the name is bound to that.
        return compute()
    if is_refused and target.kind.layout and target.kind.library is not TORCH:
        _require_same_kind(target, (result := compute()).value)
        return result
    require_permission(target)
    result = compute()
    operands = [own for own in (*args[1:], *kwargs.values()) if isinstance(own, Variable)]
    layouts = [own.kind.layout for own in operands if own.kind.layout]
    can_replay = not is_refused and not target.alias and all(own.name in ("coo", "csr", "csc") for own in layouts)
    if not target.kind.layout and not (layouts and can_replay):
        store(target, result, title)
        return target
    if not can_replay or result.value.shape != target.outline.shape:
        raise unsupported(f"{title} in place on these sparse operands; write `x = x + y`")
    new = elementwise.astype(target.program, result.value, target.outline.dtype)
    update = Update(_with_operands(plain, args[1:], kwargs), [(own.value, own.kind) for own in operands])
    if target.kind.layout:
        _change_sparse(target, new, update)
    else:
        _change(target, new.as_dense(), update)
    return target


def _with_operands(plain: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """`plain` as a function of the target, and of what the variables among its other arguments stand for."""
    names, count = list(kwargs), len(args)
    constants = [... if isinstance(own, Variable) else own for own in (*args, *kwargs.values())]

    def replay(array: Any, *operands: Any) -> None:
        given = iter(operands)
        arguments = [next(given) if own is ... else own for own in constants]
        plain(array, *arguments[:count], **dict(zip(names, arguments[count:])))

    return replay


def _change_sparse(target: Variable, new: Value, update: Update) -> None:
    # A sparse view shares some arrays and not others, so a change may reach it in part.
    if target.alias or len(target.views):
        raise unsupported("a change to a sparse array that shares its values with a view; take the view afterwards")
    _change(target, new, update)


def eliminate_zeros(target: Variable) -> None:
    require_permission(target)
    new = replace(target.value, drops_zeros=True, mask=None)
    _change_sparse(target, new, Update(lambda array: array.eliminate_zeros(), []))
