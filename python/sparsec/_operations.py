"""The functions that sparsec adds to those of the array libraries. Each works inside and outside a jitted function."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from ._jit import jit
from ._libraries.gpu import on_host
from ._tensor import Tensor, library_of_array, read
from ._tracing import is_traced, loops
from ._tracing.program import active
from ._tracing.spellings import added

State = TypeVar("State")


def while_loop(cond: Callable[[State], Any], body: Callable[[State], State], init: State) -> State:
    """Repeats `state = body(state)` for as long as `cond(state)` holds, and returns the last state.

    The state is an array or a number, or tuples, lists and dicts of them. In a jitted function, the whole loop runs in
    the kernel. Each array must then keep its shape and type, but a sparse one may change its pattern.
    """
    if program := active.get():
        return loops.while_loop(program, cond, body, init)
    while cond(init):
        init = body(init)
    return init


def fori_loop(lower: Any, upper: Any, body: Callable[[Any, State], State], init: State) -> State:
    """Repeats `state = body(i, state)` for each `i` in `range(lower, upper)`. The state is as in `while_loop`."""
    if program := active.get():
        return loops.fori_loop(program, lower, upper, body, init)
    for step in range(lower, upper):
        init = body(step, init)
    return init


_solve_triangular = jit(added.solve_triangular)
_top_k = jit(added.top_k, static="k")
_softmax = jit(added.softmax, static="axis")


def solve_triangular(a: Any, b: Any, lower: bool = True, unit_diagonal: bool = False) -> Any:
    """The `x` for which `a @ x` is the vector or matrix `b`. Only the `lower` or the upper triangle of `a` is read.

    With `unit_diagonal`, ones take the place of the diagonal. Otherwise a zero there raises `LinAlgError`.
    """
    return _solve_triangular(a, b, bool(lower), bool(unit_diagonal))


def top_k(x: Any, k: int) -> tuple[Any, Any]:
    """The `k` largest values along the last axis, largest first, and their indices. Ties go to the lowest index."""
    return _top_k(x, operator.index(k))


def softmax(x: Any, axis: int = -1) -> Any:
    """The softmax along `axis`. For a sparse `x`, it is over the stored entries, and the others stay absent."""
    return _softmax(x, operator.index(axis))


def prune(
    array: Any,
    density: float | None = None,
    *,
    block: int | tuple[int, int] | None = None,
    nm: tuple[int, int] | None = None,
) -> Any:
    """A `Tensor` with only the entries of largest magnitude.

    Args:
        density: The share of the elements to keep, or with `block`, the share of the blocks.
        block: The side or the shape of the blocks. The result is `bsr`.
        nm: `(2, 4)` keeps 2 of every 4 elements along the last axis, in the format `nm<2, 4>`.
    """
    if (density is None) == (nm is None) or block is not None and nm is not None:
        raise ValueError("`prune` takes either `density`, perhaps with `block`, or `nm`")
    share, sides = float(density or 0), (block, block) if isinstance(block, int) else block
    if not 0 <= share <= 1 or min(*sides or [1], *nm or [1]) < 1 or nm and nm[0] > nm[1]:
        raise ValueError("`prune` takes a density from 0 to 1, positive sizes, and at most a whole group")
    if is_traced(array):
        return added.prune(array, share, sides, nm)
    return Tensor(on_host(read(array)).prune(share, sides, nm), library_of_array(array))
