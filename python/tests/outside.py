"""Helpers for the `test_outside_*` modules, which test the values that a function reads other than its arguments."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

import sparsec
from arrays import assert_same

X = np.arange(1.0, 5.0)


def jit(function, **options):
    """Returns the jitted function, and a function that gives how often its Python code has run.

    The count is kept in a list that is only appended to, which sparsec treats as a log and does not guard.
    """
    runs = []

    @functools.wraps(function)
    def counted(*args):
        runs.append(1)
        return function(*args)

    return sparsec.jit(counted, target="cranelift", **options), runs.__len__


def check(function, *changes, args=(X,), **options):
    """Compares the jitted function with the plain one at first and after each of the `changes`.

    Each comparison is made twice, and the second call must reuse the trace.
    """
    jitted, runs = jit(function, **options)
    for change in (lambda: None, *changes):
        change()
        assert_same(jitted(*args), function(*args))
        before = runs()
        assert_same(jitted(*args), function(*args))
        assert runs() == before
    return jitted


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    scale: float = 1.0


class Plain:
    scale = 1.0


class Point(NamedTuple):
    x: float
    y: float
