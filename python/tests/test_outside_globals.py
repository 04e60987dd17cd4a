"""A jitted function sees changes to globals, closures, defaults and modules, through whatever code it calls."""

import abc
import copy
import dataclasses
import enum
import functools
import os
import types
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pytest

import sparsec
from arrays import assert_same
from outside import Frozen, Plain, X, check

SCALE = 2.0


def scaled(x):
    return SCALE * x


def with_default(x, by=2.0, *, plus=0.0):
    return by * x + plus


@np.errstate(all="ignore")
def wrapped(x):
    return SCALE * x


nested = sparsec.jit(scaled)


T = TypeVar("T")


class Base(abc.ABC, Generic[T]):
    def __init__(self):
        self.offset = 1

    def __call__(self, x):
        return self.apply(x) + self.offset

    @abc.abstractmethod
    def apply(self, x):
        return SCALE * x

    @staticmethod
    def static(x):
        return SCALE * x


class Derived(Base[int]):
    def __init__(self):
        super(Derived, self).__init__()  # noqa: UP008

    def apply(self, x):
        return super().apply(x)

    def __matmul__(self, x):
        return SCALE * x

    times = functools.partialmethod(__matmul__)

    @classmethod
    def make(cls):
        return cls()

    @property
    def factor(self):
        return SCALE + self.offset


class Pair(NamedTuple):
    first: float
    second: float

    def total(self):
        return SCALE * (self.first + self.second)


LAYER, TABLE = Derived(), {"by name": scaled, "listed": [functools.partial(scaled)], "bound": Derived().apply}


@pytest.mark.parametrize(
    "function",
    [
        scaled,
        lambda x: wrapped(x),
        lambda x: nested(x),
        lambda x: sum([SCALE * term for term in (x, x)]),
        lambda x: next(map(scaled, [x])),
        lambda x: LAYER(x),
        lambda x: LAYER @ x,
        lambda x: LAYER.times(x),
        lambda x: LAYER.factor * x,
        lambda x: Derived.make()(x) + Derived.static(x),
        lambda x: Pair(1, 2).total() * x,
        lambda x: TABLE["by name"](x) + TABLE["listed"][-1](x) + TABLE["bound"](x),
        lambda x: globals().get("SCALE") * x,
        lambda x: x if SCALE > 2 else -x,
        lambda x: float(np.sqrt(SCALE)) * x,
    ],
)
def test_a_global_is_seen_however_it_is_reached(function, monkeypatch):
    check(
        function, *(functools.partial(monkeypatch.setitem, globals(), "SCALE", scale) for scale in (3.0, 0.5, 2, 2.0))
    )


@pytest.mark.parametrize("function", [LAYER, LAYER.apply, functools.partial(scaled)])
def test_any_callable_is_watched(function, monkeypatch):
    jitted = sparsec.jit(function)
    for scale in (2.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_same(jitted(X), function(X))


def test_a_closure_and_the_function_that_a_name_stands_for():
    by, helper = 2, np.sin

    def change(*values):
        nonlocal by, helper
        by, helper = values

    steps = [(3, np.sin), (3, np.cos), (3.0, lambda x: x + by), (True, abs), (-0.0, abs), (0.0, abs)]
    check(lambda x: by * helper(x), *(functools.partial(change, *step) for step in steps))


def test_the_defaults_and_the_code_of_a_helper(monkeypatch):
    check(
        lambda x: with_default(x),
        lambda: monkeypatch.setattr(with_default, "__defaults__", (5.0,)),
        lambda: monkeypatch.setitem(with_default.__kwdefaults__, "plus", 1.0),
        lambda: monkeypatch.setattr(with_default, "__code__", (lambda x, by, *, plus: x / by).__code__),
    )


def test_the_attributes_of_a_module(module):
    settings = module("scale = 2.0\ndef shift(x): return x + scale\ndef __getattr__(name): return scale * 10")

    def importing(x):
        from settings import scale

        return scale * x

    for function in (
        lambda x: settings.scale * x,
        lambda x: settings.shift(x),
        lambda x: settings.other * x,
        importing,
    ):
        check(function, lambda: setattr(settings, "scale", settings.scale + 1))


def test_a_copy_answers_as_its_original():
    class Mode(enum.Enum):
        FAST, SLOW = 1, 2

    state = types.SimpleNamespace(mode=Mode.FAST, layer=LAYER, sizes=Frozen(3.0), plain=Plain())
    state.plain.scale = 7.0
    # `copy.copy` caches `__slotnames__` in the class on first use. Do that now, so that it is not a write during the
    # trace.
    copy.copy(state.plain)

    def function(x):
        answers = [state.mode is Mode.FAST, state.layer is LAYER, type(state.layer) is Derived]
        answers += [isinstance(state.layer, Base), state.sizes == Frozen(3.0), copy.copy(state.plain).scale == 7]
        match dataclasses.replace(state.sizes):
            case Frozen(scale):
                return scale * x + sum(answer << place for place, answer in enumerate(answers))

    check(function, lambda: setattr(state, "mode", Mode.SLOW), lambda: setattr(state, "layer", Derived()))


def test_a_function_that_reads_nothing_has_no_guards():
    jitted = sparsec.jit(lambda x, axes, name="": x.sum(axes))
    jitted(X, (0,), "total")
    assert [entry.guarded.guards.reads for [entry] in jitted._traces.values()] == [()]


@pytest.mark.parametrize("wrap", [lambda function: function, functools.partial, np.errstate(all="ignore")])
def test_the_functions_own_defaults(wrap):
    def function(x, by=2.0, table={"n": 1}, *, plus=0.0):  # noqa: B006
        return by * x * table["n"] + plus

    jitted = sparsec.jit(wrap(function), target="cranelift")
    for change in (
        lambda: None,
        lambda: setattr(function, "__defaults__", (5.0, {"n": 2})),
        lambda: function.__defaults__[1].update(n=3),
        lambda: function.__kwdefaults__.update(plus=X),
        lambda: setattr(function, "__kwdefaults__", {"plus": 7}),
    ):
        change()
        assert_same(jitted(X), function(X))
        assert_same(jitted(X, plus=1.0), function(X, plus=1.0))


def test_a_default_array_that_is_updated():
    def function(x, total=np.zeros(4)):  # noqa: B008
        total += x

    jitted = sparsec.jit(function, inout="total", target="cranelift")
    for _ in range(2):
        jitted(X)
        assert_same(function.__defaults__[0], X)
        function.__defaults__ = (np.zeros(4),)


def test_an_error_is_the_functions_own():
    w = np.ones(4)
    with pytest.raises(KeyError, match="missing"):
        sparsec.jit(lambda x: w * x * TABLE["missing"])(X)


def test_threads_trace_at_once_and_see_the_real_globals():
    w = np.ones(4)
    jitted = sparsec.jit(lambda x, mode: SCALE * w * x * len(mode), target="cranelift")

    def call(count):
        return jitted(X, "a" * (count % 8)), type(w), type(SCALE)

    with ThreadPoolExecutor(4) as pool:
        for count, (result, *kinds) in enumerate(pool.map(call, range(32))):
            assert_same(result, 2 * X * (count % 8))
            assert kinds == [np.ndarray, float]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(os.environ["RATE"]),
        lambda x: x * float(os.getenv("RATE")),
        lambda x, environment=os.environ: x * float(environment.get("RATE", "0")),
        lambda x: x * ("OTHER_RATE" in os.environ) * len(os.path.join("a", "b")),
    ],
)
def test_a_changed_environment_is_seen(function, monkeypatch):
    monkeypatch.setenv("RATE", "1")
    check(function, lambda: monkeypatch.setenv("RATE", "2"), lambda: monkeypatch.setenv("OTHER_RATE", "3"))
