"""Traces `while_loop` and `fori_loop`. The body is traced as straight code, on a `var` for each array of the state.

```text
while_loop(lambda x: x < 9, lambda x: 2 * x, y)   ->   let t = y < 9
                                                       var v: f64 = y
                                                       var v1: bool = t
                                                       while v1 {
                                                           let t1 = 2.0 * v
                                                           let t2 = t1 < 9
                                                           v = t1
                                                           v1 = t2
                                                       }
```

A Python number in the first state takes the type that the body gives it, so the body may be traced more than once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._libraries import NUMPY, ArrayKind
from .._trees import flatten, leaves_like, unflatten
from . import elementwise, updates
from .errors import TraceError, unsupported
from .program import Program, Statement
from .shapes import INT64
from .spellings.lifting import variable_of
from .traced import make_proxy, unwrap
from .value import Size, Value
from .variable import Variable, value_of

_BOOL = np.dtype(bool)

# Each pass can settle the type of one more number, and few chains of numbers are longer than this.
_MAX_PASSES = 8

_CHANGED_IN_PLACE = "a loop has changed this array in place; use the state that the loop returns"


def _truth(program: Program, condition: Any) -> Value:
    value = variable_of(program, condition).value
    if set(value.shape) - {1}:
        raise TraceError(f"the condition of a loop has the shape {value.shape}; reduce it with `any` or `all`")
    return elementwise.astype(program, value.view([]), _BOOL)


class _Slot:
    """One array or number of the state."""

    def __init__(self, first: Variable) -> None:
        self.first, self.start, self.kind = first, first.value, first.kind
        self.is_changed_in_place = False
        if first.kind.layout and not self.start.is_sparse and not self.start.has_dropped:
            raise unsupported("a loop whose state is sparse with a fill value other than 0; make it dense")

    def declare(self, statement: Statement) -> tuple[Value, str]:
        """The value of the slot's `var`, and the line that declares it."""
        start, program = self.start, self.first.program
        if not self.kind.layout:
            value, line = statement.declare(start, start.sizes, "dense")
            return replace(value, is_weak=self.kind.is_number), line
        format = start.matching_format() if start.matching_format() == "csc" else "csr" if start.ndim == 2 else "csf"
        value, line = statement.declare(elementwise.without_dropped(program, start), start.sizes, str(format))
        result_format = start.sparse_format() if start.sparse_format() in ("csr", "csc", "coo") else format
        return replace(value, fill_value=start.dtype.type(0), format=result_format, may_be_absent=True), line

    def adopt(self, new: Variable) -> bool:
        """Checks that `new` can follow in this slot. Returns whether the slot has had to change its type for that."""
        value, start, program = new.value, self.start, new.program
        if value.shape != start.shape or bool(new.kind.layout) != bool(self.kind.layout):
            old, found = (
                f"{'sparse' if kind.layout else 'dense'} array of shape {each.shape}"
                for kind, each in ((self.kind, start), (new.kind, value))
            )
            raise TraceError(f"the body of a loop turns a {old} into a {found}; start from one like that")
        for pair in zip(start.sizes, value.sizes):
            Size.common(pair)
        takes_a_number = new.kind.is_number and np.can_cast(value.dtype, start.dtype, "same_kind")
        if self.kind.is_number and not takes_a_number:
            if np.result_type(value.dtype, start.dtype.type(0).item()) == value.dtype:
                program.require_range(start, value.dtype)
                self.start, self.kind = elementwise.astype(program, start, value.dtype), new.kind
                return True
        elif value.dtype == start.dtype or takes_a_number:
            # PyTorch and JAX take over from NumPy in the first iteration.
            is_taken_over = self.kind.library is NUMPY and new.kind.library is not NUMPY
            self.kind = new.kind if is_taken_over else self.kind
            return is_taken_over
        raise TraceError(
            f"the body of a loop turns {start.dtype} into {value.dtype}; convert the first state with `astype`"
        )


class _Loop:
    def __init__(self, program: Program, init: Any) -> None:
        self._program, self._scope = program, program.scope
        self._leaves, self._structure = flatten(init)
        self._slots = [_Slot(variable_of(program, leaf)) for leaf in self._leaves if leaf is not None]

    def state(self, variables: Sequence[Variable]) -> Any:
        proxies = map(make_proxy, variables)
        return unflatten(self._structure, (None if leaf is None else next(proxies) for leaf in self._leaves))

    def run(self, step: Callable[[Any], tuple[Any, Value | None]], header: Value | Callable[[Statement], str]) -> Any:
        """Adds the loop, and returns its last state.

        `step` gives the next state, and for a `while` loop whether to go on. `header` is whether a `while` loop starts
        at all, or gives the first line of a `for` loop.
        """
        for _ in range(_MAX_PASSES):
            if (values := self._trace(step, header)) is not None:
                return self.state(
                    [Variable(self._program, value, slot.kind) for value, slot in zip(values, self._slots)]
                )
        raise TraceError("the types in the state of a loop do not settle; start from NumPy scalars of the right types")

    def _trace(
        self, step: Callable[[Any], tuple[Any, Value | None]], header: Value | Callable[[Statement], str]
    ) -> list[Value] | None:
        """Traces the body once. Adds the loop and returns its variables, unless the body must be traced again."""
        program, outside = self._program, Statement(self._program)
        declared = [slot.declare(outside) for slot in self._slots]
        check_count = len(program.checks)
        program.open_scope()
        inside, assignments = Statement(program), []
        try:
            current = [Variable(program, value, slot.kind) for slot, (value, _) in zip(self._slots, declared)]
            returned, goes_on = step(self.state(current))
            following = self._variables_of(returned)
            is_retyped = [slot.adopt(new) for slot, new in zip(self._slots, following)]
            if self._note_changes_in_place(current, following) or any(is_retyped):
                del program.checks[check_count:]
                return None
            pairs = [(value, self._next_value(value, new.value)) for (value, _), new in zip(declared, following)]
            # A check in the body is carried out of the loop, and ends a `while` loop.
            for position, check in enumerate(program.checks[check_count:], check_count):
                declared.append(outside.declare(Value.constant(False), [], "dense"))
                has_failed = declared[-1][0]
                pairs.append((has_failed, elementwise.ufunc(program, np.logical_or, [has_failed, check.has_failed])))
                program.checks[position] = check._replace(has_failed=has_failed)
                goes_on = goes_on and elementwise.ufunc(program, np.greater, [goes_on, check.has_failed])
            if isinstance(header, Value) and goes_on:
                declared.append(outside.declare(header, [], "dense"))
                pairs.append((declared[-1][0], goes_on))
            names = [str(value.name) for value, _ in declared]
            for variable, new in pairs:
                # The assignments run one after another, so none may read a variable that another assigns.
                if new.name in names and not (new.name == variable.name and new.is_whole):
                    new = elementwise.apply_form(program, "{0}", [new], [new.dtype] * 2, new.fill_value)
                if new.name != variable.name:
                    assignments.append(f"{variable.name} = {inside.whole(new)}")
        finally:
            body, reads = program.close_scope(inside.reads)
        first_line = f"while {names[-1]}" if isinstance(header, Value) else header(outside)
        lines = [
            *(line for _, line in declared),
            f"{first_line} {{",
            *(f"    {line}" for line in body + assignments),
            "}",
        ]
        if names:
            program.add_block(names, lines, outside.reads | reads)
        return [value for value, _ in declared]

    def _next_value(self, variable: Value, new: Value) -> Value:
        self._program.require_range(new, variable.dtype)
        new = elementwise.astype(self._program, new, variable.dtype)
        return elementwise.without_dropped(self._program, new) if variable.is_sparse else new

    def _variables_of(self, returned: Any) -> list[Variable]:
        leaves = leaves_like(self._structure, returned)
        if leaves is None or [leaf is None for leaf in leaves] != [leaf is None for leaf in self._leaves]:
            raise TraceError("the body of a loop must return a state that is nested as the first state is")
        return [variable_of(self._program, leaf) for leaf in leaves if leaf is not None]

    def _note_changes_in_place(self, current: Sequence[Variable], following: Sequence[Variable]) -> bool:
        """Makes the first state unreadable where the body changes it in place. Returns whether it has had to."""
        if not any(variable.changes for variable in current):
            return False
        firsts = [slot.first.root for slot in self._slots]
        is_news = False
        for position, (slot, variable) in enumerate(zip(self._slots, current)):
            if not variable.changes:
                continue
            # Otherwise the change would reach another array, in this iteration or in a later one.
            is_own = following[position].root is variable and firsts.count(slot.first.root) == 1
            if not is_own or [new.root for new in following].count(variable) > 1 or slot.first.root.source is not None:
                raise TraceError(
                    "the body of a loop changes its state in place, and that array is an argument or is shared; "
                    "start from a copy, or write `x = x + y`"
                )
            if slot.first.root.scope is not self._scope:
                updates.require_permission(slot.first)
            slot.first.root.read_error = _CHANGED_IN_PLACE
            slot.first.root.changes += 1
            is_news |= not slot.is_changed_in_place
            slot.is_changed_in_place = True
        return is_news


def while_loop(program: Program, cond: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    def step(state: Any) -> tuple[Any, Value]:
        state = body(state)
        return state, _truth(program, cond(state))

    return _Loop(program, init).run(step, _truth(program, cond(init)))


def fori_loop(program: Program, lower: Any, upper: Any, body: Callable[[Any, Any], Any], init: Any) -> Any:
    bounds, name = [value_of(unwrap(program, bound)) for bound in (lower, upper)], program.fresh_name("step")
    if any(bound.ndim or bound.dtype.kind not in "iu" for bound in bounds):
        raise TypeError("the bounds of `fori_loop` must be integers")

    def step(state: Any) -> tuple[Any, None]:
        statement = Statement(program)
        index = replace(statement.define([], [], name, INT64), is_weak=True)
        return body(make_proxy(Variable(program, index, ArrayKind(NUMPY, None, True, True))), state), None

    def header(statement: Statement) -> str:
        return f"for {name} in {'..'.join(statement.read(bound, []) for bound in bounds)}"

    return _Loop(program, init).run(step, header)
