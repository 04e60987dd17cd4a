"""A jitted function sees changes to the attributes of objects and to the items of containers."""

import argparse
import collections
import functools
import types

import numpy as np
import pytest

from arrays import assert_same
from outside import Frozen, Plain, X, check, jit


def difference(a, b=0):
    return a - b


class Attributes(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


@pytest.mark.parametrize("make", [Plain, Frozen, types.SimpleNamespace, argparse.Namespace, Attributes])
def test_the_attributes_of_an_object(make):
    def change(scale):
        (object.__setattr__ if make is Frozen else setattr)(holder, "scale", scale)

    holder = make()
    change(2.0)
    check(lambda x: holder.scale * x, lambda: change(3.0), lambda: change(np.arange(4.0)), lambda: change(4))


def test_a_static_object_and_its_classes():
    class Walk:
        damping = 0.85

    class Lazy(Walk):
        pass

    walk = Lazy()
    check(
        lambda walker, x: walker.damping * getattr(walker, "boost", 1) * type(walker).damping * x,
        lambda: setattr(Walk, "damping", 0.5),
        lambda: setattr(Lazy, "damping", 0.25),
        lambda: setattr(walk, "damping", 0.125),
        lambda: setattr(walk, "boost", 3),
        lambda: delattr(walk, "damping"),
        args=(walk, X),
        static=0,
    )


@pytest.mark.parametrize(
    "make", [dict, collections.OrderedDict, collections.Counter, collections.UserDict, collections.ChainMap]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda mapping: mapping["a"],
        lambda mapping: mapping.get("b", 1) + ("b" in mapping),
        lambda mapping: sum(mapping.values()) + len(mapping),
        lambda mapping: difference(**mapping),
    ],
)
def test_the_items_of_a_mapping(make, use):
    items = make({"a": 2})
    check(lambda x: use(items) * x, *(functools.partial(items.__setitem__, *pair) for pair in [("a", 3), ("b", 5)]))


@pytest.mark.parametrize("length", [2, 100])
@pytest.mark.parametrize("make", [list, collections.deque])
@pytest.mark.parametrize(
    "use",
    [
        sum,
        len,
        lambda sequence: sequence[-1],
        lambda sequence: np.array(sequence).sum(),
        lambda sequence: max(*sequence),
    ],
)
def test_the_items_of_a_sequence(length, make, use):
    items = make(range(length))
    check(lambda x: use(items) * x, lambda: items.__setitem__(-1, 700), lambda: items.append(900))


def test_lists_as_arrays_and_as_subscripts():
    weights, ids, chosen = [1.0, 2.0, 3.0, 4.0], [0, 1], {1}
    check(
        lambda x: (x * weights)[ids] * (2 in chosen),
        lambda: chosen.add(2),
        lambda: weights.reverse(),
        lambda: ids.append(3),
        lambda: ids.__setitem__(0, 2),
    )


def test_what_is_not_read_may_change():
    state = {"scale": 2.0, "note": "", "history": []}
    jitted, runs = jit(lambda x: state["scale"] * x)
    for step in range(3):
        state |= {"note": str(step), step: None}
        state["history"].append(step)
        assert_same(jitted(X), 2 * X)
    assert runs() == 1
