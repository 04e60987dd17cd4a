"""Outside arrays and changing numbers become hidden arguments of the kernel, or else are guarded by their contents."""

import gc
import pickle
import types
import weakref

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from arrays import assert_same, random_csr
from outside import Frozen, Plain, X, check, jit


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
        kinds = [type(state), *(type(value) for value in state.values()), isinstance(Plain, type)]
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
    assert not any(entry.guarded.traced.needs_scalar_value for traces in jitted._traces.values() for entry in traces)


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


def test_a_dropped_array_is_not_kept():
    state = types.SimpleNamespace(layer=Plain())
    state.layer.w = np.ones(4)
    jitted = sparsec.jit(lambda x: 2 * state.layer.w * x)
    jitted(X)
    watch = weakref.ref(state.layer.w)
    state.layer = None
    gc.collect()
    assert watch() is None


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
