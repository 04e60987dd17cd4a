"""A jitted function sees the same globals, closures, attributes and items as the plain one."""

import abc
import argparse
import collections
import copy
import dataclasses
import enum
import fractions
import functools
import gc
import itertools
import logging
import operator
import os
import pathlib
import pickle
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import sparsec
from arrays import assert_same, random_csr

X = np.arange(1.0, 5.0)
SCALE = 2.0


def jit(function, **options):
    """With a count of how often it has run, which is kept in a log and so is no outside state."""
    runs = []

    @functools.wraps(function)
    def counted(*args):
        runs.append(1)
        return function(*args)

    return sparsec.jit(counted, target="cranelift", **options), runs.__len__


def check(function, *changes, args=(X,), **options):
    """Calls it before and after each change, and again with none, which must run no Python."""
    jitted, runs = jit(function, **options)
    for change in (lambda: None, *changes):
        change()
        assert_same(jitted(*args), function(*args))
        before = runs()
        assert_same(jitted(*args), function(*args))
        assert runs() == before
    return jitted


@pytest.fixture
def module(monkeypatch):
    """Makes a module of the user's from its text."""

    def make(text, name="settings"):
        made = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, made)
        exec(text, vars(made))  # noqa: S102
        return made

    return make


def scaled(x):
    return SCALE * x


def with_default(x, by=2.0, *, plus=0.0):
    return by * x + plus


def difference(a, b=0):
    return a - b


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
        lambda x: sum([SCALE * own for own in (x, x)]),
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
    check(function, *(functools.partial(monkeypatch.setitem, globals(), "SCALE", own) for own in (3.0, 0.5, 2, 2.0)))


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
    check(lambda x: by * helper(x), *(functools.partial(change, *own) for own in steps))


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


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    scale: float = 1.0


class Attributes(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Plain:
    scale = 1.0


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
        lambda own, x: own.damping * getattr(own, "boost", 1) * type(own).damping * x,
        lambda: setattr(Walk, "damping", 0.5),
        lambda: setattr(Lazy, "damping", 0.25),
        lambda: setattr(walk, "damping", 0.125),
        lambda: setattr(walk, "boost", 3),
        lambda: delattr(walk, "damping"),
        args=(walk, X),
        static=0,
    )


def test_a_copy_answers_as_its_original():
    class Mode(enum.Enum):
        FAST, SLOW = 1, 2

    state = types.SimpleNamespace(mode=Mode.FAST, layer=LAYER, sizes=Frozen(3.0), plain=Plain())
    state.plain.scale = 7.0
    # The first copy adds a member to the class.
    copy.copy(state.plain)

    def function(x):
        answers = [state.mode is Mode.FAST, state.layer is LAYER, type(state.layer) is Derived]
        answers += [isinstance(state.layer, Base), state.sizes == Frozen(3.0), copy.copy(state.plain).scale == 7]
        match dataclasses.replace(state.sizes):
            case Frozen(scale):
                return scale * x + sum(own << place for place, own in enumerate(answers))

    check(function, lambda: setattr(state, "mode", Mode.SLOW), lambda: setattr(state, "layer", Derived()))


@pytest.mark.parametrize(
    "make", [dict, collections.OrderedDict, collections.Counter, collections.UserDict, collections.ChainMap]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda own: own["a"],
        lambda own: own.get("b", 1) + ("b" in own),
        lambda own: sum(own.values()) + len(own),
        lambda own: difference(**own),
    ],
)
def test_the_items_of_a_mapping(make, use):
    items = make({"a": 2})
    check(lambda x: use(items) * x, *(functools.partial(items.__setitem__, *own) for own in [("a", 3), ("b", 5)]))


@pytest.mark.parametrize("length", [2, 100])
@pytest.mark.parametrize("make", [list, collections.deque])
@pytest.mark.parametrize("use", [sum, len, lambda own: own[-1], lambda own: np.array(own).sum(), lambda own: max(*own)])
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


def test_a_function_that_reads_nothing_has_no_guards():
    jitted = sparsec.jit(lambda x, axes, name="": x.sum(axes))
    jitted(X, (0,), "total")
    assert [own.guarded.guards.reads for [own] in jitted._traces.values()] == [()]


def test_what_is_not_read_may_change():
    state = {"scale": 2.0, "note": "", "history": []}
    jitted, runs = jit(lambda x: state["scale"] * x)
    for step in range(3):
        state |= {"note": str(step), step: None}
        state["history"].append(step)
        assert_same(jitted(X), 2 * X)
    assert runs() == 1


def test_an_outside_array_is_an_argument():
    layers = [{"w": np.eye(4)}, {"w": random_csr(4, 4, 0.5)}]
    ids = np.array([3, 0])

    def function(x):
        for layer in layers:
            x = (2 * layer["w"]) @ x
        return x[ids]

    jitted, runs = jit(function)
    for step in range(3):
        assert_same(jitted(X), function(X))
        layers[0]["w"] += 1
        layers[1] = {"w": random_csr(4, 4, 0.9) * step}
        ids = ids[::-1].copy()
    assert runs() == 1
    layers[0]["w"] = sp.csc_array(np.eye(4, dtype="i1"))
    assert_same(jitted(X), function(X))


def test_an_outside_value_keeps_its_type():
    state = {"w": np.ones(4), "n": 1, "sizes": [1]}

    def function(x):
        kinds = [type(state), *(type(own) for own in state.values()), isinstance(Plain, type)]
        return state["n"] * x * (kinds == [dict, np.ndarray, int, list, True])

    check(function, lambda: state.update(n=2), lambda: state.update(w=1.0))


def test_another_object_with_the_same_contents_needs_no_trace():
    chosen, default = Frozen(np.ones(4)), Frozen(np.zeros(4))
    function = lambda x: chosen.scale * x + (chosen is default)
    jitted, runs = jit(function)
    for chosen in (Frozen(X), Frozen(-X)):
        assert_same(jitted(X), chosen.scale * X)
    assert runs() == 1
    chosen = default
    assert_same(jitted(X), np.ones(4))


def test_the_shape_of_an_outside_array():
    state = {"w": np.ones(3)}
    check(lambda x: x * len(state["w"]), lambda: state.update(w=np.ones(5)))


def test_a_number_is_an_argument_once_it_has_changed():
    rate, steps, a = 0.5, 2, random_csr(4, 4, 0.5)

    def function(a, x):
        for _ in range(steps):
            x = np.maximum(x - rate * (a @ x), 1 - rate)
        return x

    jitted, runs = jit(function)
    for rate, steps in [(0.5, 2), (0.4, 3)]:
        assert_same(jitted(a, X), function(a, X))
    before = runs()
    for rate in (0.3, 0.2, 0.1):
        np.testing.assert_allclose(jitted(a, X), function(a, X))
    assert runs() == before


@pytest.mark.parametrize("use", [lambda a, t: a * (a > t), lambda a, t: a**t, lambda a, t: (t * a).maximum(-t)])
def test_a_changing_number_keeps_a_result_sparse(use):
    a = random_csr(5, 5, 0.5)
    jitted = sparsec.jit(lambda a: use(a, t))
    for t in (1.0, 2.0, 3.0):
        assert sp.issparse(jitted(a))
        np.testing.assert_allclose(jitted(a).toarray(), use(a, t).toarray())


@pytest.mark.parametrize("use", [lambda a, t: (a > 2 * t).sum(1), lambda a, t: (a * (a > t)) @ X])
def test_a_changing_number_keeps_a_temporary_sparse(use):
    a = random_csr(4, 4, 0.5)
    jitted = sparsec.jit(lambda a: use(a, t), target="cranelift")
    for t in (1.0, 2.0, 3.0):
        np.testing.assert_allclose(jitted(a), use(a, t))
    assert not any(own.guarded.traced.needs_scalar_value for traces in jitted._traces.values() for own in traces)


def test_an_attribute_that_has_been_set_on_an_array():
    a = random_csr(4, 4, 0.5)
    outside = sparsec.jit(lambda x: getattr(a, "scale", 7.0) * x, target="cranelift")
    a.scale = 2.0
    assert_same(outside(X), 2 * X)
    with pytest.raises(sparsec.TraceError, match="`.scale` has been set"):
        sparsec.jit(lambda a: getattr(a, "scale", 7.0) * a)(a)


def test_an_array_that_cannot_be_traced_is_guarded_by_its_contents():
    w, m = np.arange(4.0), np.eye(4) + 1
    function = lambda x: np.linalg.inv(m) @ x + 2 * w
    jitted, runs = jit(function)
    for change in (m, w, w):
        np.testing.assert_allclose(jitted(X), function(X))
        before = runs()
        change += 1
        np.testing.assert_allclose(jitted(X), function(X))
        assert (runs() > before) == (change is m)


def test_a_sparse_array_that_cannot_be_traced_is_guarded_by_its_contents():
    a = sp.csc_array(2 * np.eye(4))
    check(lambda x: sp.linalg.spsolve(a, np.ones(4)) * x, lambda: a.data.__imul__(2))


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
    functions = [sparsec.jit(own) for own in (lambda x: local.scale * x, lambda x: Switch.ON.scale * x)]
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
@pytest.mark.parametrize("reach", [lambda own: own, lambda own: [own]])
def test_an_attribute_of_any_object_is_seen(make, reach):
    holder = make()
    held = reach(holder)
    jitted = sparsec.jit(lambda x: (held[0] if type(held) is list else held).scale * x, target="cranelift")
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
        lambda state, read: functools.partial(lambda own: own.value["scale"], enum.Enum("Mode", {"FAST": state}).FAST),
        lambda state, read: type("Meta", (type,), {"__call__": read})("Local", (), {}),
        lambda state, read: functools.partial(lambda own: own.read(0), type("Local", (Fault,), {"read": read})),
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
    for function in (lambda x: Planet.EARTH.gravity * x, lambda x: sum(own.mass * table[own] for own in table) * x):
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
        *(fractions.Fraction(1, 2), frozenset("ab"), object(), list[int], T, Fault, ValueError, Pair(1, 2)._replace),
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


@pytest.mark.parametrize("wrap", [lambda own: own, functools.partial, np.errstate(all="ignore")])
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
        counter.own = getattr(counter, "own", 0) + 1
        return counter.own * x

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
    assert (calls, state["n"], counter.own, Counter.total, buffer[0]) == (5, 5, 5, 5, 5)


def test_a_write_to_a_global_is_never_lost(module):
    own = module("mode = 'on'\ndef run(x):\n    global mode\n    mode = 'on'\n    return x")
    jitted = sparsec.jit(own.run)
    for mode in ("on", "off", "on", "off"):
        own.mode = mode
        jitted(X)
        assert own.mode == "on"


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
        holder.last = {"x": Pair(x, 1)}
        return x

    def update(x):
        nonlocal w
        w -= x
        return x

    for function in (lambda x: kept.append(2 * x) or x, to_attribute, update, lambda x: w.__isub__(x)):
        with pytest.raises(sparsec.TraceError, match="inout"):
            sparsec.jit(function)(X)
    assert (kept, vars(holder), w.tolist()) == ([], {}, [1] * 4)


def test_an_error_is_the_functions_own():
    w = np.ones(4)
    with pytest.raises(KeyError, match="missing"):
        sparsec.jit(lambda x: w * x * TABLE["missing"])(X)


def test_a_dropped_array_is_not_kept():
    state = types.SimpleNamespace(layer=Plain())
    state.layer.w = np.ones(4)
    jitted = sparsec.jit(lambda x: 2 * state.layer.w * x)
    jitted(X)
    watch = weakref.ref(state.layer.w)
    state.layer = None
    gc.collect()
    assert watch() is None


def test_threads_trace_at_once_and_see_the_real_globals():
    w = np.ones(4)
    jitted = sparsec.jit(lambda x, mode: SCALE * w * x * len(mode), target="cranelift")

    def call(count):
        return jitted(X, "a" * (count % 8)), type(w), type(SCALE)

    with ThreadPoolExecutor(4) as pool:
        for count, (result, *kinds) in enumerate(pool.map(call, range(32))):
            assert_same(result, 2 * X * (count % 8))
            assert kinds == [np.ndarray, float]


def test_a_pickled_function_takes_todays_values():
    state = {"w": np.ones(4)}
    jitted = sparsec.jit(lambda x: 2 * state["w"] * x)
    jitted(X)
    state["w"] = X
    assert_same(pickle.loads(pickle.dumps(jitted))(X), 2 * X * X)


def test_the_parameters_of_a_torch_module(need):
    torch = need("torch")

    class Net(torch.nn.Module, Plain):
        def __init__(self):
            super().__init__()
            self.register_buffer("w", torch.ones(4))
            self.bias = torch.nn.Parameter(torch.ones(4), requires_grad=False)

        def forward(self, x):
            return self.w * x * (self.scale if self.training else 5) + self.bias

    net = Net()
    check(lambda x: net(x), lambda: net.w.mul_(2), lambda: net.bias.add_(1), net.eval, args=(torch.ones(4),))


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


def test_a_static_argument_that_has_no_hash_is_named():
    with pytest.raises(TypeError, match="`options` is `static`, so it must be hashable, and a dict is not"):
        sparsec.jit(lambda x, options: x * options["scale"], static="options")(X, {"scale": 2})
