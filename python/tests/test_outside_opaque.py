"""Objects that cannot be copied: state behind them is still seen, and constant ones need only one trace."""

import enum
import fractions
import functools
import itertools
import logging
import operator
import pathlib
import threading
from typing import TypeVar

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import sparsec
from arrays import assert_same
from outside import Plain, Point, X, check, jit

SCALE = 2.0
T = TypeVar("T")


@pytest.mark.parametrize("use", [lambda key, table, names: table.get(key, 0), lambda key, table, names: len(names[0])])
def test_what_cannot_be_copied_is_traced_for_each_call(use):
    key = Plain()
    table, names = {}, np.array(["abcde"])
    jitted = sparsec.jit(lambda x: use(key, table, names) * x)
    for step in range(1, 6):
        table[key], names[0] = step, "x" * step
        assert_same(jitted(X), step * X)


class Switch(enum.Enum):
    ON = 1

    @property
    def scale(self):
        return SCALE


def test_state_is_seen_through_objects_that_have_no_copy(monkeypatch):
    local = threading.local()
    functions = [sparsec.jit(function) for function in (lambda x: local.scale * x, lambda x: Switch.ON.scale * x)]
    for local.scale in (2.0, 3.0, 4.0):
        monkeypatch.setitem(globals(), "SCALE", local.scale)
        for function in functions:
            assert_same(function(X), local.scale * X)


class Level(float):
    pass


class Gain(np.float64):
    pass


class Fault(Exception):
    pass


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize(
    "make",
    [
        Level,
        Gain,
        Fault,
        lambda: np.ones(2).view(Tagged),
        lambda: np.polynomial.Polynomial([1.0]),
        lambda: aslinearoperator(np.eye(2)),
        lambda: sp.csr_array(np.eye(2)),
        lambda: enum.Enum("Mode", "FAST").FAST,
        lambda: enum.IntFlag("Mode", "FAST SLOW")(3),
        lambda: enum.Enum("Mode", "FAST"),
        lambda: type("Local", (Exception,), {}),
        lambda: type("Meta", (type,), {})("Local", (), {}),
        lambda: np.zeros(1, [("scale", "f8")]).view(np.recarray)[0],
    ],
)
@pytest.mark.parametrize("reach", [lambda target: target, lambda target: [target]])
def test_an_attribute_of_any_object_is_seen(make, reach):
    holder = make()
    reached = reach(holder)
    jitted = sparsec.jit(lambda x: (reached[0] if type(reached) is list else reached).scale * x, target="cranelift")
    for holder.scale in (2.0, 3.0, 2.0):
        assert_same(jitted(X), holder.scale * X)


@pytest.mark.parametrize(
    "make",
    [
        lambda state, read: functools.partial(sum, state.values()),
        lambda state, read: functools.partial(np.vectorize(read), 0),
        lambda state, read: functools.partial(np.frompyfunc(read, 1, 1), 0),
        lambda state, read: functools.partial(functools.lru_cache(0)(read), 0),
        lambda state, read: functools.partial(operator.methodcaller("__call__", 0), read),
        lambda state, read: functools.partial(read.__call__, 0),
        lambda state, read: map(read, itertools.repeat(0)).__next__,
        lambda state, read: (read(0) for _ in itertools.count()).__next__,
        lambda state, read: functools.partial(
            lambda member: member.value["scale"], enum.Enum("Mode", {"FAST": state}).FAST
        ),
        lambda state, read: type("Meta", (type,), {"__call__": read})("Local", (), {}),
        lambda state, read: functools.partial(lambda cls: cls.read(0), type("Local", (Fault,), {"read": read})),
    ],
)
def test_state_is_seen_behind_any_object(make):
    state = {"scale": 1.0}
    scale = make(state, lambda _: state["scale"])
    jitted = sparsec.jit(lambda x: float(scale()) * x, target="cranelift")
    for state["scale"] in (2.0, 3.0, 2.0):
        assert_same(jitted(X), state["scale"] * X)


class Planet(enum.Enum):
    EARTH = (6.0, 2.0)

    def __init__(self, mass, radius):
        self.mass, self.radius = mass, radius

    @property
    def gravity(self):
        return self.mass / np.square(self.radius)


def test_an_enum_needs_a_trace_only_when_it_changes(monkeypatch):
    table = {Planet.EARTH: 2}
    for function in (
        lambda x: Planet.EARTH.gravity * x,
        lambda x: sum(planet.mass * table[planet] for planet in table) * x,
    ):
        check(function, lambda: monkeypatch.setattr(Planet.EARTH, "mass", Planet.EARTH.mass + 1))


def assert_traced_once(*values):
    jitted, runs = jit(lambda x: len([*values]) * x)
    for _ in range(2):
        assert_same(jitted(X), len(values) * X)
    assert runs() == 1


def test_what_does_not_change_needs_one_trace():
    assert_traced_once(
        *(np.sum, np.add, np.add.reduce, np.linalg.norm, np.r_, np.s_[1:, ...], np.dtype("f4"), np.finfo("f4")),
        *(sp.issparse, sp.csr_array, sp.csr_array.sum, sp.linalg.norm, sparsec.stored, operator.itemgetter(0), len),
        *(logging.getLogger("model"), logging.getLogger("model").info, threading.Lock(), pathlib.Path("a")),
        *(fractions.Fraction(1, 2), frozenset("ab"), object(), list[int], T, Fault, ValueError, Point(1, 2)._replace),
    )


def test_torchs_own_objects_need_one_trace(need):
    torch = need("torch")
    functional = torch.nn.functional
    assert_traced_once(torch.relu, torch.sparse.mm, functional.relu, functional.gelu, functional.max_pool1d)
    assert_traced_once(torch.float32, torch.sparse_csr, torch.device("cpu"), torch.Size([2]), torch.Tensor.sum)


def test_jaxs_own_objects_need_one_trace(need):
    jax = need("jax")
    assert_traced_once(jax.numpy.sum, jax.numpy.add, jax.numpy.exp, jax.numpy.float32, jax.nn.relu, jax.nn.softmax)
    assert_traced_once(jax.ops.segment_sum, jax.lax.dot_general, jax.lax.Precision.HIGHEST, jax.numpy.linalg.norm)
