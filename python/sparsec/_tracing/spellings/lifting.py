"""Lifts operations on `Value`s to operations on proxies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._elements import DType
from ..._libraries import NUMPY, ArrayKind
from ..._trees import leaves_of
from ..errors import TraceError
from ..kinds import result_of
from ..program import Program, active
from ..traced import is_traced, make_proxy, unwrap
from ..value import Value
from ..variable import Variable, is_real_number


def has_traced(tree: Any) -> bool:
    return any(is_traced(leaf) or getattr(type(leaf), "_is_part_of_a_proxy", False) for leaf in leaves_of(tree))


def program_of(tree: Any) -> Program:
    """The program of the first proxy in `tree`, or else of the trace that is running."""
    return next((leaf._variable.program for leaf in leaves_of(tree) if is_traced(leaf)), None) or active.get()


def variable_of(program: Program, operand: Any) -> Variable:
    """The variable for a proxy, a real array or a number."""
    if is_real_number(found := unwrap(program, operand)):
        value = replace(Value.constant(found), is_weak=not isinstance(found, np.generic))
        return Variable(program, value, ArrayKind.of(found, NUMPY))
    if type(found) is complex:
        return Variable.captured(program, found)
    if not isinstance(found, Variable):
        raise TraceError(f"an array or a number is needed here, and not a {type(operand).__name__}")
    return found


def variables_of(*operands: Any) -> list[Variable]:
    program = program_of(operands)
    return [variable_of(program, operand) for operand in operands]


def lift(work: Callable[..., Any], *operands: Any, is_view: bool = False) -> Any:
    """Calls `work(program, *values)`, and wraps the value or the list of values that it gives.

    With `is_view`, the result may share the memory of the first operand.
    """
    variables = variables_of(*operands)
    program = variables[0].program
    computed = work(program, *(variable.value for variable in variables))

    def wrap(value: Value) -> Any:
        return make_proxy(result_of(program, variables, value, variables[0] if is_view else None))

    return tuple(map(wrap, computed)) if isinstance(computed, list) else wrap(computed)


def dtype_of(operand: Any) -> DType:
    return variables_of(operand)[0].last_value.dtype


def as_shape(shape: Any) -> Sequence[Any]:
    return shape if issubclass(type(shape), tuple | list) else [shape]
