"""A change in place reaches the caller's array if that is named in `inout=`, and otherwise raises."""

import operator

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from arrays import KINDS, assert_same, random_csr
from oracle import agrees, assert_agree, copied

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")

W, G, IDS = np.arange(12.0).reshape(4, 3), np.arange(12.0).reshape(4, 3) % 5, np.array([2, 0, 2, -1])


def descend(w, g, ids):
    before, same = w.sum(), w
    w -= 0.5 * g
    same *= 2
    return before, w @ g.T


def through_views(w, g, ids):
    columns, row = w.T, w[1]
    columns[None] += g.T
    row *= 3
    w[:, 2] -= 1
    return columns + 0, row + 0


def assigned(w, g, ids):
    w[...] = g[0]
    w[3, 1] = 7
    w[w > 1.5] = -1
    return w.sum(0)


def rows_by_index(w, g, ids):
    w[ids] += 1
    w[0] = 5
    return w


def one_row_by_a_traced_index(w, g, ids):
    w[ids[0]] -= g[0]


def by_out(w, g, ids):
    np.multiply(g, 2, out=w)
    np.clip(w, 1, 5, out=w)
    g.sum(axis=0, out=w[0])


def scattered(w, g, ids):
    np.add.at(w, ids, g)
    np.subtract.at(w, (ids, 1), 2)
    np.add.at(w.T, 0, g[:, 0])
    return w.sum(1)


def filled(w, g, ids):
    w.fill(2)
    np.copyto(w[1], g[2])


def by_methods(w, g, ids):
    w.add_(g, alpha=-0.5).mul_(2).clamp_(max=9)
    w[0].zero_()
    w.t()[1].copy_(g[:, 0])
    return w.sum()


def index_added(w, g, ids):
    w.index_add_(0, abs(ids), g, alpha=-2)


# The functions that work with both NumPy and PyTorch.
BOTH = [descend, through_views, assigned, rows_by_index, one_row_by_a_traced_index]
CASES = [
    *(
        (function, kind)
        for function in [*BOTH, by_out, scattered, filled]
        for kind in ("numpy-c", "numpy-fortran", "numpy-strided")
    ),
    *(
        (function, kind)
        for function in [*BOTH, by_methods, index_added]
        for kind in ("torch-dense", "torch-transposed")
    ),
]


def check(function, *arguments):
    """Checks that `function`, which changes its first argument, raises without `inout=` and acts as the plain one with
    it.
    """
    first, *others = arguments
    before, expected = copied(first), copied(first)
    with pytest.raises(sparsec.TraceError, match="`inout=`"):
        sparsec.jit(function)(*arguments)
    assert_agree(first, before)
    jitted = sparsec.jit(function, inout=0, target="cranelift")
    for _ in range(2):
        assert_agree(jitted(*arguments), function(expected, *others))
        assert_agree(first, expected)


@pytest.mark.parametrize(("function", "kind"), CASES)
def test_a_dense_argument(function, kind, need):
    need(name := kind.split("-")[0])
    dense = KINDS.get(f"{name}-dense", np.asarray)
    check(function, KINDS[kind](W), dense(G), dense(IDS))


@pytest.mark.parametrize("function", [descend, through_views, assigned, scattered])
def test_an_array_that_the_function_made_needs_no_option(function):
    agrees(lambda w, g, ids: function(w.copy(), g, ids), W, G, IDS)


def test_an_update_takes_the_type_of_its_array():
    check(operator.iadd, np.full(2, 100, "i1"), np.full(2, 100, "i4"))
    check(operator.isub, np.array(2.0), 0.5)
    with pytest.raises(sparsec.TraceError, match="cannot be stored"):
        sparsec.jit(operator.iadd, inout=0)(np.arange(2), 0.5)


def test_a_scatter_computes_only_its_terms():
    source = sparsec.jit(lambda w, g, ids: np.add.at(w, ids, 2 * g), inout="w").source(W, G, IDS)
    assert "w_0" not in source.split("->")[1] and "w[" not in source


def scaled_and_compacted(a, t):
    a *= t
    a.eliminate_zeros()
    return a.nnz, a.sum()


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array, sp.csc_matrix])
def test_one_of_scipys_arrays(kind):
    a = kind(W)
    a.data[::2] = 0
    check(scaled_and_compacted, a, 0.5)


def test_sparse_tensors(need):
    need("torch")
    step = KINDS["torch-coo"](G * (G > 2))
    check(lambda w, g: w.sub_(g * 0.5).sum(), KINDS["torch-dense"](W), step)
    check(operator.imul, KINDS["torch-csr"](W), 2.0)
    check(operator.iadd, KINDS["torch-coo"](np.eye(4, 3)), step)


def test_what_only_binds_the_name_anew_changes_nothing(need):
    need("jax")
    a = random_csr(4, 3, 0.5)
    for first, second in [(a, a), (KINDS["jax-dense"](W), 2.0), (1.5, 2.0), (np.float32(1), W), (W, a)]:
        before = copied(first)
        agrees(operator.isub, first, second)
        assert_agree(first, before)


def test_autograd_learns_of_an_update(need):
    torch = need("torch")
    w, x = torch.ones(2), torch.ones(2, requires_grad=True)
    loss = (w * x).sum()
    sparsec.jit(operator.imul, inout=0)(w, 2.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_nothing_is_written_if_the_call_fails():
    def function(w, g, ids, others):
        w += 1
        np.add.at(w, ids, g)
        return g[others]

    w, jitted = W.copy(), sparsec.jit(function, inout="w")
    for ids, others in [(IDS + 2, IDS), (IDS, IDS + 2)]:
        with pytest.raises(ValueError, match="out of range"):
            jitted(w, G, ids, others)
    assert_same(w, W)


def test_memory_that_is_shared_or_cannot_be_written_is_refused():
    step, w = sparsec.jit(descend, inout="w"), np.arange(24.0).reshape(4, 6)
    step(w[:, :3], w[:, 3:], IDS)
    for g in (w[:, :3], w[:, 2:5], sparsec.asarray(w.reshape(8, 3)[:4])):
        with pytest.raises(ValueError, match="shares memory"):
            step(w[:, :3], g, IDS)
    with pytest.raises(ValueError, match="read-only"):
        step(np.broadcast_to(W[0], W.shape), G, IDS)
    with pytest.raises(sparsec.TraceError, match="Tensor cannot be updated"):
        step(sparsec.asarray(W), G, IDS)


def test_an_array_that_is_not_traced_is_never_left_behind(need):
    torch = need("torch")

    def accumulate(make):
        return lambda x: operator.iadd(make(3), x)

    def reuse(x):
        buffer = np.ones(3)
        first = x * buffer
        buffer[0] = 5
        return first

    for function, x in [(accumulate(np.zeros), W[0]), (accumulate(torch.zeros), torch.ones(3)), (reuse, W[0])]:
        agrees(function, x)


@pytest.mark.parametrize(
    ("function", "make", "message"),
    [
        (lambda a: a.sort(), np.copy, "`.sort`"),
        (lambda a: np.fill_diagonal(a, 0), np.copy, "fill_diagonal"),
        (lambda a: np.einsum("ij->ji", a).fill(0), np.copy, "through this view"),
        (lambda a: a.reshape(-1).fill(0), np.copy, "through a reshape"),
        (lambda a: setattr(a, "shape", (3, 4)), np.copy, "`.shape`"),
        (lambda a: a.setdiag(0), sp.csr_array, "`.setdiag`"),
        (lambda a: a.T.eliminate_zeros(), sp.csr_array, "shares its values"),
        (lambda a: a.__setitem__((0, 0), 1), sp.csr_array, "sparse array"),
    ],
)
def test_a_change_that_cannot_be_compiled_raises_either_way(function, make, message):
    with pytest.raises(sparsec.TraceError, match="`inout=`"):
        sparsec.jit(function)(make(W))
    with pytest.raises(sparsec.TraceError, match=message):
        sparsec.jit(function, inout="a")(make(W))
