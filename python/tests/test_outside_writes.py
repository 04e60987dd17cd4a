"""A jitted function's writes to outside state take effect in every call, and no traced value escapes."""

import enum
import functools

import numpy as np
import pytest

import sparsec
from arrays import assert_same
from outside import Plain, Point, X, jit


def test_a_function_that_counts_its_calls_counts_each():
    class Counter:
        total = 0

    calls, state, counter, buffer = 0, {"n": 0}, Counter(), np.zeros(1)

    def closure(x):
        nonlocal calls
        calls += 1
        return calls * x

    def item(x):
        state["n"] += 1
        return state["n"] * x

    def attribute(x):
        counter.count = getattr(counter, "count", 0) + 1
        return counter.count * x

    def of_the_class(x):
        Counter.total += 1
        return Counter.total * x

    class Tally(enum.Enum):
        CALLS = 1

    def of_a_member(x):
        Tally.CALLS.total = getattr(Tally.CALLS, "total", 0) + 1
        return Tally.CALLS.total * x

    def in_place(x):
        buffer.__iadd__(1)
        return buffer * x

    for function in map(sparsec.jit, (closure, item, attribute, of_the_class, of_a_member, in_place)):
        for count in range(1, 6):
            assert_same(function(X), count * X)
    assert (calls, state["n"], counter.count, Counter.total, buffer[0]) == (5, 5, 5, 5, 5)


def test_a_write_to_a_global_is_never_lost(module):
    settings = module("mode = 'on'\ndef run(x):\n    global mode\n    mode = 'on'\n    return x")
    jitted = sparsec.jit(settings.run)
    for mode in ("on", "off", "on", "off"):
        settings.mode = mode
        jitted(X)
        assert settings.mode == "on"


def test_a_value_that_is_worked_out_once_is_then_read():
    class Model:
        w = np.arange(4.0)

        @functools.cached_property
        def doubled(self):
            return 2 * self.w

    model = Model()
    jitted, runs = jit(lambda x: model.doubled * x)
    counts = [(assert_same(jitted(X), 2 * model.w * X), runs())[1] for _ in range(4)]
    assert type(model.doubled) is np.ndarray
    assert counts[1] == counts[3]


def test_a_traced_value_is_not_let_out():
    kept, holder, w = [], Plain(), np.ones(4)

    def to_attribute(x):
        holder.last = {"x": Point(x, 1)}
        return x

    def update(x):
        nonlocal w
        w -= x
        return x

    for function in (lambda x: kept.append(2 * x) or x, to_attribute, update, lambda x: w.__isub__(x)):
        with pytest.raises(sparsec.TraceError, match="inout"):
            sparsec.jit(function)(X)
    assert (kept, vars(holder), w.tolist()) == ([], {}, [1] * 4)
